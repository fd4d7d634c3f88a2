"""Dask arrays: block graphs around a function that the route hands in. Nothing is computed."""

from collections.abc import Callable

from convkit._args.basic import Array
from convkit._backends.dask import adjoint, forward, planes
from convkit._backends.dask.builder import GraphBuilder
from convkit._backends.dask.tasks import Apply
from convkit._backends.operations import Operation, Split

_GRAPHS: dict[Split, Callable[..., Array]] = {
    Split.PADDING: forward.pad,
    Split.WINDOWS: forward.windows,
    Split.COLUMNS: forward.im2col,
    Split.GROUPS: forward.conv,
    Split.LOCAL_GROUPS: forward.conv,
    Split.SUM: forward.conv_grad_weight,
    Split.COVERING_COLUMNS: adjoint.col2im,
    Split.COVERING_GROUPS: adjoint.conv_transpose,
    Split.PLANES: planes.planewise,
    Split.BATCH: planes.batchwise,
    Split.NONE: planes.refuse,
}


class Graphs:
    """The backend protocol. `runner(blocks)` gives the function that serves each block."""

    def __init__(self, runner: Callable[[int], Apply]) -> None:
        self.runner = runner

    def __getitem__(self, operation: Operation) -> Callable[..., Array]:
        graph = _GRAPHS[operation.split]
        return lambda spec, *operands: graph(GraphBuilder(self.runner, operation, spec), *operands)
