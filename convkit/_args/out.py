"""What makes an array fit to be `out`."""

import functools
from typing import Any

import numpy as np

from convkit._args.basic import Shape
from convkit._args.dtypes import NDArray, is_masked


def _cells_overlap(shape: Shape, strides: Shape, itemsize: int) -> bool:
    axes = sorted((abs(stride), n) for n, stride in zip(shape, strides) if n > 1)
    # An axis that steps over everything the smaller strides reach cannot collide with them.
    reach, tangled = itemsize, 0
    for count, (step, n) in enumerate(axes, 1):
        if step < reach:
            tangled = count
        reach += step * (n - 1)
    if not tangled:
        return False
    steps = [step for step, _ in axes[:tangled]]
    if steps[0] < itemsize or len(set(steps)) < tangled:
        return True
    offsets = functools.reduce(np.add.outer, (np.arange(n) * step for step, n in axes[:tangled]))
    return bool((np.diff(np.sort(offsets, axis=None)) < itemsize).any())


def check_distinct_cells(shape: Shape, strides: Shape, itemsize: int) -> None:
    """Refuse an `out`, such as a broadcast view, in which two cells are the same memory."""
    if itemsize and 0 not in shape and _cells_overlap(shape, strides, itemsize):
        raise ValueError(
            f"out has strides {tuple(strides)}, so some of its cells share memory. "
            "Pass an array of its own."
        )


def writable_numpy(out: Any) -> NDArray:
    """`out` as a plain NumPy array, if each of its cells can be written."""
    if not isinstance(out, np.ndarray) or is_masked(out):
        kind = f"{type(out).__module__}.{type(out).__name__}".removeprefix("builtins.")
        raise TypeError(f"out must be a NumPy array, as x is, but got {kind}.")
    flags = out.flags
    if not flags.forc:
        check_distinct_cells(out.shape, out.strides, out.itemsize)
    if not flags.writeable:
        raise ValueError("out is read-only. Pass a writable array, or leave out unset.")
    return np.asarray(out)
