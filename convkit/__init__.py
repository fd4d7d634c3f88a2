"""Geometry, padding, im2col, convolution, filters and pooling, in any number of dimensions."""

import importlib as _importlib
import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

from convkit import geometry, mapped, reference
from convkit._config import clear_caches, config
from convkit._dispatch import backend_of
from convkit._ext.tensor_shape import TensorShape
from convkit._ops.adaptive import adaptive_avg_pool, adaptive_max_pool
from convkit._ops.conv import conv, local_conv
from convkit._ops.filters import convolve, correlate, correlate_separable
from convkit._ops.gradients import conv_grad_input, conv_grad_weight, conv_transpose
from convkit._ops.info import get_include, show_config
from convkit._ops.lowering import col2im, col2vol, im2col, vol2col
from convkit._ops.pad import pad
from convkit._ops.pool_adjoints import avg_pool_grad, max_pool_grad, max_unpool
from convkit._ops.pooling import (
    avg_pool,
    lp_pool,
    max_pool,
    median_pool,
    min_pool,
    quantile_pool,
    var_pool,
)
from convkit._ops.prepared import PreparedConv, PreparedConvTranspose
from convkit.geometry import ConvolveGeometry, Geometry

__version__ = "0.1.0"

__all__ = [
    "ConvolveGeometry",
    "Geometry",
    "PreparedConv",
    "PreparedConvTranspose",
    "TensorShape",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "avg_pool_grad",
    "backend_of",
    "clear_caches",
    "col2im",
    "col2vol",
    "config",
    "conv",
    "conv_grad_input",
    "conv_grad_weight",
    "conv_transpose",
    "convolve",
    "correlate",
    "correlate_separable",
    "geometry",
    "get_include",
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
    "reference",
    "show_config",
    "var_pool",
    "vol2col",
]

# Built on the public API, and loaded on first use.
_LAZY = ("conventions", "ndimage", "nn", "plot", "testing")

if _TYPE_CHECKING:
    from convkit import conventions as conventions
    from convkit import ndimage as ndimage
    from convkit import nn as nn
    from convkit import plot as plot
    from convkit import testing as testing
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'convkit' has no attribute {name!r}")
        try:
            return _importlib.import_module(f"convkit.{name}")
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise AttributeError(str(error)) from None  # so that hasattr answers

    def __dir__() -> list[str]:
        # `help` and `inspect` fetch every name that is listed, and must not import torch.
        unlisted = set() if _sys.modules.get("torch") else {"nn"}
        return sorted({*globals(), *_LAZY} - unlisted)
