"""`convkit.mapped` on the CPU backend, against its twins."""

import contextlib
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import planning
from mapped_cases import OPERANDS, geometries, operand_shapes
from pool_cases import TOLERANCE, assert_close, tied
from strategies import (
    assert_same,
    forms,
    in_form,
    normal,
    numeric_dtypes,
    real_dtypes,
    seeds,
    small_integers,
)

import convkit as ck
from convkit import ConvolveGeometry
from convkit._backends.cpu.mapped import plan as mapped_plan
from convkit.geometry import _maps

pytestmark = pytest.mark.usefixtures("threaded")
every_function = pytest.mark.parametrize("name", OPERANDS)
both_versions = pytest.mark.parametrize("module", [ck.mapped, ck.reference.mapped])
batches = st.sampled_from([(), (1,), (3,), (2, 2), (19,)])

# Each has more of something than one panel holds, or takes a path of its own.
LARGE = {
    "windows": ((2,), ConvolveGeometry((2, 9, 230), (2, 2, 3), map_count=5, auto_pad=True)),
    "strided": ((1,), ConvolveGeometry((21, 450), (3, 3), stride=2, ceil_out_dim=True)),
    "taps": ((3,), ConvolveGeometry((45, 4, 8), (45, 3, 3), map_count=6, upper_pad=(0, 1, 1))),
    "maps": ((2,), ConvolveGeometry((3, 20), (3, 2), map_count=400)),
    "batch": ((1700,), ConvolveGeometry((7,), (3,), map_count=2, sharing=False)),
    "one lane": ((), ConvolveGeometry((70, 6), (70, 3), map_count=7, sharing=False)),
    "groups": ((2,), ConvolveGeometry((12, 40), (2, 3), map_count=9, groups=5, auto_pad=True)),
}


def fresh(g):
    """An equal geometry with no maps or plans yet."""
    return pickle.loads(pickle.dumps(g))


@contextlib.contextmanager
def finest_tasks():
    """Cut even a small call into as many tasks as its shapes allow."""
    with (
        planning(task_cycles=2),
        mock.patch.multiple(mapped_plan, _VECTOR=1, _LEAST_ROWS=1, PANEL=4),
    ):
        yield


def check(name, operands, g, *options):
    """Compare with the twin. Sums of small integers are exact; averages are rounded."""
    got = getattr(ck.mapped, name)(*operands, g, *options)
    want = getattr(ck.reference.mapped, name)(*operands, g, *options)
    if name.startswith("avg"):
        assert_close(got, want, scale=max(4, np.abs(want).max(initial=0)))
    else:
        assert_same(got, want)


def check_all(g, batch, seed, dtypes, place):
    rng = np.random.default_rng(seed)
    for name in OPERANDS:
        shapes = operand_shapes(name, g, batch)
        operands = [place(small_integers(rng, shape, t)) for shape, t in zip(shapes, dtypes)]
        check(name, operands, g, *[seed % 2] * name.startswith("avg"))


@settings(max_examples=40)
@given(geometries(), batches, seeds, st.sampled_from(["f4", "f8", "i8"]), st.sampled_from(SIDES))
def test_random_geometries(instruction_set, g, batch, seed, dtype, side):
    with finest_tasks():
        check_all(g, batch, seed, (dtype, dtype), lambda array: guarded(array, side))


@pytest.mark.parametrize("case", LARGE)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_large_geometries(instruction_set, case, dtype):
    batch, g = LARGE[case]
    check_all(g, batch, len(case), (dtype, dtype), guarded)


@settings(max_examples=15)
@given(geometries(), batches, seeds)
def test_int64_maps(instruction_set, g, batch, seed):
    with mock.patch.object(_maps, "_INT32_MAX", 0):
        assert g.maps.runs.dtype == np.int64
    check_all(g, batch, seed, ("f4", "f4"), guarded)


@settings(max_examples=150)
@given(st.sampled_from(list(OPERANDS)), geometries(3, 2000), seeds, forms, st.data())
def test_every_dtype_and_memory_layout(name, g, seed, form, data):
    rng, operands = np.random.default_rng(seed), []
    for role, shape in zip(OPERANDS[name], operand_shapes(name, g, (2,))):
        compared = role == "x" and name.startswith("max")
        dtype = data.draw(real_dtypes if compared else numeric_dtypes)
        operands.append(in_form(small_integers(rng, shape, dtype, limit=2), form))
    codes = {operand.dtype.str[1:] for operand in operands}
    if name.startswith("conv") and "u8" in codes and codes & {"i1", "i2", "i4", "i8"}:
        with pytest.raises(TypeError, match="uint64"):
            getattr(ck.mapped, name)(*operands, g)
    else:
        check(name, operands, g)


@settings(max_examples=40)
@given(geometries(3), batches, seeds, real_dtypes)
def test_ties_nan_and_extremes_in_a_maximum(instruction_set, g, batch, seed, dtype):
    rng = np.random.default_rng(seed)
    x = tied(rng, batch + g.input_shape, dtype)
    check("max_pool", [x], g)
    check("max_pool_grad", [small_integers(rng, batch + g.output_shape), x], g)


@settings(max_examples=30)
@given(geometries(3), seeds, st.sampled_from([np.nan, np.inf]))
def test_a_non_finite_cell_reaches_only_its_windows(g, seed, value):
    rng = np.random.default_rng(seed)
    for name in ("conv", "conv_grad_input", "avg_pool", "avg_pool_grad"):
        operands = [np.ones(shape, "f4") for shape in operand_shapes(name, g, (2,))]
        operands[0].flat[rng.integers(operands[0].size)] = value
        got, want = (getattr(m, name)(*operands, g) for m in (ck.mapped, ck.reference.mapped))
        assert_close(got, want)


def test_integer_sums_are_exact_and_wrap():
    g = ConvolveGeometry((3,), (2,))
    x = np.array([2**62 + 1, 2**62 + 3, -5])
    assert_same(ck.mapped.conv(x, [[1, 1]], g), np.array([-(2**63) + 4, 2**62 - 2]))


@pytest.mark.parametrize("case", LARGE)
def test_every_thread_count_gives_the_same_bits(instruction_set, case):
    (batch, g), rng = LARGE[case], np.random.default_rng(0)
    g = fresh(g)
    for name in OPERANDS:
        operands, results = [normal(rng, s, "f4") for s in operand_shapes(name, g, batch)], set()
        for threads in (1, 2, 5):
            with finest_tasks(), ck.config(threads=threads):
                results.add(getattr(ck.mapped, name)(*operands, g).tobytes())
        assert len(results) == 1, name


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_long_sums_of_one_sign_stay_accurate(dtype):
    n, value, small = 2**20, np.array(0.1, dtype), np.array(2.0**-14, dtype)
    tenths, smalls = np.full(n, value), np.full(n, small)
    whole, each = ConvolveGeometry((n,), (n,)), ConvolveGeometry((n,), (1,))
    maps = ConvolveGeometry((1,), (1,), map_count=n)
    exact = float(value) * float(small) * n
    for got, want in [
        (ck.mapped.conv(tenths, smalls[None], whole), exact),
        (ck.mapped.conv_grad_weight(tenths, smalls, each), exact),
        (ck.mapped.conv_grad_input(tenths, smalls[:, None], maps), exact),
        (ck.mapped.avg_pool(tenths, whole), float(value)),
    ]:
        assert got.dtype == dtype
        assert got.item() == pytest.approx(want, rel=TOLERANCE[got.itemsize], abs=0)


def test_cells_past_2_to_the_31():
    x = np.zeros(2**31 + 2, np.float32)  # untouched pages cost nothing
    x[[0, 2**31, -1]] = 1, 2, 3
    g = ConvolveGeometry(x.shape, (2,), stride=2**31)
    assert ck.mapped.conv(x, [[1, 10]], g).tolist() == [1, 32]


def test_threads_may_share_a_geometry():
    (batch, g), rng = LARGE["taps"], np.random.default_rng(0)
    g = fresh(g)
    calls = [[small_integers(rng, s) for s in operand_shapes("conv", g, batch)] for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda operands: ck.mapped.conv(*operands, g), calls))
    for got, operands in zip(results, calls):
        assert_same(got, ck.reference.mapped.conv(*operands, g))


@every_function
def test_an_empty_batch(name):
    g = ConvolveGeometry((3, 4), (2, 2), map_count=2)
    check(name, [np.ones(shape, "f4") for shape in operand_shapes(name, g, (2, 0))], g)


@both_versions
@every_function
def test_wrong_shapes_and_types_are_refused(module, name):
    function, g = getattr(module, name), ConvolveGeometry((3, 4), (2, 2), map_count=2)
    operands = [np.ones(shape) for shape in operand_shapes(name, g, (2,))]
    with pytest.raises(TypeError, match="g must be a ConvolveGeometry"):
        function(*operands, ck.Geometry((3, 4), (2, 2)))
    for i, role in enumerate(OPERANDS[name]):
        before, operand, after = operands[:i], operands[i], operands[i + 1 :]
        for wrong in (operand[..., 1:], operand.ravel(), operand.flat[0]):
            with pytest.raises(ValueError, match=f"^{role} has shape"):
                function(*before, wrong, *after, g)
        with pytest.raises(TypeError, match=role):
            function(*before, operand.astype("S1"), *after, g)
    if OPERANDS[name] == ("dy", "x"):
        with pytest.raises(ValueError, match="one forward call"):
            function(operands[0][:1], operands[1], g)


@both_versions
def test_complex_numbers_have_no_maximum(module):
    with pytest.raises(TypeError, match="complex"):
        module.max_pool(np.ones(3, "c8"), ConvolveGeometry((3,), (2,)))


def test_a_result_too_large_for_memory_is_refused():
    g = ConvolveGeometry((1,), (1,), map_count=2**22)
    with pytest.raises(MemoryError, match="The result"):
        ck.mapped.avg_pool(np.broadcast_to(np.float32(1), (2**22, 1)), g)
