"""What a caller sees of the route: `out`, weights, streams, devices and errors."""

import cupy
import numpy as np
import pytest
from device_cases import assert_close, recorded_launches, upload
from strategies import assert_same, in_form, small_integers

import convkit as ck

X = small_integers(np.random.default_rng(1), (2, 2, 40), "f4")
W = small_integers(np.random.default_rng(2), (9, 2, 3), "f4")
Y = ck.reference.conv(X, W)


def test_the_backend_is_named():
    assert ck.backend_of(upload(X)) == "cuda"


@pytest.mark.parametrize("form", ["plain", "fortran", "reversed", "strided"])
def test_out_may_have_any_strides(form):
    out = upload(in_form(np.zeros_like(Y), form))
    assert ck.conv(upload(X), upload(W), out=out) is out
    assert_same(out.get(), Y)


@pytest.mark.parametrize("name", ["max_pool", "min_pool", "avg_pool", "lp_pool"])
def test_a_plain_pool_writes_out_from_its_kernel(name):
    want = getattr(ck.reference, name)(X, (2,))
    out = upload(np.zeros_like(want))
    with recorded_launches() as names:
        assert getattr(ck, name)(upload(X), (2,), out=out) is out
    assert names == [name.replace("min", "max")]
    assert_close(out.get(), want)


def test_out_may_overlap_the_input():
    x = upload(X)
    ck.pad(x, (3, -3), axes=-1, out=x)
    assert_same(x.get(), ck.reference.pad(X, (3, -3), axes=-1))


@pytest.mark.parametrize("form", ["plain", "strided"])
def test_col2im_accumulates(form):
    cols, out = ck.reference.im2col(X, (3,)), upload(in_form(X, form))
    ck.col2im(upload(cols), X.shape, (3,), accumulate=True, out=out)
    assert_same(out.get(), X + ck.reference.col2im(cols, X.shape, (3,)))


def test_weights_may_be_on_the_host():
    for w in (W, in_form(W, "swapped"), in_form(W, "reversed"), W.tolist()):
        assert_same(ck.conv(upload(X), w).get(), Y)


@pytest.mark.parametrize("place", [np.array, upload])
def test_prepared_weights_are_a_copy_that_any_stream_may_use(place):
    w = place(W)
    layer, x = ck.PreparedConv(w), upload(X)
    w.fill(0)
    assert_same(layer(x).get(), Y)
    with cupy.cuda.Stream(non_blocking=True):
        assert_same(layer(x).get(), Y)


def test_bad_input_gets_the_errors_of_the_cpu():
    calls = [
        lambda a: ck.conv(a(X), a(W), stride=0),
        lambda a: ck.conv(a(X), a(W[:, :1])),
        lambda a: ck.im2col(a(X), (3,), out=a(X)),
        lambda a: ck.pad(a(X), 0, out=a(X.astype("f8"))),
        lambda a: ck.max_pool(a(X.astype("c8")), (2,)),
        lambda a: ck.max_unpool(a(X), a(np.full(X.shape, 50)), (2, 2, 50), spatial_ndim=1),
        lambda a: ck.max_unpool(a(X), a(np.full(X.shape, -2)), (2, 2, 50), spatial_ndim=1),
        lambda a: ck.col2im(a(X[0]), (41,), (2,), reduce="mean", weights=a(np.array([1, -1]))),
    ]
    for call in calls:
        with pytest.raises((ValueError, TypeError)) as expected:
            call(np.array)
        with recorded_launches() as names, pytest.raises(expected.type) as raised:
            call(upload)
        assert str(raised.value) == str(expected.value)
        assert names == []


def unaligned_and_reversed(array):
    return upload(np.flip(in_form(np.flip(array), "unaligned")))


def test_cupy_is_never_asked_to_copy_unaligned_cells():
    assert_same(ck.PreparedConv(unaligned_and_reversed(W))(upload(X)).get(), Y)
    cols, weights = ck.reference.im2col(X, (2,), flatten=True), np.array([1, 3], "f4")
    cols, weights = map(unaligned_and_reversed, (cols, weights))
    assert_same(ck.col2im(cols, X.shape, (2,), reduce="mean", weights=weights).get(), X)


def test_what_a_gpu_cannot_address_is_refused():
    with pytest.raises(ValueError, match="not aligned"):
        ck.conv(upload(X), W, out=upload(in_form(Y, "unaligned")))
    with pytest.raises(TypeError, match="byte order"):
        ck.conv(upload(in_form(X, "swapped")), W)


def test_data_does_not_cross_between_host_and_device():
    with pytest.raises(TypeError, match="out must be a CuPy array"):
        ck.conv(upload(X), upload(W), out=np.empty_like(Y))
    with pytest.raises(TypeError):
        ck.conv(X, upload(W))
    with pytest.raises(TypeError):
        ck.conv_grad_weight(upload(Y), X, (3,))


@pytest.mark.parametrize("width", [2**15, 2**19])
def test_an_impossible_result_is_a_memory_error(width):
    with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes"):
        ck.pad(upload(X), width)


def cells_of(array):
    """The values of a device array of any type, which CuPy itself copies only when dense."""
    as_bytes = cupy.ndarray((*array.shape, array.itemsize), "u1", array.data, (*array.strides, 1))
    return as_bytes.get().view(array.dtype)[..., 0]


@pytest.mark.parametrize("form", ["plain", "strided"])
@pytest.mark.parametrize("dtype", ["S4", "U1", "M8[s]", "m8[s]", "g", "i2,i2"])
def test_cells_of_any_fixed_size_are_moved(dtype, form):
    x = in_form(abs(X[0]).astype("i8").astype(dtype), form)
    for move in (lambda x, **o: ck.pad(x, 1, "edge", **o), lambda x, **o: ck.im2col(x, (3,), **o)):
        want = move(x)
        out = upload(in_form(np.zeros_like(want), form))
        np.testing.assert_array_equal(move(upload(x)).get(), want, strict=True)
        np.testing.assert_array_equal(cells_of(move(upload(x), out=out)), want, strict=True)


def test_one_layout_after_another_is_never_taken_for_the_last():
    for form in "plain", "unaligned", "strided", "plain", "unaligned", "reversed":
        assert_same(ck.conv(upload(in_form(X, form)), upload(in_form(W, form))).get(), Y)


def test_ndimage_never_asks_cupy_to_compute_with_unaligned_cells():
    y = ck.ndimage.minimum_filter(unaligned_and_reversed(X), 1, output="f8")
    assert_same(y.get(), X.astype("f8"))
