"""Other frameworks' ways of spelling pads and operators, translated to convkit's."""

from convkit.conventions._compare import compare
from convkit.conventions._onnx import run_onnx
from convkit.conventions._pads import pads_from, pads_to

__all__ = ["compare", "pads_from", "pads_to", "run_onnx"]
