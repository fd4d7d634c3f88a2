"""Rules about operands, result types and `out` that every array function follows."""

import inspect
import itertools
import pickle

import numpy as np
import pytest
from api_calls import NAMES, PREPARED, assert_close, both_libraries, call_of, taking
from strategies import FORMS, NUMERIC_DTYPES, assert_same, in_form

import convkit as ck

every_function = pytest.mark.parametrize("name", NAMES)
MOVES = ("pad", "im2col", "vol2col")
EXTREMES = ("max_pool", "min_pool", "adaptive_max_pool", "median_pool", "quantile_pool")
REAL = ("lp_pool", "var_pool")
MEANS = ("avg_pool", "adaptive_avg_pool", "avg_pool_grad", *REAL)


def test_every_array_function_has_a_twin_with_its_signature():
    others = {"backend_of", "clear_caches", "config", "get_include", "show_config"}
    functions = {name for name in ck.__all__ if inspect.isfunction(getattr(ck, name))} - others
    assert functions | set(PREPARED) == set(NAMES) <= set(ck.reference.__all__)
    pairs = [(getattr(ck, name), getattr(ck.reference, name)) for name in NAMES]
    for ours, twin in [*pairs, (ck.PreparedConv.__call__, ck.reference.PreparedConv.__call__)]:
        assert inspect.signature(ours) == inspect.signature(twin), ours


@every_function
def test_result_types(name):
    for dtype in map(np.dtype, NUMERIC_DTYPES):
        call = call_of(name, dtype)
        if dtype.kind == "c" and name in (*EXTREMES, "max_pool_grad"):
            for lib in (ck, ck.reference):
                with pytest.raises(TypeError, match="no order"):
                    call(lib)
            continue
        one = np.ones(1, dtype)
        if name in (*MOVES, *EXTREMES, "max_unpool"):
            want = dtype
        elif name in MEANS:
            want = (abs(one) if name in REAL else one).mean().dtype
        else:
            want = one.sum().dtype
        result = call()
        assert result.dtype == want
        assert_close(result, call(ck.reference))


@every_function
def test_operands_may_lie_in_memory_in_any_way_and_are_never_changed(name, tmp_path):
    call = call_of(name, "f4")
    want = call(ck.reference)

    def mapped(key, array):
        np.save(tmp_path / key, array)
        return np.load(tmp_path / f"{key}.npy", mmap_mode="r")

    variants = [{k: in_form(a, form) for k, a in call.arrays.items()} for form in FORMS]
    for arrays in [*variants, {k: mapped(k, a) for k, a in call.arrays.items()}]:
        for lib in (ck, ck.reference):
            result = call(lib, **arrays)
            assert type(result) is np.ndarray
            assert result.flags.writeable
            assert_close(result.astype(result.dtype.newbyteorder("=")), want)
            for key, array in arrays.items():
                assert not np.shares_memory(result, array)
                np.testing.assert_array_equal(array, call.arrays[key])


@every_function
def test_two_batch_axes_may_lie_in_any_order(name):
    call = call_of(name, batch=6)
    split = {
        key: in_form(value.reshape(2, 3, *value.shape[1:]), "fortran")
        for key, value in call.arrays.items()
        if key not in ("w", "bias", "kernel")
    }
    shape = call.arguments.get("input_shape")
    split |= {"input_shape": (2, 3, *shape[1:])} if shape else {}
    split |= {"pad": {"axes": (3, 4)}, "max_unpool": {"spatial_ndim": 2}}.get(name, {})
    want = call(ck.reference)
    assert_close(call(**split).reshape(want.shape), want)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8"])
@pytest.mark.parametrize("name", taking("padding_mode"))
def test_overflow_and_infinities_raise_no_warning(name, dtype):
    dtype = "f8" if dtype == "c8" and name in EXTREMES else dtype  # Complex cells have no order.
    call = call_of(name, dtype)
    data = call.arrays[call.data]
    # These pads leave every shape as it is.
    window = {
        "padding": [(1, -1)] * (3 if name in ("vol2col", "col2vol") else 2),
        "padding_mode": "edge",
    }
    signs = np.where(data.real > 0, 1, -1)
    for extreme in (np.inf, np.finfo(dtype).max):
        with np.errstate(all="raise"):
            result = call(**{call.data: (signs * extreme).astype(dtype)}, **window)
        assert extreme < np.inf or not np.isfinite(result).all()


@every_function
def test_broadcast_arrays_and_lists_serve(name):
    call = call_of(name)
    stretched = {k: np.broadcast_to(a[..., :1], a.shape) for k, a in call.arrays.items()}
    assert_close(call(**stretched), call(ck.reference, **stretched))
    assert_same(call(**{k: a.tolist() for k, a in call.arrays.items()}), call())


@both_libraries
@every_function
def test_an_empty_batch_gives_an_empty_result(lib, name):
    full = call_of(name)(lib)
    want = np.zeros_like(full) if name == "conv_grad_weight" else full[:0]
    assert_same(call_of(name, batch=0)(lib), want)


@both_libraries
@every_function
def test_arrays_that_would_be_misread_are_refused(lib, name):
    call = call_of(name)
    for key, array in call.arrays.items():
        bad = [array.astype(object), np.ma.masked_array(array), [np.ma.masked_array(array)]]
        if name not in MOVES:
            bad += [array.astype("U3"), array.astype("m8[s]")]
        for operand in bad if key == "bias" else [*bad, None]:
            with pytest.raises(TypeError, match=rf"\b{key}\b"):
                call(lib, **{key: operand})
        with pytest.raises(ValueError, match=rf"\b{key}\b"):
            call(lib, **{key: [[1, 2], [3]]})


def test_a_field_called_mask_does_not_make_a_masked_array():
    x = np.rec.fromarrays([[1, 2], [True, False]], names="value,mask")
    out = np.recarray(3, x.dtype)
    assert ck.pad(x, (0, 1), "wrap", out=out).tolist() == [(1, True), (2, False), (1, True)]


@both_libraries
@pytest.mark.parametrize("name", taking("out"))
class TestOut:
    def test_it_may_have_any_strides(self, lib, name):
        call = call_of(name)
        want = call(lib)
        for form in ("plain", "fortran", "reversed", "strided", "unaligned"):
            out = in_form(np.full_like(want, np.nan), form)
            assert call(lib, out=out) is out
            assert_same(out, want)

    def test_it_may_overlap_any_input(self, lib, name):
        call = call_of(name)
        want = call(lib)
        for key, array in call.arrays.items():
            memory = np.zeros(array.size + want.size)
            operand = memory[1 : array.size + 1].reshape(array.shape)
            operand[...] = array
            out = memory[: want.size].reshape(want.shape)
            assert_same(call(lib, **{key: operand}, out=out), want)

    def test_a_wrong_one_is_refused_untouched(self, lib, name):
        call = call_of(name)
        sevens = np.full_like(call(lib), 7)
        for out, error in [
            (sevens[1:], ValueError),
            (sevens[None], ValueError),
            (sevens.ravel(), ValueError),
            (in_form(sevens, "read-only"), ValueError),
            (np.lib.stride_tricks.as_strided(sevens, strides=[0] * sevens.ndim), ValueError),
            (np.lib.stride_tricks.as_strided(sevens, strides=[8] * sevens.ndim), ValueError),
            (sevens.astype("f4"), TypeError),
            (np.ma.masked_array(sevens), TypeError),
            (sevens.tolist(), TypeError),
        ]:
            with pytest.raises(error, match="out"):
                call(lib, out=out)
            assert (np.asarray(out) == 7).all()


@both_libraries
def test_out_is_refused_exactly_when_two_cells_share_memory(lib):
    x = np.arange(12, dtype="u2").reshape(2, 3, 2)
    for strides in itertools.product((1, 2, 4, 6, 10, 24), repeat=3):
        out = np.lib.stride_tricks.as_strided(np.zeros(64, "u2"), x.shape, strides)
        starts = [np.dot(index, strides) for index in np.ndindex(x.shape)]
        if np.diff(sorted(starts)).min() >= x.itemsize:
            assert_same(lib.pad(x, 0, out=out), x)
        else:
            with pytest.raises(ValueError, match="share memory"):
                lib.pad(x, 0, out=out)


@both_libraries
class TestTypeRules:
    @pytest.mark.parametrize(
        ("x", "kernel", "want"),
        [
            ("f2", "f4", "f4"),
            ("u1", "f2", "f2"),
            ("i2", "f4", "f4"),
            ("i4", "f4", "f8"),
            ("f8", "c8", "c16"),
            ("u1", "i1", "i8"),
            ("u4", "bool", "u8"),
            ("f2", [0.5], "f2"),
            ("f4", [2], "f4"),
            ("f4", [1j], "c8"),
            ("u1", [0.5], "f8"),
            ("u1", [300], "u8"),
            ("u1", [-1], "i8"),
        ],
    )
    def test_arrays_promote_and_lists_are_weak(self, lib, x, kernel, want):
        kernel = np.ones(1, kernel) if isinstance(kernel, str) else kernel
        assert_same(lib.correlate(np.ones(2, x), kernel), np.full(2, kernel[0], want))

    def test_uint64_with_a_signed_type_is_refused(self, lib):
        with pytest.raises(TypeError, match="uint64"):
            lib.correlate(np.ones(2, "u8"), np.ones(1, "i1"))

    def test_integer_sums_are_exact_and_wrap(self, lib):
        assert lib.correlate([2**62, 2**53, 1], [1, 1]).tolist() == [2**62 + 2**53, 2**53 + 1]
        assert lib.correlate([2**62, 2**62], [1, 1]).tolist() == [-(2**63)]
        assert_same(lib.correlate(np.uint8([200, 100]), [1, 1], dtype="u1"), np.uint8([44]))

    def test_float16_accumulates_in_float32(self, lib):
        x = np.ones(4096, "f2")
        assert_same(lib.correlate(x, x), np.float16([4096]))
        assert_same(lib.avg_pool(x * 60000, 4096), np.float16([60000]))

    @pytest.mark.parametrize("name", taking("dtype"))
    def test_dtype_sets_the_result_but_never_lowers_its_kind(self, lib, name):
        call = call_of(name, "u2")
        assert_close(call(lib, dtype=np.float32), call(lib).astype("f4"))
        lowered = ("c8", "i8") if name in REAL else ("c8", "f8")
        for given, asked in [("f4", "i8"), lowered, ("i1", "bool"), ("f4", "nonsense")]:
            with pytest.raises(TypeError, match="dtype"):
                call_of(name, given)(lib, dtype=asked)


@both_libraries
def test_prepared_weights_are_a_copy(lib):
    x, w, bias = call_of("conv").arrays.values()
    want, prepared = lib.conv(x, w, bias, stride=2), lib.PreparedConv(w, bias, stride=2)
    w[...], bias[...] = 0, 0
    assert_same(prepared(x), want)
    assert_same(prepared(x[0]), want[0])
    assert_same(pickle.loads(pickle.dumps(prepared))(x), want)
