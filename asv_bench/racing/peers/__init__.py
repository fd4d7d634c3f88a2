"""The libraries that convkit races.

Each module has `entries(row, operands, threads)`, which yields every sensible way to compute the
row in that library, and nothing where it has none. An entry starts from the row's layout and ends
in it. Work that does not depend on the image, such as packing weights, is done beforehand.
"""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

NAMES = ("numpy", "torch", "onnxruntime", "openvino", "ncnn", "opencv")
FILTER_NAMES = ("scipy", "opencv", "diplib", "bottleneck")


class Entry(NamedTuple):
    how: str
    call: Callable
    # Turns the call's result into a NumPy array in convkit's order. It is not timed.
    to_numpy: Callable = np.asarray
    # How far an integer result may lie from convkit's, because the peer rounds in another way.
    levels: int = 0
    # The index of the results that are compared, where the peer's border is not the row's.
    region: tuple = ()


def asked(row):
    """The row as `entries` takes it. Their ways to `conv_grad_input` include a transposed layer."""
    return row.as_gradient() if row.op == "conv_transpose" else row


def load(names, package="racing.peers"):
    """The modules of these peers."""
    return {name: importlib.import_module(f"{package}.with_{name}") for name in names}
