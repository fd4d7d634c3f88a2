"""The names, order and defaults of parameters, which callers rely on."""

import inspect

import pytest

import convkit as ck

WINDOW = "stride=1, padding=0, dilation=1, layout='channels_first'"
POOL = f"kernel_size, *, {WINDOW}, ceil_mode=False".replace("stride=1", "stride=None")
CONV = f"*, {WINDOW}, groups=1, dtype=None, algorithm='auto', out=None"
MODE = "padding_mode='constant'"
AVERAGE = f"{POOL}, count_include_pad=False, divisor=None"
COLUMNS = f"kernel_size, *, {WINDOW}, ceil_mode=False, order='CFO'"
LOWER = f"x, {COLUMNS}, flatten=False, {MODE}, fill_value=0, out=None"
FOLD = (
    f"cols, input_shape, {COLUMNS}, {MODE}, reduce='sum', weights=None, fill_value=None, "
    "dtype=None, accumulate=False, out=None"
)
FILTER = (
    f"x, kernel, *, axes=None, stride=1, padding=0, dilation=1, {MODE}, fill_value=0, dtype=None, "
    "out=None, algorithm='auto', saturate=False"
)
OPTIONS = (
    "axes=None, padding_mode=None, fill_value=0, skip_nan=False, dtype=None, saturate=False, "
    "out=None"
)
FORWARD = f"w, bias=None, {CONV}, {MODE}, fill_value=0, flip=False"
TRANSPOSED = f"w, bias=None, {CONV}, output_padding=0, output_shape=None"
SIGNATURES = {
    "Geometry": "spatial_shape, kernel_size, *, stride=1, padding=0, dilation=1, ceil_mode=False",
    "im2col": LOWER,
    "vol2col": LOWER,
    "col2im": FOLD,
    "col2vol": FOLD,
    "pad": "x, pad_width, mode='constant', *, constant_values=0, axes=None, out=None",
    "conv": f"x, {FORWARD}, activation=None, add=None",
    "PreparedConv": f"{FORWARD}, activation=None".replace(" out=None,", ""),
    "PreparedConvTranspose": f"{TRANSPOSED}, activation=None".replace(" out=None,", ""),
    "conv_transpose": f"x, {TRANSPOSED}, activation=None, add=None",
    "conv_grad_input": f"dy, w, input_shape, {CONV}, {MODE}, fill_value=0, flip=False",
    "conv_grad_weight": f"dy, x, kernel_size, {CONV}, {MODE}, fill_value=0, flip=False",
    "local_conv": f"x, w, bias=None, *, {WINDOW}",
    "correlate": FILTER,
    "convolve": FILTER,
    "correlate_separable": FILTER.replace("kernel", "kernels"),
    "max_pool": f"x, {POOL}, return_indices=False, {OPTIONS}",
    "min_pool": f"x, {POOL}, return_indices=False, {OPTIONS}",
    "avg_pool": f"x, {AVERAGE}, {OPTIONS}",
    "lp_pool": f"x, {POOL}, p=2, {OPTIONS}",
    "var_pool": f"x, {POOL}, {OPTIONS}, ddof=0",
    "median_pool": f"x, {POOL}, {OPTIONS}",
    "quantile_pool": f"x, {POOL}, {OPTIONS}".replace("kernel_size", "kernel_size, q"),
    "adaptive_avg_pool": "x, output_size, *, layout='channels_first'",
    "adaptive_max_pool": "x, output_size, *, layout='channels_first', return_indices=False",
    "max_unpool": "y, indices, input_shape, *, spatial_ndim=None, layout='channels_first'",
    "max_pool_grad": f"dy, x, {POOL}",
    "avg_pool_grad": f"dy, input_shape, {AVERAGE}",
    "config": "backend=None, threads=None",
    "backend_of": "x",
    "show_config": "",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    parameters = inspect.signature(getattr(ck, name)).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    assert str(bare) == f"({SIGNATURES[name]})"
