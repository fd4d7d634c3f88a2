"""Every function on random geometries, against the reference."""

import contextlib

import numpy as np
import pytest
from device_cases import PROFILES, agree, pick, random_case, rounds, values
from strategies import MODES, ORDERS

import convkit as ck

pytestmark = pytest.mark.parametrize("profile", PROFILES, ids=str)


def ordered(dtype):
    return {"c8": "u1", "c16": "i8"}.get(dtype, dtype)


def test_pad(profile):
    for rng in rounds(profile, 30):
        shape = rng.integers(3, 9 if profile.rank > 1 else 300, profile.rank).tolist()
        widths = rng.integers(-1, 12 if profile.rank < 3 else 4, (profile.rank, 2)).tolist()
        fills = rng.integers(1, 99, (profile.rank, 2)).tolist()
        x = values(rng, shape, profile.dtype)
        agree("pad", x, widths, pick(rng, "constant", *MODES), constant_values=fills, exact=True)


def test_im2col(profile):
    for rng in rounds(profile, 24):
        case = random_case(rng, profile.rank, ceil_mode=pick(rng, False, True))
        options = {"order": pick(rng, *ORDERS), "padding_mode": pick(rng, *MODES), "fill_value": 7}
        x = values(rng, case.shape, profile.dtype)
        agree("im2col", x, case.kernel, **case.window, **options, exact=True)


def test_col2im(profile):
    for rng in rounds(profile, 18):
        case = random_case(
            rng, profile.rank, ceil_mode=pick(rng, False, True), order=pick(rng, *ORDERS)
        )
        shape = ck.reference.im2col(np.zeros(case.shape), case.kernel, **case.window).shape
        call = ("col2im", values(rng, shape, profile.dtype), case.shape, case.kernel)
        agree(*call, **case.window, padding_mode=profile.mode, exact=True)
        weights = pick(rng, None, rng.integers(0, 4, case.kernel).astype("f2"))
        dtype = "f8" if profile.dtype == "i2" else None
        agree(*call, **case.window, reduce="mean", weights=weights, fill_value=9, dtype=dtype)


def test_max_pool_and_its_adjoints(profile):
    for rng in rounds(profile, 15):
        case = random_case(rng, profile.rank, ceil_mode=pick(rng, False, True))
        x = values(rng, case.shape, ordered(profile.dtype))
        y, indices = agree(
            "max_pool", x, case.kernel, **case.window, return_indices=True, exact=True
        )
        dy = values(rng, y.shape, profile.dtype)
        agree("max_pool_grad", dy, x, case.kernel, **case.window, exact=True)
        options = {"spatial_ndim": profile.rank, "layout": case.window["layout"]}
        agree("max_unpool", dy, indices, case.shape, **options, exact=True)


def test_min_pool(profile):
    for rng in rounds(profile, 15):
        case = random_case(rng, profile.rank, ceil_mode=pick(rng, False, True))
        x = values(rng, case.shape, ordered(profile.dtype))
        agree("min_pool", x, case.kernel, **case.window, return_indices=True, exact=True)


def test_sum_pools(profile):
    for rng in rounds(profile, 15):
        case = random_case(rng, profile.rank, ceil_mode=pick(rng, False, True))
        x = values(rng, case.shape, profile.dtype)
        counting = pick(rng, {}, {"count_include_pad": True}, {"divisor": 2.5})
        y = agree("avg_pool", x, case.kernel, **case.window, **counting)
        dy = np.abs(values(rng, y.shape, profile.dtype)).astype(profile.dtype)
        agree("avg_pool_grad", dy, case.shape, case.kernel, **case.window, **counting)
        agree("lp_pool", x, case.kernel, **case.window, p=pick(rng, 1, 2, 3.5))


def test_adaptive_pools(profile):
    for rng in rounds(profile, 9):
        case = random_case(rng, profile.rank)
        bins = tuple(int(rng.integers(n // 3 + 1, n + 3)) for n in case.spatial)
        layout = case.window["layout"]
        agree("adaptive_avg_pool", values(rng, case.shape, profile.dtype), bins, layout=layout)
        x = values(rng, case.shape, ordered(profile.dtype))
        agree("adaptive_max_pool", x, bins, layout=layout, return_indices=True, exact=True)


def convolutions(rng, profile, case, filters, groups):
    """A convolution, its two gradients and its transpose."""
    dtype, window = profile.dtype, dict(case.window, groups=groups, exact=True)
    modal = dict(window, padding_mode=profile.mode, flip=pick(rng, False, True))
    x = values(rng, case.shape, dtype)
    w = values(rng, (filters, case.channels // groups, *case.kernel), dtype)
    bias = pick(rng, None, values(rng, (filters,), dtype))
    y = agree("conv", x, w, bias, **modal, fill_value=pick(rng, 0, 2))
    dy = values(rng, y.shape, dtype)
    fill = 2 - 1j if x.dtype.kind == "c" else 2
    agree("conv_grad_input", dy, w, case.shape, **modal, fill_value=fill)
    agree("conv_grad_weight", dy, x, case.kernel, **modal)
    agree("conv_grad_weight", dy, x, case.kernel, **modal, fill_value=fill)
    bias = values(rng, (case.channels,), dtype)
    agree("conv_transpose", dy, w, bias, **window, output_shape=case.spatial)


def test_dense_convolutions(profile):
    for rng in rounds(profile, 6):
        groups = pick(rng, 1, 1, 2)
        case = random_case(rng, profile.rank, channels=groups * pick(rng, 9, 11))
        convolutions(rng, profile, case, groups * pick(rng, 9, 16), groups)


def test_depthwise_convolutions(profile):
    rows = {"f4": (3, 2, 1), "c16": (2, 1, 2)}.get(profile.dtype, (2, 1, 1))
    for rng in rounds(profile, 9):
        case = random_case(rng, profile.rank, rows=rows)
        convolutions(rng, profile, case, case.channels, case.channels)


def test_local_conv(profile):
    for rng in rounds(profile, 6):
        case = random_case(rng, profile.rank, channels=pick(rng, 1, 8))
        window = {key: value for key, value in case.window.items() if key != "layout"}
        outputs = (2, *ck.Geometry(case.spatial, case.kernel, **window).output_shape)
        x = values(rng, case.shape, profile.dtype)
        w = values(rng, (*outputs, case.channels, *case.kernel), profile.dtype)
        bias = pick(rng, None, values(rng, (2,), profile.dtype), values(rng, outputs, "i1"))
        agree("local_conv", x, w, bias, **case.window, exact=True)


def random_mapped_geometry(rng, rank):
    def each(low, high):
        return tuple(rng.integers(low, high + 1, rank).tolist())

    groups = pick(rng, 1, 1, 2)
    while True:
        with contextlib.suppress(ValueError):  # the kernel may not fit
            return ck.ConvolveGeometry(
                each(2, 8 if rank < 3 else 4),
                each(1, 3),
                map_count=(groups * pick(rng, 1, 2), *each(1, 2)[1:]),
                stride=each(1, 2),
                sharing=tuple(map(bool, each(0, 1))),
                dilation=each(1, 2),
                ceil_out_dim=pick(rng, False, True),
                groups=groups,
                **pick(rng, {"auto_pad": True}, {"lower_pad": each(0, 2), "upper_pad": each(0, 2)}),
            )


def test_mapped(profile):
    for rng in rounds(profile, 6):
        g, batch = random_mapped_geometry(rng, min(profile.rank, 3)), pick(rng, (), (2,))
        x, dy = (values(rng, batch + s, profile.dtype) for s in (g.input_shape, g.output_shape))
        w = values(rng, (g.kernel_count, *g.kernel_shape), profile.dtype)
        agree("mapped.conv", x, w, g, exact=True)
        agree("mapped.conv_grad_input", dy, w, g, exact=True)
        agree("mapped.conv_grad_weight", dy, x, g, exact=True)
        include = pick(rng, False, True)
        agree("mapped.avg_pool", x, g, include)
        agree("mapped.avg_pool_grad", np.abs(dy).astype(dy.dtype), g, include)
        x = values(rng, x.shape, ordered(profile.dtype))
        agree("mapped.max_pool", x, g, exact=True)
        agree("mapped.max_pool_grad", dy, x, g, exact=True)
