"""A pool as a list of axes, with batch and channels among them, reduced to its plainest form."""

import math
from dataclasses import dataclass, replace

from convkit._args.basic import Shape
from convkit._backends.cpu.memory import dense_steps
from convkit._backends.specs import AdaptiveSpec, ImageSpec, PoolSpec
from convkit.geometry import Geometry

# As in _ext/pool/axes.pxd, which says what each kind means.
PLAIN, WINDOW, BINS, SPREAD = range(4)


@dataclass(eq=False)
class PoolAxis:
    """One axis. `cell_steps` and `output_steps` have an entry for each array that is laid over
    its cells or its outputs. An index counts as such an array."""

    kind: int
    cells: int
    outputs: int
    cell_steps: Shape
    output_steps: Shape
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    low: int = 0
    counted: tuple[int, int] = (0, 0)  # the positions that an average counts, as a range
    # How many outputs and taps are handled at a time.
    box: int = 0
    chunk: int = 0

    @property
    def is_global(self) -> bool:
        """Whether its one window is the whole axis and no more."""
        whole = (self.outputs, self.low, self.kernel) == (1, 0, self.cells)
        return self.kind == WINDOW and whole

    def transposed(self) -> "PoolAxis":
        """The adjoint, which takes outputs to cells."""
        return replace(
            self,
            kind=SPREAD if self.kind == WINDOW else PLAIN,
            cells=self.outputs,
            outputs=self.cells,
            cell_steps=self.output_steps,
            output_steps=self.cell_steps,
        )


@dataclass
class PoolLayout:
    axes: list[PoolAxis]
    offsets: list[int]  # of the first cell that the axes keep, in each array over the cells
    covers: bool  # whether they keep every cell


def index_weights(spec: ImageSpec, ndim: int) -> Shape:
    """What a step along each axis of the image adds to an index."""
    first = len(spec.batch) + (not spec.channels_last)
    weights = dense_steps(spec.image_shape[first : first + ndim], 1)
    return (0,) * first + weights + (0,) * spec.channels_last


def _place_windows(axis: PoolAxis, g: Geometry, i: int, include_pad: bool) -> int:
    """Give `axis` the windows of spatial axis `i`, over only the cells that they can read: those
    that cropping leaves, and of these every gcd(stride, dilation)-th. Returns the first."""
    (low, high), kernel, stride, dilation = g.pads[i], g.kernel_size[i], g.stride[i], g.dilation[i]
    if kernel == 1:
        dilation = stride if axis.outputs > 1 else 1
    if axis.outputs == 1:
        stride = dilation
    gap = math.gcd(stride, dilation)
    first = -low % gap if low > 0 else -low
    reach = (axis.outputs - 1) * stride + (kernel - 1) * dilation + 1 - low
    padded = -((first - axis.cells - high) // gap)
    axis.cells = len(range(first, min(axis.cells + min(high, 0), reach), gap))
    axis.kind, axis.kernel, axis.low = WINDOW, kernel, (low + first) // gap
    axis.stride, axis.dilation = stride // gap, dilation // gap
    axis.counted = (-axis.low, padded) if include_pad else (0, axis.cells)
    axis.cell_steps = tuple(step * (gap if axis.cells > 1 else 1) for step in axis.cell_steps)
    return first if axis.cells else 0


def _place_bins(axis: PoolAxis) -> None:
    length, excess = divmod(axis.cells, axis.outputs)
    if excess:
        axis.kind, axis.kernel = BINS, min(length + 2, axis.cells)
    else:
        axis.kind, axis.kernel, axis.counted = WINDOW, length, (0, axis.cells)
        axis.stride = length if axis.outputs > 1 else 1


def _joined(outer: PoolAxis, inner: PoolAxis) -> PoolAxis | None:
    """One axis that does the work of both, if there is one."""
    if not (outer.kind == inner.kind == PLAIN or (outer.is_global and inner.is_global)):
        return None
    if outer.cell_steps != tuple(step * inner.cells for step in inner.cell_steps):
        return None
    cells = outer.cells * inner.cells
    if inner.kind == WINDOW:
        return replace(inner, cells=cells, kernel=cells, counted=(0, cells))
    if outer.output_steps != tuple(step * inner.cells for step in inner.output_steps):
        return None
    return replace(inner, cells=cells, outputs=cells)


def _simplified(axes: list[PoolAxis], indices: bool) -> list[PoolAxis]:
    result: list[PoolAxis] = []
    for axis in axes:
        is_copy = (axis.kernel, axis.low, axis.cells) == (1, 0, axis.outputs)
        if is_copy and axis.cells == 1:
            continue
        if is_copy and not indices:
            axis.kind = PLAIN
        if result and (joined := _joined(result[-1], axis)):
            result[-1] = joined
        else:
            result.append(axis)
    if all(axis.kind == PLAIN for axis in result):  # a pool needs a pass
        steps = (0,) * len(axes[0].cell_steps), (0,) * len(axes[0].output_steps)
        result.insert(0, PoolAxis(WINDOW, 1, 1, *steps, counted=(0, 1)))
    return result


def lay_out(
    spec: PoolSpec | AdaptiveSpec,
    over_cells: list[Shape],
    over_outputs: list[Shape],
    *,
    indices: bool = False,
    part_steps: tuple[int, int] | None = None,
) -> PoolLayout:
    """The axes of the forward pool, given the strides of the arrays on either side of it.

    `part_steps` adds an axis for the two parts of a complex number, with one array a side.
    """
    pooled = spec.geometry.output_shape if isinstance(spec, PoolSpec) else spec.output_size
    first = len(spec.batch) + (not spec.channels_last)
    axes = [
        PoolAxis(PLAIN, n, n, cell_steps, output_steps)
        for n, cell_steps, output_steps in zip(
            spec.image_shape, zip(*over_cells), zip(*over_outputs)
        )
    ]
    offsets = [0] * len(over_cells)
    for i, outputs in enumerate(pooled):
        axis = axes[first + i]
        axis.outputs, steps = outputs, axis.cell_steps
        if isinstance(spec, PoolSpec):
            skipped = _place_windows(axis, spec.geometry, i, spec.count_include_pad)
            offsets = [offset + skipped * step for offset, step in zip(offsets, steps)]
        else:
            _place_bins(axis)
    covers = tuple(axis.cells for axis in axes) == spec.image_shape
    if part_steps:
        axes.append(PoolAxis(PLAIN, 2, 2, part_steps[:1], part_steps[1:]))
    return PoolLayout(_simplified(axes, indices), offsets, covers)
