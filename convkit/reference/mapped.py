"""Plain NumPy twins of `convkit.mapped`, written from the definition.

They read only the arguments that a `ConvolveGeometry` was given, and never its maps or its pads.

Examples
--------
>>> import convkit as ck
>>> ck.reference.mapped.conv([1, 2, 3], [[1, 10]], ck.ConvolveGeometry((3,), (2,)))
array([21, 32])
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from convkit._args import basic, dtypes
from convkit._args import mapped as mapped_args
from convkit._args.basic import Array, Shape
from convkit._args.dtypes import NDArray
from convkit.reference._arrays import average, deliver, quietly, weights_and_type, wide

__all__ = [
    "avg_pool",
    "avg_pool_grad",
    "conv",
    "conv_grad_input",
    "conv_grad_weight",
    "max_pool",
    "max_pool_grad",
]


class _Windows:
    """Where each tap of each output cell falls. Every table is flat, in the output's C order."""

    def __init__(self, g: Any) -> None:
        if not all(hasattr(g, name) for name in mapped_args.Options._fields):
            raise mapped_args.not_a_geometry(g)
        self.g = g
        self.pads, self.starts, digits, radices = [], [], [], []
        for a, (n, k, s, d) in enumerate(zip(g.input_shape, g.kernel_shape, g.stride, g.dilation)):
            groups, maps = g.groups if a == 0 else 1, g.map_count[a]
            span = (k * groups - 1) * d + 1
            low, high = g.lower_pad[a], g.upper_pad[a]
            if g.auto_pad[a]:
                spare = (n - 1) % s
                low, high = (span - 1) // 2 - spare // 2, span // 2 - (spare + 1) // 2
            count = (n + low + high - span) // s + 1
            if g.ceil_out_dim and (n + low + high - span) % s and count * s < n + low:
                count += 1
            outputs = [(m, j) for m in range(maps) for j in range(count)]
            self.pads.append((low, high))
            self.starts.append([j * s - low + m * groups // maps * k * d for m, j in outputs])
            digits.append([m if g.sharing[a] else m * count + j for m, j in outputs])
            radices.append(digits[-1][-1] + 1)
        self.shape: Shape = tuple(map(len, self.starts))
        self.kernels = np.ravel_multi_index(np.ix_(*digits), radices).ravel()
        self.kernel_count = math.prod(radices)

    def taps(self) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        """For each tap in C order: the outputs that it finds on the input, the flat cells that
        it reads for them, and whether each output finds it short of the overhang."""
        g = self.g
        for tap in np.ndindex(*g.kernel_shape):
            along = [np.array(s) + t * d for s, t, d in zip(self.starts, tap, g.dilation)]
            places = [place.ravel() for place in np.meshgrid(*along, indexing="ij")]
            live = counted = np.ones(len(self.kernels), bool)
            for place, n, (low, high) in zip(places, g.input_shape, self.pads):
                live = live & (place >= max(0, -low)) & (place < n + min(0, high))
                counted = counted & (place < n + high)
            cells = np.ravel_multi_index([place[live] for place in places], g.input_shape)
            yield np.flatnonzero(live), cells, counted

    def divisors(self, count_include_pad: object) -> NDArray:
        include = basic.flag(count_include_pad, "count_include_pad")
        counts = np.zeros(len(self.kernels), np.int64)
        for rows, _, counted in self.taps():
            counts[counted if include else rows] += 1
        return np.maximum(counts, 1)

    def winners(self, x: NDArray) -> NDArray:
        """The cell of flat `x` that wins each window; -1 for an empty one."""
        winners = np.full((len(x), len(self.kernels)), -1)
        for rows, cells, _ in self.taps():
            new, old = x[:, cells], np.take_along_axis(x, winners[:, rows], axis=1)
            better = (winners[:, rows] < 0) | (new > old) | ((new != new) & (old == old))
            winners[:, rows] = np.where(better, cells, winners[:, rows])
        return winners

    def inputs(self, x: NDArray) -> tuple[Shape, NDArray]:
        """The batch axes of `x`, and `x` as (items, cells)."""
        batch = mapped_args.batch_of("x", x.shape, self.g.input_shape, "input_shape")
        return batch, x.reshape(-1, math.prod(self.g.input_shape))

    def outputs(self, dy: NDArray, x: NDArray | None = None) -> tuple[Shape, NDArray]:
        """The same for `dy`, whose batch must be that of any `x`."""
        if x is not None:
            mapped_args.common_batch(dy.shape, x.shape, self.shape, self.g.input_shape)
        batch = mapped_args.batch_of("dy", dy.shape, self.shape, "output_shape")
        return batch, dy.reshape(-1, len(self.kernels))

    def weights(self, w: NDArray) -> NDArray:
        """`w` as (taps, kernels)."""
        mapped_args.check_weights(w.shape, self.kernel_count, self.g.kernel_shape)
        return w.reshape(self.kernel_count, -1).T


@quietly
def conv(x: Array, w: Array, g: Any) -> Array:
    """The twin of `convkit.mapped.conv`."""
    windows, x, (w, w_type) = _Windows(g), dtypes.as_numpy(x, "x"), weights_and_type(w, "w")
    dtype = dtypes.sum_dtype(x=x.dtype, w=w_type)
    batch, x = windows.inputs(x.astype(wide(dtype)))
    y = np.zeros((len(x), len(windows.kernels)), x.dtype)
    for weights, (rows, cells, _) in zip(windows.weights(w.astype(x.dtype)), windows.taps()):
        y[:, rows] += x[:, cells] * weights[windows.kernels[rows]]
    return deliver(y.reshape(batch + windows.shape), dtype)


@quietly
def conv_grad_input(dy: Array, w: Array, g: Any) -> Array:
    """The twin of `convkit.mapped.conv_grad_input`."""
    windows, dy, (w, w_type) = _Windows(g), dtypes.as_numpy(dy, "dy"), weights_and_type(w, "w")
    dtype = dtypes.sum_dtype(dy=dy.dtype, w=w_type)
    batch, dy = windows.outputs(dy.astype(wide(dtype)))
    dx = np.zeros((len(dy), math.prod(g.input_shape)), dy.dtype)
    for weights, (rows, cells, _) in zip(windows.weights(w.astype(dy.dtype)), windows.taps()):
        np.add.at(dx.T, cells, (dy[:, rows] * weights[windows.kernels[rows]].conj()).T)
    return deliver(dx.reshape(batch + g.input_shape), dtype)


@quietly
def conv_grad_weight(dy: Array, x: Array, g: Any) -> Array:
    """The twin of `convkit.mapped.conv_grad_weight`."""
    windows, dy, x = _Windows(g), dtypes.as_numpy(dy, "dy"), dtypes.as_numpy(x, "x")
    dtype = dtypes.sum_dtype(dy=dy.dtype, x=x.dtype)
    _, dy = windows.outputs(dy.astype(wide(dtype)), x)
    _, x = windows.inputs(x.astype(dy.dtype))
    dw = np.zeros((windows.kernel_count, math.prod(g.kernel_shape)), dy.dtype)
    for weights, (rows, cells, _) in zip(dw.T, windows.taps()):
        np.add.at(weights, windows.kernels[rows], (dy[:, rows] * x[:, cells].conj()).sum(axis=0))
    return deliver(dw.reshape(windows.kernel_count, *g.kernel_shape), dtype)


@quietly
def max_pool(x: Array, g: Any) -> Array:
    """The twin of `convkit.mapped.max_pool`."""
    windows, x = _Windows(g), dtypes.as_numpy(x, "x")
    dtype = dtypes.numeric(x.dtype, "x", ordered=True)
    batch, x = windows.inputs(x)
    winners = windows.winners(x)
    y = np.take_along_axis(x, winners, axis=1)
    lowest = np.iinfo(dtype).min if dtype.kind == "i" else 0
    y[winners < 0] = -np.inf if dtype.kind == "f" else lowest
    return deliver(y.reshape(batch + windows.shape), dtype)


@quietly
def avg_pool(x: Array, g: Any, count_include_pad: bool = False) -> Array:
    """The twin of `convkit.mapped.avg_pool`."""
    windows, x = _Windows(g), dtypes.as_numpy(x, "x")
    dtype = dtypes.mean_dtype(x=x.dtype)
    batch, x = windows.inputs(x.astype(wide(dtype)))

    def total(x: NDArray) -> NDArray:
        y = np.zeros((len(x), len(windows.kernels)), x.dtype)
        for rows, cells, _ in windows.taps():
            y[:, rows] += x[:, cells]
        return y

    means = average(x, total, windows.divisors(count_include_pad))
    return deliver(means.reshape(batch + windows.shape), dtype)


@quietly
def max_pool_grad(dy: Array, x: Array, g: Any) -> Array:
    """The twin of `convkit.mapped.max_pool_grad`."""
    windows, dy, x = _Windows(g), dtypes.as_numpy(dy, "dy"), dtypes.as_numpy(x, "x")
    dtypes.numeric(x.dtype, "x", ordered=True)
    dtype = dtypes.sum_dtype(dy=dy.dtype)
    batch, dy = windows.outputs(dy.astype(wide(dtype)), x)
    _, x = windows.inputs(x)
    winners, dx = windows.winners(x), np.zeros(x.shape, dy.dtype)
    items, rows = np.nonzero(winners >= 0)
    np.add.at(dx, (items, winners[items, rows]), dy[items, rows])
    return deliver(dx.reshape(batch + g.input_shape), dtype)


@quietly
def avg_pool_grad(dy: Array, g: Any, count_include_pad: bool = False) -> Array:
    """The twin of `convkit.mapped.avg_pool_grad`."""
    windows, dy = _Windows(g), dtypes.as_numpy(dy, "dy")
    dtype = dtypes.mean_dtype(dy=dy.dtype)
    batch, dy = windows.outputs(dy.astype(wide(dtype)))
    shares = dy / windows.divisors(count_include_pad)
    dx = np.zeros((len(dy), math.prod(g.input_shape)), dy.dtype)
    for rows, cells, _ in windows.taps():
        np.add.at(dx.T, cells, shares[:, rows].T)
    return deliver(dx.reshape(batch + g.input_shape), dtype)
