"""A plain NumPy twin of every array function, to read and to test against.

Each twin has the signature, result type and error types of the function it is named after. It
works out its own pads and lengths, loops over the taps, and sums in float64, complex128 or 64-bit
integers before it rounds once. Its sums run in order, so over tens of thousands of float64 terms
of one sign, it rounds more than convkit does.

Examples
--------
>>> import convkit as ck
>>> ck.reference.correlate([1, 4, 9, 16], [-1, 1])
array([3, 5, 7])
"""

from convkit.reference import mapped
from convkit.reference._adaptive import adaptive_avg_pool, adaptive_max_pool
from convkit.reference._conv import conv, local_conv
from convkit.reference._filters import convolve, correlate, correlate_separable
from convkit.reference._gradients import conv_grad_input, conv_grad_weight, conv_transpose
from convkit.reference._lowering import col2im, col2vol, im2col, vol2col
from convkit.reference._pad import pad
from convkit.reference._pool_adjoints import avg_pool_grad, max_pool_grad, max_unpool
from convkit.reference._pooling import avg_pool, lp_pool, max_pool, min_pool
from convkit.reference._prepared import PreparedConv, PreparedConvTranspose
from convkit.reference._statistics import median_pool, quantile_pool, var_pool

__all__ = [
    "PreparedConv",
    "PreparedConvTranspose",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "avg_pool_grad",
    "col2im",
    "col2vol",
    "conv",
    "conv_grad_input",
    "conv_grad_weight",
    "conv_transpose",
    "convolve",
    "correlate",
    "correlate_separable",
    "im2col",
    "local_conv",
    "lp_pool",
    "mapped",
    "max_pool",
    "max_pool_grad",
    "max_unpool",
    "median_pool",
    "min_pool",
    "pad",
    "quantile_pool",
    "var_pool",
    "vol2col",
]
