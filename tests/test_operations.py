"""The table of operations agrees with the API, and a backend's gaps get the portable code."""

import inspect
import operator
from types import SimpleNamespace

import numpy as np
import pytest
from api_calls import NAMES, PREPARED, call_of, taking
from library_cases import FUNCTIONS, as_tuple, assert_close, random_call
from strategies import FORMS, assert_same, in_form

import convkit as ck
from convkit._args.basic import MAX_SPATIAL_AXES
from convkit._backends import cuda
from convkit._backends.cpu import functions as cpu
from convkit._backends.operations import MAX_POOL_TANGENT, OPERATIONS
from convkit._backends.portable import Portable
from convkit._dispatch.route import NUMPY_ROUTE


def test_every_array_function_has_a_row_and_shared_test_calls():
    twins = {*ck.reference.__all__, *(f"mapped.{name}" for name in ck.mapped.__all__)}
    assert set(OPERATIONS) == twins - {*PREPARED, "mapped"}
    assert set(OPERATIONS) - {"vol2col", "col2vol"} == set(FUNCTIONS)
    assert {name for name in OPERATIONS if "." not in name} == set(NAMES) - set(PREPARED)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_row_names_the_arrays_of_its_function(name):
    row = OPERATIONS[name]
    parameters = inspect.signature(operator.attrgetter(name)(ck)).parameters
    assert tuple(parameters)[: row.required] == row.data + row.weights
    listed = [f"kernels[{axis}]" for axis in range(MAX_SPATIAL_AXES)]
    if "kernels" in parameters:
        assert list(row.optional) == listed
    else:
        assert all(parameters[key].default is None for key in row.optional + row.addend)
    assert callable(getattr(Portable, row.function))


@pytest.mark.parametrize("backend", [cpu, cuda])
def test_no_backend_function_is_misnamed(backend):
    # One that no row names would never run, and the default would hide that.
    rows = (*OPERATIONS.values(), MAX_POOL_TANGENT)
    assert set(backend.__all__) - {"explain_conv"} <= {row.function for row in rows}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_backend_function_wins_and_gets_the_spec_of_its_row(name, monkeypatch):
    row, specs = OPERATIONS[name], []

    def own(spec, *operands):
        specs.append(spec)
        return np.full(spec.shape, 1, spec.dtype)

    monkeypatch.setattr(NUMPY_ROUTE.backend, "functions", SimpleNamespace(**{row.function: own}))
    call = random_call(name, np.random.default_rng(0), "f4")
    assert (call.on(*call.arrays) == 1).all()
    assert [type(spec) for spec in specs] == [row.spec]


@pytest.fixture
def bare_cpu(monkeypatch):
    """A CPU backend that has no function of its own."""
    monkeypatch.setattr(NUMPY_ROUTE.backend, "functions", SimpleNamespace())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_default_serves_every_operation(name, bare_cpu):
    rng = np.random.default_rng(5)
    for form, dtype in zip(FORMS, ["f4", "u1", "c16", "i8", "f2"] * len(FORMS)):
        call = random_call(name, rng, dtype)
        arrays = [in_form(a, form) for a in call.arrays]
        wanted = as_tuple(call.on(*arrays, module=ck.reference))
        for got, want in zip(as_tuple(call.on(*arrays)), wanted, strict=True):
            assert_close(got, want, call)
            assert got.flags.writeable
            assert got.flags.c_contiguous or "axes" in call.options
            assert not any(np.may_share_memory(got, a) for a in arrays)


@pytest.mark.parametrize("form", ["plain", "strided"])
@pytest.mark.parametrize("name", taking("out"))
def test_the_default_fills_out(name, form, bare_cpu):
    call = call_of(name)
    want = call(ck.reference)
    out = in_form(np.full_like(want, np.nan), form)
    assert call(out=out) is out
    if name in ("lp_pool", "var_pool"):  # These round, even on small integers.
        assert_close(out, want)
        want = call()
    np.testing.assert_array_equal(out, want)


def test_the_default_accumulates(bare_cpu):
    out = np.array([10, 20, 30])
    ck.col2im([[1, 2], [4, 8]], (3,), 2, order="OCF", accumulate=True, out=out)
    assert_same(out, np.array([11, 26, 38]))


def test_the_default_refuses_a_result_larger_than_memory(bare_cpu):
    with pytest.raises(MemoryError, match="needs"):
        ck.pad(np.ones((1, 1)), 2**24)
