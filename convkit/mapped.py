"""Convolution and pooling on the index maps of a `ConvolveGeometry`.

These functions cover what `convkit.conv` and the pools cannot: windows that slide along the
channel axis, and weights that are shared on some axes only. Inputs are
``(*batch, *g.input_shape)``, outputs ``(*batch, *g.output_shape)`` and weights
``(g.kernel_count, *g.kernel_shape)``. Types follow the rules of the functions of the same names
in `convkit`.

On a GPU, the three gradients with respect to `x` add with atomics, so their last bits may differ
from run to run.
"""

from convkit._ops.mapped import (
    avg_pool,
    avg_pool_grad,
    conv,
    conv_grad_input,
    conv_grad_weight,
    max_pool,
    max_pool_grad,
)

__all__ = [
    "avg_pool",
    "avg_pool_grad",
    "conv",
    "conv_grad_input",
    "conv_grad_weight",
    "max_pool",
    "max_pool_grad",
]
