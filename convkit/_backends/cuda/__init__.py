"""The CUDA backend: launchers here, kernels in kernels/. CuPy is imported on first use."""

from convkit._backends.cuda.adjoint import avg_pool_grad, col2im, max_pool_grad
from convkit._backends.cuda.convolution import conv, conv_grad_weight, conv_transpose, local_conv
from convkit._backends.cuda.filters import correlate, correlate_separable
from convkit._backends.cuda.gather import im2col, pad
from convkit._backends.cuda.mapped import (
    mapped_avg_pool,
    mapped_avg_pool_grad,
    mapped_conv,
    mapped_conv_grad_input,
    mapped_conv_grad_weight,
    mapped_max_pool,
    mapped_max_pool_grad,
)
from convkit._backends.cuda.pooling import adaptive_avg_pool, adaptive_max_pool, max_unpool
from convkit._backends.cuda.window_pools import (
    avg_pool,
    lp_pool,
    max_pool,
    min_pool,
    quantile_pool,
    var_pool,
)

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
    "max_unpool",
    "min_pool",
    "pad",
    "quantile_pool",
    "var_pool",
]
