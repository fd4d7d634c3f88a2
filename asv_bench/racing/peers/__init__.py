"""The libraries that convkit races.

Each module has `entries(row, operands, threads)`, which yields every sensible way to compute the
row in that library, and nothing where it has none. An entry starts from the row's layout and ends
in it. Work that does not depend on the image, such as packing weights, is done beforehand.
"""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

NAMES = ("numpy", "torch", "onnxruntime", "ncnn", "opencv")


class Entry(NamedTuple):
    how: str
    call: Callable
    # Turns the call's result into a NumPy array in convkit's order. It is not timed.
    to_numpy: Callable = np.asarray


def load(names):
    """The modules of these peers."""
    return {name: importlib.import_module(f"racing.peers.with_{name}") for name in names}
