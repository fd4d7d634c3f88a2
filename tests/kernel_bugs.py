"""Kernels that are right but for one mistake of a kind that kernel authors make.

Each is listed with the least that `testing.check` must be told in order to find it.
"""

import math

import numpy as np

import convkit as ck

BUGS = {}


def bug(name, **arguments):
    def register(kernel):
        BUGS[kernel.__name__] = (name, kernel, arguments)
        return kernel

    return register


def is_window(kernel, o, size, stride, pad):
    """Whether a 2-D call has this square window."""
    wanted = ((size,) * 2, (stride,) * 2, ((pad, pad),) * 2, (1, 1))
    return (tuple(kernel), o["stride"], o["padding"], o["dilation"]) == wanted


def as_if_contiguous(x):
    """What a kernel reads if it takes the memory of `x` for a C-ordered array."""
    whole = x if x.base is None else x.base
    return whole.ravel("K")[: x.size].reshape(x.shape)


# Fast paths.


@bug("conv")
def fast_3x3_returns_zeros(x, w, **o):
    return ck.conv(x, w, **o) * (not is_window(w.shape[2:], o, 3, 1, 1))


@bug("conv")
def fast_3x3_forgets_dilation(x, w, **o):
    y = ck.conv(x, w, **o)
    if is_window(w.shape[2:], {**o, "dilation": (1, 1)}, 3, 1, 1):
        return ck.conv(x, w, padding=1)[..., : y.shape[2], : y.shape[3]]
    return y


@bug("conv")
def pointwise_path_forgets_stride(x, w, **o):
    y = ck.conv(x, w, **o)
    if w.shape[2:] == (1, 1) and not np.any(o["padding"]):
        return ck.conv(x, w)[..., : y.shape[2], : y.shape[3]]
    return y


@bug("conv")
def pointwise_path_forgets_padding(x, w, **o):
    return ck.conv(x, w) if w.shape[2:] == (1, 1) and o["stride"] == (1, 1) else ck.conv(x, w, **o)


@bug("conv")
def stride_2_path_misses_the_last_pad_of_odd_rows(x, w, **o):
    if is_window(w.shape[2:], o, 3, 2, 1) and x.shape[-1] % 2:
        x = np.concatenate([x, x[..., -1:]], axis=-1)
    return ck.conv(x, w, **o)


@bug("conv")
def winograd_path_drops_the_odd_row(x, w, **o):
    y = ck.conv(x, w, **o)
    if is_window(w.shape[2:], o, 3, 1, 1) and x.shape[1] >= 16 and y.shape[2] % 2:
        y[:, :, -1] = 0
    return y


@bug("conv")
def stem_path_shifts_the_window(x, w, **o):
    if is_window(w.shape[2:], o, 7, 2, 3):
        o["padding"] = ((2, 4), (2, 4))
    return ck.conv(x, w, **o)


@bug("conv")
def row_path_pads_a_1x7_as_a_1x3(x, w, *, padding, **o):
    if w.shape[2:] == (1, 7) and padding == ((0, 0), (3, 3)):
        padding = ((0, 0), (1, 5))
    return ck.conv(x, w, padding=padding, **o)


@bug("correlate")
def column_path_runs_its_taps_upwards(x, kernel, **o):
    is_column = kernel.ndim == 2 and kernel.shape[1] == 1 and o["stride"] == o["dilation"] == (1, 1)
    return ck.correlate(x, kernel[::-1] if is_column else kernel, **o)


@bug("conv")
def video_path_repeats_the_first_frame(x, w, **o):
    y = ck.conv(x, w, **o)
    if w.shape[2:] == (1, 3, 3) and o["stride"] == (1, 1, 1):
        y[:, :, 1:] = y[:, :, :1]
    return y


@bug("conv")
def causal_path_centres_the_window(x, w, *, padding, **o):
    causal = w.shape[2:] == (3,) and padding == ((2, 0),)
    return ck.conv(x, w, padding=1 if causal else padding, **o)


@bug("conv", options=["groups"])
def depthwise_path_forgets_the_multiplier(x, w, *, groups, **o):
    y = ck.conv(x, w, groups=groups, **o)
    if groups == x.shape[1] > 1:
        y[:, groups:] = 0
    return y


@bug("conv", options=["groups"])
def depthwise_path_drops_channels_past_a_vector(x, w, *, groups, **o):
    y = ck.conv(x, w, groups=groups, **o)
    if groups == x.shape[1] > 8:
        y[:, groups // 8 * 8 :] = 0
    return y


@bug("max_pool")
def pool_2x2_reads_the_odd_column(x, kernel_size, **o):
    y = ck.max_pool(x, kernel_size, **o)
    if is_window(kernel_size, o, 2, 2, 0) and x.shape[-1] % 2:
        y[..., -1] = np.maximum(y[..., -1], x[..., : 2 * y.shape[-2] : 2, -1])
    return y


@bug("avg_pool")
def pool_3x3_counts_its_padding(x, kernel_size, **o):
    return ck.avg_pool(x, kernel_size, count_include_pad=is_window(kernel_size, o, 3, 2, 1), **o)


@bug("conv")
def patch_path_transposes_the_kernel(x, w, **o):
    patches = (
        x.ndim == 4 and w.shape[2] >= 4 and is_window(w.shape[2:], o, w.shape[2], w.shape[2], 0)
    )
    return ck.conv(x, w.swapaxes(2, 3) if patches else w, **o)


@bug("correlate")
def symmetric_path_counts_the_middle_twice(x, kernel, **o):
    n = kernel.shape[-1]
    if n >= 5 and n % 2 and np.array_equal(kernel, kernel[..., ::-1]):
        kernel = kernel * np.where(np.arange(n) == n // 2, 2, 1).astype(kernel.dtype)
    return ck.correlate(x, kernel, **o)


@bug("conv", fixed={"kernel_size": (3, 3), "padding": 1, "channels": 256, "filters": 256})
def only_the_border_of_a_wide_layer_is_right(x, w, **o):
    y = ck.conv(x, w, **o)
    y[:, :, 1:-1, 1:-1] = 0
    return y


# Tiles and tails.


@bug("conv")
def wrong_tail_after_a_tile_of_64(x, w, **o):
    y = ck.conv(x, w, **o)
    if y.shape[-1] > 64:
        y[..., y.shape[-1] // 64 * 64 :] = 0
    return y


@bug("conv")
def fast_3x3_repeats_a_column_past_256(x, w, **o):
    y = ck.conv(x, w, **o)
    if is_window(w.shape[2:], o, 3, 1, 1) and y.shape[-1] > 256:
        y[..., 256] = y[..., 0]
    return y


@bug("conv")
def second_band_of_rows_is_off_by_one(x, w, **o):
    y = ck.conv(x, w, **o)
    if y.ndim == 4:
        y[:, :, 64:] = y[:, :, 63:-1].copy()
    return y


@bug("conv")
def no_tail_means_no_last_tile(x, w, **o):
    y = ck.conv(x, w, **o)
    if y.shape[-1] % 32 == 0:
        y[..., -32:] = 0
    return y


@bug("conv")
def channel_tail_is_dropped(x, w, **o):
    whole = x.shape[1] // 16 * 16 or x.shape[1]
    return ck.conv(x[:, :whole], w[:, :whole], **o)


@bug("conv")
def second_panel_of_channels_overwrites_the_first(x, w, **o):
    first = (x.shape[1] - 1) // 64 * 64
    return ck.conv(x[:, first:], w[:, first:], **o)


@bug("conv")
def vector_path_swaps_two_lanes(x, w, **o):
    y = ck.conv(x, w, **o)
    if len(w) % 16 == 0:
        y[:, [14, 15]] = y[:, [15, 14]]
    return y


@bug("conv", options=["bias"])
def second_block_of_filters_takes_the_first_bias(x, w, *, bias, **o):
    return ck.conv(x, w, None if bias is None else bias[np.arange(len(w)) % 32], **o)


@bug("conv_grad_weight")
def batch_is_summed_in_fours(dy, x, kernel_size, **o):
    whole = len(x) // 4 * 4 or len(x)
    return ck.conv_grad_weight(dy[:whole], x[:whole], kernel_size, **o)


@bug("im2col")
def column_index_is_a_byte(x, kernel_size, **o):
    return ck.im2col(x[..., np.arange(x.shape[-1]) % 256], kernel_size, **o)


@bug("max_pool", options=["return_indices"])
def indices_are_16_bits(x, kernel_size, *, return_indices, **o):
    y, indices = ck.max_pool(x, kernel_size, return_indices=True, **o)
    return (y, indices.astype(np.int16)) if return_indices else y


@bug("correlate")
def taps_past_8_are_dropped(x, kernel, **o):
    return ck.correlate(x, kernel * (np.arange(kernel.shape[-1]) < 8), **o)


# Memory.


@bug("conv", options=["views"])
def input_is_taken_for_contiguous(x, w, **o):
    return ck.conv(as_if_contiguous(x), w, **o)


@bug("conv", options=["views"])
def weights_are_taken_for_contiguous(x, w, **o):
    return ck.conv(x, as_if_contiguous(w), **o)


@bug("avg_pool", options=["views"])
def strides_lose_their_sign(x, kernel_size, **o):
    return ck.avg_pool(x[tuple(slice(None, None, np.sign(s)) for s in x.strides)], kernel_size, **o)


@bug("max_pool", options=["views"])
def rows_are_taken_to_touch(x, kernel_size, **o):
    dense_rows = x.strides[-1] == x.itemsize and min(x.strides) > 0
    return ck.max_pool(as_if_contiguous(x) if dense_rows else x, kernel_size, **o)


@bug("conv", options=["views", "out"])
def out_is_cleared_as_one_block(x, w, *, out, **o):
    if out.base is not None:
        out.base[...] = 0
    return ck.conv(x, w, out=out, **o)


@bug("col2im", options=["out"])
def out_is_not_cleared(cols, input_shape, kernel_size, *, out, **o):
    return ck.col2im(cols, input_shape, kernel_size, out=out, accumulate=True, **o)


def remembers_weights_by_shape():
    """A new kernel, which packs the weights again only when the shapes differ from the last."""
    packed = {}

    def kernel(x, w, **o):
        if (x.shape, w.shape) not in packed:
            packed.clear()
            packed[x.shape, w.shape] = w
        return ck.conv(x, packed[x.shape, w.shape], **o)

    return kernel


@bug("PreparedConv")
def layer_adds_to_its_last_result(w, **o):
    results = []

    def layer(x):
        results.append(ck.conv(x, w, **o))
        return sum(results)

    return layer


# Numbers.


@bug("conv", dtypes=["uint8"])
def uint8_is_read_as_int8(x, w, **o):
    return ck.conv(x.view(np.int8), w, **o)


@bug("max_pool", dtypes=["int8"])
def int8_is_compared_as_uint8(x, kernel_size, **o):
    return ck.max_pool(x.view(np.uint8), kernel_size, **o).view(np.int8)


@bug("conv", dtypes=["int8"])
def sums_wrap_at_16_bits(x, w, **o):
    return ck.conv(x, w, **o).astype(np.int16)


@bug("avg_pool", dtypes=["uint8"])
def pooled_bytes_wrap_at_16_bits(x, kernel_size, **o):
    sums = ck.avg_pool(x, kernel_size, divisor=1, **o)
    return sums % 2**16 / ck.avg_pool(np.ones_like(x), kernel_size, divisor=1, **o)


@bug("correlate", dtypes=["int16"])
def sums_keep_the_type_of_x(x, kernel, **o):
    return ck.correlate(x, kernel, **o).astype(x.dtype)


@bug("conv", dtypes=["int8"])
def lowest_weight_cannot_be_negated(x, w, **o):
    return -ck.conv(x, -w, **o)


@bug("conv", dtypes=["uint8"])
def bytes_are_summed_in_float32(x, w, **o):
    return ck.conv(x, w, dtype="float32", algorithm="direct", **o)


@bug("conv", dtypes=["int16"], options=["extremes"])
def sums_wrap_at_32_bits(x, w, **o):
    return ck.conv(x, w, **o).astype(np.int32)


@bug("max_pool", dtypes=["int64"], options=["extremes"])
def int64_passes_through_float64(x, kernel_size, **o):
    return ck.max_pool(x.astype(np.float64), kernel_size, **o)


@bug("conv", dtypes=["float64"])
def float64_is_summed_in_float32(x, w, **o):
    return ck.conv(x.astype(np.float32), w.astype(np.float32), **o).astype(np.float64)


@bug("conv")
def products_have_ten_bits(x, w, **o):
    return ck.conv((x.view(np.uint32) & 0xFFFFE000).view(np.float32), w, **o)


@bug("conv", dtypes=["float16"])
def float16_is_summed_in_float16(x, w, **o):
    return sum(ck.conv(x[:, [c]], w[:, [c]], **o) for c in range(x.shape[1]))


@bug("conv_grad_input", dtypes=["complex64"])
def gradient_is_not_conjugated(dy, w, input_shape, **o):
    return ck.conv_grad_input(dy, w.conj(), input_shape, **o)


@bug("max_pool", fixed={"kernel_size": (7, 7), "padding": 0})
def maximum_starts_at_zero(x, kernel_size, **o):
    return np.maximum(ck.max_pool(x, kernel_size, **o), 0)


@bug("min_pool", options=["extremes"])
def minimum_starts_at_a_large_number(x, kernel_size, **o):
    return np.minimum(ck.min_pool(x, kernel_size, **o), 1e30)


@bug("var_pool", dtypes=["float64"])
def variance_is_a_difference_of_means(x, kernel_size, **o):
    return ck.avg_pool(x * x, kernel_size, **o) - ck.avg_pool(x, kernel_size, **o) ** 2


@bug("correlate", dtypes=["uint8"], options=["saturate"])
def saturation_truncates(x, kernel, *, saturate, **o):
    y = ck.correlate(x, kernel, **o)
    return np.clip(y, 0, 255).astype(np.uint8) if saturate else y


@bug("avg_pool", dtypes=["uint8"], fixed={"saturate": True})
def ties_round_up(x, kernel_size, *, saturate, **o):
    return np.floor(ck.avg_pool(x, kernel_size, **o) + 0.5)


@bug("correlate_separable", dtypes=["uint8"], fixed={"saturate": True})
def each_pass_is_rounded(x, kernels, *, stride, padding, dilation, saturate):
    for axis, (kernel, s, pads, d) in enumerate(zip(kernels, stride, padding, dilation)):
        x = ck.correlate(x, kernel, axes=axis, stride=s, padding=[pads], dilation=d, saturate=True)
    return x


# NaN and infinity.


@bug("max_pool", options=["nan"])
def maximum_drops_nan(x, kernel_size, **o):
    return ck.max_pool(x, kernel_size, skip_nan=True, **o)


@bug("max_pool", options=["nan"])
def maximum_starts_at_the_lowest_finite_number(x, kernel_size, **o):
    return np.maximum(ck.max_pool(x, kernel_size, **o), np.finfo(x.dtype).min)


@bug("conv", options=["nan"])
def dilation_is_done_with_zero_weights(x, w, *, dilation, **o):
    spans = [d * (k - 1) + 1 for k, d in zip(w.shape[2:], dilation)]
    stuffed = np.zeros((*w.shape[:2], *spans), w.dtype)
    stuffed[(..., *(slice(None, None, d) for d in dilation))] = w
    return ck.conv(x, stuffed, **o)


@bug("avg_pool", options=["nan"], ranks=[1], fixed={"padding": 0, "dilation": 1})
def running_sum_carries_nan(x, kernel_size, *, stride, **o):
    (k,), sums = kernel_size, np.pad(x.astype(float), ((0, 0), (0, 0), (1, 0)))
    with np.errstate(invalid="ignore"):
        sums = sums.cumsum(axis=-1)
        return (sums[..., k:] - sums[..., :-k])[..., :: stride[0]] / k


@bug("conv", options=["nan", "out"])
def out_is_multiplied_by_zero(x, w, *, out, **o):
    out[...] = 0 * out + ck.conv(x, w, **o)
    return out


@bug("median_pool", options=["nan"])
def nan_is_sorted_last(x, kernel_size, **o):
    return ck.median_pool(np.where(np.isnan(x), np.inf, x), kernel_size, **o)


@bug("conv", options=["nan", "activation"])
def relu_drops_nan(x, w, *, activation, **o):
    y = ck.conv(x, w, activation=activation, **o)
    return np.fmax(y, 0) if activation == "relu" else y


# Rules.


@bug("conv", options=["activation", "add"])
def add_comes_after_the_activation(x, w, *, add, **o):
    return ck.conv(x, w, **o) + (0 if add is None else add)


@bug("conv", options=["add", "out"])
def add_is_read_after_out_is_written(x, w, *, add, out, **o):
    ck.conv(x, w, out=out, **o)
    out += 0 if add is None else add
    return out


@bug("conv_transpose", fixed={"activation": "gelu"})
def gelu_is_the_tanh_form(x, w, *, activation, **o):
    y = ck.conv_transpose(x, w, **o)
    return y / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))


@bug("conv_transpose", options=["output_padding"])
def output_padding_is_zeros(x, w, *, output_padding, **o):
    ends = [(0, extra) for extra in (0, 0, *output_padding)]
    return np.pad(ck.conv_transpose(x, w, **o), ends)


@bug("conv_grad_input", options=["padding_mode"])
def mirrored_cells_get_no_gradient(dy, w, input_shape, *, padding_mode, **o):
    return ck.conv_grad_input(dy, w, input_shape, **o)


@bug("local_conv")
def every_window_takes_the_first_weights(x, w, **o):
    return ck.conv(x, w[(slice(None), *[0] * (x.ndim - 2))], **o)


@bug("convolve")
def only_the_last_axis_is_flipped(x, kernel, **o):
    return ck.correlate(x, kernel[..., ::-1], **o)


@bug("pad", options=["mode"])
def wrap_is_done_only_once(x, pad_width, *, mode):
    beyond = any(max(pair) > n for pair, n in zip(pad_width, x.shape))
    return np.pad(x, pad_width, "edge" if mode == "wrap" and beyond else mode)


@bug("correlate", options=["padding_mode"])
def reflection_is_done_only_once(x, kernel, *, padding_mode, **o):
    beyond = padding_mode == "reflect" and max(o["padding"][-1]) >= x.shape[-1]
    return ck.correlate(x, kernel, padding_mode="edge" if beyond else padding_mode, **o)


@bug("median_pool")
def median_is_the_lower_middle(x, kernel_size, **o):
    return -ck.median_pool(-x, kernel_size, **o)


@bug("quantile_pool")
def rank_is_computed_a_little_low(x, kernel_size, q, **o):
    return ck.quantile_pool(x, kernel_size, q * 0.999, **o)


@bug("lp_pool", options=["p"])
def odd_powers_keep_their_sign(x, kernel_size, *, p, **o):
    if p == 1:
        return ck.avg_pool(x, kernel_size, divisor=1, **o)
    return ck.lp_pool(x, kernel_size, p=p, **o)


@bug("max_pool_grad")
def last_of_equal_cells_wins(dy, x, kernel_size, **o):
    return ck.max_pool_grad(dy, x + np.arange(x.size).reshape(x.shape) * 1e-14, kernel_size, **o)


@bug("avg_pool_grad", options=["ceil_mode", "count_include_pad"])
def overhang_is_counted(dy, input_shape, kernel_size, *, count_include_pad, **o):
    divisor = math.prod(kernel_size) if count_include_pad else None
    return ck.avg_pool_grad(dy, input_shape, kernel_size, divisor=divisor, **o)


@bug("adaptive_avg_pool")
def bins_have_one_size(x, output_size):
    sizes = zip(x.shape[2:], output_size)
    even = [slice(n // m * m or n) for n, m in sizes]
    return ck.adaptive_avg_pool(x[(..., *even)], output_size)


@bug("max_unpool")
def shared_cells_are_summed(y, indices, input_shape):
    planes = np.zeros((math.prod(y.shape[:2]), math.prod(input_shape[2:])), y.dtype)
    for plane, cells, values in zip(planes, *(a.reshape(len(planes), -1) for a in (indices, y))):
        np.add.at(plane, cells, values)
    return planes.reshape(input_shape)
