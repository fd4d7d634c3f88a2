"""A transposed convolution, as one forward convolution for each phase of the stride.

The cells of the result that leave the same remainder by the stride are reached by the same
taps. So each such phase is a plain convolution of y with those taps, and no zero is multiplied.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu.conv import layout, operands
from convkit._backends.cpu.conv.choice import algorithm_of
from convkit._backends.cpu.conv.ending import Ending
from convkit._backends.cpu.conv.forward import Solver
from convkit._backends.cpu.conv.method import Matrices
from convkit._backends.cpu.conv.problem import ConvAxis, Image, make_problem
from convkit._backends.specs import ConvSpec
from convkit._ext.core.cache import Cache
from convkit.geometry._axis import Axis


class _Phases(NamedTuple):
    """Phases of one axis that differ only in their taps and in the cell where they start."""

    forward: ConvAxis  # without its steps
    cells: list[int]  # the first of each phase
    tap: int  # the first phase's last tap; the next phase's is the next
    period: int  # between the taps of a phase


def _phases(axis: Axis, region: range) -> list[_Phases]:
    """Split the cells in `region`, which may include padding."""
    common = math.gcd(axis.stride, axis.dilation)
    period, shift = axis.stride // common, axis.dilation // common
    found: list[_Phases] = []
    for tap in range(min(period, axis.kernel)):
        cell = (tap * axis.dilation - axis.low - region.start) % axis.stride
        taps, windows = len(range(tap, axis.kernel, period)), len(region[cell :: axis.stride])
        window = (region.start + cell + axis.low - tap * axis.dilation) // axis.stride
        forward = ConvAxis(
            windows, taps, 1, shift, (taps - 1) * shift - window, 0, axis.windows, 0, 0
        )
        last = tap + (taps - 1) * period
        if found and found[-1].forward == forward and found[-1].tap + len(found[-1].cells) == last:
            found[-1].cells.append(cell)
        elif windows:
            found.append(_Phases(forward, [cell], last, period))
    return found


class _Part:
    """One forward problem: some phases of each axis."""

    def __init__(self, phases: tuple[_Phases, ...], solver: Solver) -> None:
        self.solver, self.run = solver, solver.problem.run
        self.counts = tuple(len(one.cells) for one in phases)
        self.count = math.prod(self.counts)
        self.cells = self.count * math.prod(one.forward.windows for one in phases)
        self.taps = (slice(None),) * 3 + tuple(slice(p.tap, None, -p.period) for p in phases)

    def weights(self, w: NDArray) -> tuple[NDArray, int]:
        """From w of (groups, filters, channels, *kernel), a view of the part's taps, and how many
        axes of phases it has after the first."""
        first = w[self.taps]
        if self.count == 1:
            return first, 0
        shape = (len(w), *self.counts, *first.shape[1:])
        steps = (w.strides[0], *w.strides[3:], *first.strides[1:])
        view, lead = as_strided(first, shape, steps), len(self.counts)
        return view.swapaxes(lead, lead + 1) if self.run > 1 else view, lead

    def bias(self, bias: NDArray, dtype: DType, result: DType) -> NDArray:
        """From one of (groups, filters)."""
        repeated = bias.repeat(self.run, 1) if self.run > 1 else bias
        return operands.bias_matrix(repeated, dtype, result, self.count // self.run)


def _parts(
    spec: ConvSpec,
    axes: tuple[Axis, ...],
    y: NDArray,
    w: NDArray,
    x: NDArray,
    regions: tuple[range, ...],
    dtype: DType,
    prepared: bool,
) -> Iterator[_Part]:
    source, target = Image.of(spec, y.strides, y.dtype), Image.of(spec, x.strides, x.dtype)
    algorithm = algorithm_of(spec, y.dtype, w.dtype)
    for phases in itertools.product(*map(_phases, axes, regions)):
        spatial = [
            one.forward._replace(
                x_step=y_step, y_step=x_step * axis.stride * (one.forward.windows > 1)
            )
            for one, axis, y_step, x_step in zip(phases, axes, source.spatial, target.spatial)
        ]
        starts = [np.array(one.cells) * step for one, step in zip(phases, target.spatial)]
        # Phases that fill adjacent cells are stored together, and so by whole vectors.
        run = 1
        if x.dtype.kind != "c" and (np.diff(starts[-1]) == x.itemsize).all():
            run, starts[-1] = len(starts[-1]), starts[-1][:1]
        problem = make_problem(
            source,
            target,
            x.shape[: len(spec.batch)],
            spatial,
            groups=spec.groups,
            channels=spec.filters // spec.groups,
            filters=spec.channels // spec.groups,
            dtype=dtype,
            phases=tuple(layout.grid_offsets(starts).tolist()),
            run=run,
        )
        name = (run, *((one.tap, len(one.cells)) for one in phases))
        yield _Part(phases, Solver(problem, prepared, algorithm, np.zeros(2, dtype), name))


def spread(
    spec: ConvSpec,
    axes: tuple[Axis, ...],
    y: NDArray,
    w: NDArray,
    bias: NDArray | None,
    x: NDArray,
    regions: tuple[range, ...],
    dtype: DType,
    packed: Cache | None = None,
    ending: Ending | None = None,
) -> None:
    """Write the cells in `regions` of the padded result to x, which has their shape.

    An `ending` needs every cell to be in a phase that has taps.
    """
    prepared = packed is not None
    key = (y.strides, y.dtype, x.dtype, x.shape, x.strides, regions, dtype, prepared)
    planned = spec.plans.get(key)
    if planned is None:
        parts = list(_parts(spec, axes, y, w, x, regions, dtype, prepared))
        planned = parts, sum(part.cells for part in parts) < math.prod(map(len, regions))
        spec.plans.put(key, planned)
    parts, has_gaps = planned
    if has_gaps:
        operands.write_bias(spec, x, bias)
    if packed is not None:  # Each packing of the weights has one piece for each part.
        store, packed = packed, packed.get(len(parts))
        if packed is None:
            packed = store.put(len(parts), Cache(2 * len(parts)))
    for part in parts:

        def matrices(part: _Part = part) -> Matrices:
            matrix = operands.weight_matrix(
                *part.weights(w), dtype, y.dtype, x.dtype, spec.conjugate
            )
            if bias is None:
                return matrix, None
            return matrix, part.bias(bias.reshape(len(w), -1), dtype, x.dtype)

        part.solver.run(y, x, matrices, packed, ending)
