"""Any array-API library: code that never assigns, so torch and JAX can differentiate it."""

from collections.abc import Callable
from typing import Any

from convkit._args.basic import Array
from convkit._backends.operations import Operation
from convkit._backends.portable import convolution, filters, lowering, mapped, pooling, statistics
from convkit._backends.portable.library import Library
from convkit._backends.specs import Spec


def _method(function: Callable[..., Array]) -> Callable[..., Array]:
    def method(self: "Portable", spec: Spec, *operands: Array) -> Array:
        return self.library.call(function, spec, operands)

    return method


def _layer(function: Callable[..., Array]) -> Callable[..., Array]:
    def method(self: "Portable", spec: Spec, *operands: Any) -> Array:
        return self.library.call(function, spec, operands[:-1])  # No weights are packed.

    return method


class Portable:
    """The backend protocol on one library. No method takes an `out`: its caller writes that."""

    def __init__(self, library: Library) -> None:
        self.library = library

    def __getitem__(self, operation: Operation) -> Callable[..., Array]:
        return getattr(self, operation.function)

    def max_unpool(self, spec: Any, y: Array, indices: Array) -> Array:
        # Outside `call`, which may trace the values away.
        pooling.check_indices(self.library, spec, indices)
        return self.library.call(pooling.max_unpool, spec, (y, indices))

    pad = _method(lowering.pad)
    im2col = _method(lowering.im2col)
    col2im = _method(lowering.col2im)
    conv = _layer(convolution.conv)
    conv_transpose = _layer(convolution.conv_transpose)
    conv_grad_weight = _method(convolution.conv_grad_weight)
    local_conv = _method(convolution.local_conv)
    correlate = _method(filters.correlate)
    correlate_separable = _method(filters.correlate_separable)
    var_pool = _method(statistics.var_pool)
    quantile_pool = _method(statistics.quantile_pool)
    lp_pool = _method(pooling.lp_pool)
    max_pool = adaptive_max_pool = mapped_max_pool = _method(pooling.max_pool)
    min_pool = _method(pooling.min_pool)
    avg_pool = adaptive_avg_pool = mapped_avg_pool = _method(pooling.avg_pool)
    max_pool_grad = mapped_max_pool_grad = _method(pooling.max_pool_grad)
    max_pool_tangent = _method(pooling.max_pool_tangent)
    avg_pool_grad = mapped_avg_pool_grad = _method(pooling.avg_pool_grad)
    mapped_conv = _method(mapped.conv)
    mapped_conv_grad_input = _method(mapped.conv_grad_input)
    mapped_conv_grad_weight = _method(mapped.conv_grad_weight)
