"""Dask arrays: block graphs around a function that the route hands in. Nothing is computed."""

from collections.abc import Callable

from convkit._args.basic import Array
from convkit._backends.dask import adjoint, forward, planes
from convkit._backends.dask.job import Job
from convkit._backends.dask.tasks import Apply
from convkit._backends.specs import Spec


class _Method:
    """A method of the protocol, which builds its graph with `function`."""

    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, backend: "Graphs", owner: type) -> Callable[..., Array]:
        return lambda spec, *operands: self.function(
            Job(backend.runner, self.name, spec), *operands
        )


class Graphs:
    """The backend protocol. `runner(blocks)` gives the function that serves each block."""

    def __init__(self, runner: Callable[[int], Apply]) -> None:
        self.runner = runner

    pad = _Method(forward.pad)
    im2col = _Method(forward.im2col)
    conv = _Method(forward.conv)
    local_conv = _Method(forward.conv)
    conv_grad_weight = _Method(forward.conv_grad_weight)
    max_pool = _Method(forward.pool)
    avg_pool = _Method(forward.pool)
    lp_pool = _Method(forward.pool)
    col2im = _Method(adjoint.col2im)
    conv_transpose = _Method(adjoint.conv_transpose)
    adaptive_max_pool = _Method(planes.planewise)
    adaptive_avg_pool = _Method(planes.planewise)
    max_unpool = _Method(planes.planewise)
    max_pool_grad = _Method(planes.planewise)
    avg_pool_grad = _Method(planes.planewise)
    mapped_conv = _Method(planes.mapped)
    mapped_conv_grad_input = _Method(planes.mapped)
    mapped_max_pool = _Method(planes.mapped)
    mapped_avg_pool = _Method(planes.mapped)
    mapped_max_pool_grad = _Method(planes.mapped)
    mapped_avg_pool_grad = _Method(planes.mapped)

    def mapped_conv_grad_weight(self, spec: Spec, dy: Array, x: Array) -> Array:
        raise TypeError(
            "mapped.conv_grad_weight cannot stay lazy on Dask arrays. Compute dy and x first, or "
            "call it on each part of the batch and add the results."
        )
