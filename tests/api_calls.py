"""One small valid call of every array function, for tests of the rules that all of them share."""

import inspect
from typing import NamedTuple

import numpy as np
import pytest
from strategies import small_integers

import convkit as ck

PREPARED = ("PreparedConv", "PreparedConvTranspose")
both_libraries = pytest.mark.parametrize("lib", [ck, ck.reference], ids=["convkit", "reference"])


class Call(NamedTuple):
    name: str
    arguments: dict

    @property
    def arrays(self):
        return {k: v for k, v in self.arguments.items() if isinstance(v, np.ndarray)}

    @property
    def data(self):
        """The name of the first array."""
        return next(iter(self.arguments))

    def __call__(self, lib=ck, **changes):
        arguments = {**self.arguments, **changes}
        if self.name not in PREPARED:
            return getattr(lib, self.name)(**arguments)
        x, out, add = arguments.pop("x"), arguments.pop("out", None), arguments.pop("add", None)
        return getattr(lib, self.name)(**arguments)(x, out, add=add)


def _table(batch):
    """Each function's arguments. A list is the shape of an array."""
    image, windows, tiles = [batch, 2, 6, 5], [batch, 4, 4, 4], [batch, 2, 2, 2]
    volume, w, k = [batch, 2, 3, 3, 4], [4, 2, 3, 2], (3, 2)
    shape = tuple(image)
    return {
        "pad": {"x": image, "pad_width": 1, "axes": (2, 3)},
        "im2col": {"x": image, "kernel_size": k},
        "col2im": {"cols": [batch, 12, 16], "input_shape": shape, "kernel_size": k},
        "vol2col": {"x": volume, "kernel_size": 2},
        "col2vol": {"cols": [batch, 16, 12], "input_shape": tuple(volume), "kernel_size": 2},
        "conv": {"x": image, "w": w, "bias": [4]},
        "PreparedConv": {"x": image, "w": w, "bias": [4]},
        "correlate": {"x": image, "kernel": [3, 2]},
        "convolve": {"x": image, "kernel": [3, 2]},
        "correlate_separable": {"x": image, "kernels": ((1, 2, 1), (2, 1))},
        "conv_transpose": {"x": windows, "w": w, "bias": [2]},
        "PreparedConvTranspose": {"x": windows, "w": w, "bias": [2]},
        "conv_grad_input": {"dy": windows, "w": w, "input_shape": shape},
        "conv_grad_weight": {"dy": windows, "x": image, "kernel_size": k},
        "local_conv": {"x": image, "w": [3, 4, 4, 2, 3, 2], "bias": [3]},
        "max_pool": {"x": image, "kernel_size": k},
        "min_pool": {"x": image, "kernel_size": k},
        "avg_pool": {"x": image, "kernel_size": k},
        "lp_pool": {"x": image, "kernel_size": k},
        "var_pool": {"x": image, "kernel_size": k},
        "median_pool": {"x": image, "kernel_size": k},
        "quantile_pool": {"x": image, "kernel_size": k, "q": 0.25},
        "adaptive_avg_pool": {"x": image, "output_size": (3, 2)},
        "adaptive_max_pool": {"x": image, "output_size": (3, 2)},
        "max_unpool": {"y": tiles, "indices": tiles, "input_shape": shape},
        "max_pool_grad": {"dy": tiles, "x": image, "kernel_size": k},
        "avg_pool_grad": {"dy": tiles, "input_shape": shape, "kernel_size": k},
    }


NAMES = tuple(_table(1))


def call_of(name, dtype="f8", batch=2):
    rng = np.random.default_rng(0)
    return Call(
        name,
        {
            key: small_integers(rng, value, "u1" if key == "indices" else dtype)
            if isinstance(value, list)
            else value
            for key, value in _table(batch)[name].items()
        },
    )


def taking(parameter):
    """The functions that have `parameter`."""
    names = [name for name in NAMES if parameter in inspect.signature(getattr(ck, name)).parameters]
    return [*names, *PREPARED] if parameter in ("out", "add") else names


def assert_close(got, want):
    """Equal shape and dtype, and values as near as that dtype's accuracy promises."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want)
        return
    bound = {16: 1e-3, 32: 1e-5, 64: 1e-13}[np.finfo(want.dtype).bits]
    scale = float(np.abs(want[np.isfinite(want)]).max(initial=1))
    np.testing.assert_allclose(got, want, rtol=0, atol=bound * scale)
