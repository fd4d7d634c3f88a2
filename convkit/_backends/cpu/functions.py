"""The backend's functions, by the names that the table of operations gives them."""

from convkit._backends.cpu.conv.explain import explain_conv
from convkit._backends.cpu.conv.forward import conv, local_conv
from convkit._backends.cpu.conv.transposed import conv_transpose
from convkit._backends.cpu.conv.weight_grad import conv_grad_weight
from convkit._backends.cpu.filter.linear import correlate, correlate_separable
from convkit._backends.cpu.filter.pools import (
    avg_pool,
    lp_pool,
    max_pool,
    min_pool,
    quantile_pool,
    var_pool,
)
from convkit._backends.cpu.lowering.col2im import col2im
from convkit._backends.cpu.lowering.im2col import im2col, pad
from convkit._backends.cpu.mapped.operations import (
    mapped_avg_pool,
    mapped_avg_pool_grad,
    mapped_conv,
    mapped_conv_grad_input,
    mapped_conv_grad_weight,
    mapped_max_pool,
    mapped_max_pool_grad,
)
from convkit._backends.cpu.pool.forward import (
    adaptive_avg_pool,
    adaptive_max_pool,
)
from convkit._backends.cpu.pool.gradients import avg_pool_grad, max_pool_grad
from convkit._backends.cpu.pool.tangent import max_pool_tangent
from convkit._backends.cpu.pool.unpool import max_unpool

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "avg_pool_grad",
    "col2im",
    "conv",
    "conv_grad_weight",
    "conv_transpose",
    "correlate",
    "correlate_separable",
    "explain_conv",
    "im2col",
    "local_conv",
    "lp_pool",
    "mapped_avg_pool",
    "mapped_avg_pool_grad",
    "mapped_conv",
    "mapped_conv_grad_input",
    "mapped_conv_grad_weight",
    "mapped_max_pool",
    "mapped_max_pool_grad",
    "max_pool",
    "max_pool_grad",
    "max_pool_tangent",
    "max_unpool",
    "min_pool",
    "pad",
    "quantile_pool",
    "var_pool",
]
