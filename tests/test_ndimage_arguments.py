"""`output`, the forms of the other arguments, and refusals, in `convkit.ndimage`."""

import doctest
import subprocess
import sys

import numpy as np
import pytest
from ndimage_cases import LINEAR, NAMES, cells, random_options, takes
from strategies import assert_same

from convkit import ndimage

X = cells(np.random.default_rng(0), (4, 5), "f8")
X.flags.writeable = False


def required(name):
    """The least that a call on `X` needs."""
    window = {"weights": np.ones(3 if name.endswith("1d") else (3, 3)), "size": 3}
    known = {**window, "sigma": 1, "rank": 2, "percentile": 30}
    return {key: value for key, value in known.items() if takes(name, key)}


@pytest.mark.parametrize("name", NAMES)
def test_docstring(name):
    (test,) = doctest.DocTestFinder().find(getattr(ndimage, name), globs={})
    assert test.examples
    assert not doctest.DocTestRunner().run(test).failed


def test_it_loads_on_first_use_and_without_scipy():
    code = (
        "import sys, convkit; assert 'convkit.ndimage' not in sys.modules;"
        "convkit.ndimage.white_tophat([1, 2], 2); assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f4"])
def test_every_kind_of_output_array(name, dtype):
    rng, function = np.random.default_rng(2), getattr(ndimage, name)
    x, options = cells(rng, (4, 5), dtype), random_options(rng, name, 2)
    want, copy, swapped = function(x, **options), x.copy(), x.astype(x.dtype.newbyteorder())
    assert not np.shares_memory(want, x)
    for source, output in [
        (x, np.empty_like(x)),
        (x, np.empty((10, 4), dtype)[::-2].T),
        (x, np.empty_like(swapped)),
        (copy, copy),
        (swapped, swapped),
    ]:
        assert function(source, output=output, **options) is output
        np.testing.assert_array_equal(output, want)


@pytest.mark.parametrize("name", NAMES)
def test_real_input_with_a_complex_output(name):
    function, options = getattr(ndimage, name), required(name)
    got = function(X, output=complex, **options)
    np.testing.assert_allclose(got, function(X, **options) + 0j, atol=1e-12, strict=True)


def test_a_filter_that_changes_nothing_still_copies():
    for y in (ndimage.gaussian_filter1d(X, 0), ndimage.maximum_filter(X, 3, axes=())):
        assert_same(y, X)
        assert not np.shares_memory(y, X)


def test_arguments_may_be_arrays_or_iterators():
    want = ndimage.uniform_filter(X, (3, 2), None, ("wrap", "constant"), 2, (1, -1), axes=(1, 0))
    for form in (np.array, iter):
        size, mode, origin, axes = map(form, ([3, 2], ["wrap", "constant"], [1, -1], [1, 0]))
        assert_same(
            ndimage.uniform_filter(X, size, None, mode, np.int8(2), origin, axes=axes), want
        )


def test_the_gradient_leaves_alone_the_axes_that_have_no_sigma():
    got = ndimage.gaussian_gradient_magnitude(X, [1], axes=1)
    np.testing.assert_allclose(got, abs(ndimage.gaussian_filter1d(X, 1, order=1)))


def test_cval_may_be_any_number():
    x, border = np.ones(2, np.float32), {"mode": "constant", "cval": 1e300}
    assert ndimage.maximum_filter(x, 2, **border).tolist() == [np.inf, 1]
    assert ndimage.correlate1d(x, [2.0**-990, 0], **border)[0] == np.float32(1e300 * 2.0**-990)
    for cval, want in [(np.inf, 255), (np.nan, 0), (10**30, 255), (2.5, 2), (True, 1)]:
        assert ndimage.maximum_filter(x.astype("u1"), 2, mode="constant", cval=cval)[0] == want


def test_warnings_name_the_caller():
    with pytest.warns(UserWarning, match="ignoring size") as caught:
        ndimage.white_tophat(X, 5, np.ones((3, 3)))
    with pytest.warns(UserWarning, match="promoting") as promoted:
        assert ndimage.correlate(X, [[1j]], np.float32).dtype == np.complex64
    assert [warning.filename for warning in (*caught, *promoted)] == [__file__] * 2


# Each is tried on every function that takes its first argument, which the message must name.
REFUSALS = [
    (ValueError, {"mode": "edge"}),
    (TypeError, {"mode": 1}),
    ((ValueError, TypeError), {"mode": ["wrap"] * 3}),
    (TypeError, {"cval": "1"}),
    (TypeError, {"cval": 1j}),
    (ValueError, {"origin": 2}),
    (TypeError, {"origin": 0.5}),
    (ValueError, {"axis": 2}),
    (TypeError, {"axis": 1.0}),
    (ValueError, {"axes": (0, -2)}),
    (ValueError, {"axes": (0, 2)}),
    (TypeError, {"axes": (0, 1.0)}),
    (ValueError, {"weights": np.ones((3, 3, 3))}),
    (ValueError, {"weights": []}),
    (TypeError, {"weights": [["a"]]}),
    ((ValueError, TypeError), {"size": (3, 3, 3)}),
    ((ValueError, TypeError), {"size": None}),
    (TypeError, {"size": "3"}),
    (ValueError, {"footprint": np.zeros((3, 3)), "size": None}),
    (ValueError, {"footprint": [1, 1, 1], "size": None}),
    (ValueError, {"footprint": [1, 0, 1], "size": None}),
    (ValueError, {"structure": [1, 2]}),
    (ValueError, {"structure": [[1, 2]], "footprint": [[1], [1]], "size": None}),
    (TypeError, {"structure": [[1j]]}),
    (ValueError, {"sigma": np.nan}),
    (ValueError, {"sigma": 1e300}),
    (TypeError, {"sigma": None}),
    (ValueError, {"order": -1}),
    (ValueError, {"truncate": -3}),
    (ValueError, {"radius": -1}),
    (ValueError, {"radius": 1.5}),
    (ValueError, {"rank": 9}),
    (TypeError, {"rank": 0.5}),
    (ValueError, {"percentile": 101}),
    (ValueError, {"output": np.empty((5, 4))}),
    (ValueError, {"output": X}),
    (TypeError, {"output": "no type"}),
    (TypeError, {"output": "U3"}),
    (TypeError, {"output": X.tolist()}),
    (TypeError, {"input": None}),
    (TypeError, {"input": np.full((4, 5), "a")}),
    (TypeError, {"input": np.ma.masked_array(X)}),
]


@pytest.mark.parametrize(("error", "changes"), REFUSALS, ids=[next(iter(c)) for _, c in REFUSALS])
def test_a_refusal_names_its_argument_and_writes_nothing(error, changes):
    argument, output = next(iter(changes)), np.zeros_like(X)
    for name in (name for name in NAMES if takes(name, argument)):
        with pytest.raises(error, match=argument):
            getattr(ndimage, name)(**{"input": X, "output": output, **required(name), **changes})
    assert not output.any()


@pytest.mark.parametrize("name", NAMES)
def test_what_only_linear_filters_take(name):
    function, options = getattr(ndimage, name), required(name)
    with pytest.raises(ValueError if name in LINEAR else TypeError, match="algorithm"):
        function(X, algorithm="fast", **options)
    with pytest.raises(TypeError, match="complex"):
        function(X + 1j, output=np.empty_like(X), **options)


def test_other_refusals():
    with pytest.raises(TypeError, match="order"):
        ndimage.gaussian_laplace(X, 1, order=1)
    with pytest.raises(TypeError, match="one for all axes"):
        ndimage.median_filter(X, 3, mode=["wrap", "mirror"])
    with pytest.raises(ValueError, match="9 axes of input"):
        ndimage.uniform_filter(np.ones((1,) * 9))
