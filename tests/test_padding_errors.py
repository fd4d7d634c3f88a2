"""A mode given as padding, and another library's name for a mode, get the words to use instead."""

import re

import numpy as np
import pytest
from api_calls import both_libraries, call_of, taking

import convkit as ck
from convkit._args.padding import MODES, PADDING_NAMES

SCIPY_NAMES = {
    "nearest": "edge",
    "mirror": "reflect",
    "grid-constant": "constant",
    "grid-mirror": "symmetric",
    "grid-wrap": "wrap",
    "fill": "constant",
    "symm": "symmetric",
}
WARNING = "SciPy's 'reflect' is convkit's 'symmetric'"


@both_libraries
@pytest.mark.parametrize("name", taking("padding"))
def test_a_mode_given_as_padding_points_to_padding_mode(lib, name):
    own = {mode: mode for mode in (*MODES, "zeros", "replicate", "circular")}
    for given, mode in {**own, **SCIPY_NAMES, "Reflect": "reflect"}.items():
        with pytest.raises(ValueError, match=f"padding={given!r}.*padding_mode={mode!r}"):
            call_of(name)(lib, padding=given)


@both_libraries
@pytest.mark.parametrize("name", [*taking("padding_mode"), "pad"])
def test_a_wrong_mode_names_the_right_one(lib, name):
    argument, amounts = ("mode", "pad_width") if name == "pad" else ("padding_mode", "padding=")
    for given, mode in SCIPY_NAMES.items():
        with pytest.raises(ValueError, match=f"^{argument}={given!r}.*{mode!r}.*{WARNING}"):
            call_of(name)(lib, **{argument: given})
    for given in PADDING_NAMES:
        with pytest.raises(ValueError, match=f"^{argument}={given!r} says how much.*{amounts}"):
            call_of(name)(lib, **{argument: given})


@both_libraries
@pytest.mark.parametrize("name", ["correlate", "median_pool"])
def test_a_mode_for_each_axis_is_taught_too(lib, name):
    with pytest.raises(ValueError, match=f"'NEAREST'.*'edge'.*{WARNING}"):
        call_of(name)(lib, padding_mode=("wrap", "NEAREST"))
    with pytest.raises(TypeError, match=r"'wrap' on axis 1.*padding_mode='wrap'"):
        call_of(name)(lib, padding=(1, "wrap"))


def test_a_geometry_sends_the_mode_to_a_function_that_takes_one():
    with pytest.raises(ValueError, match=f"'reflect' to a function that takes it.*{WARNING}"):
        ck.Geometry((5,), 3, padding="mirror")


def test_a_layer_teaches_the_same():
    nn = pytest.importorskip("convkit.nn", exc_type=ImportError)
    with pytest.raises(ValueError, match="padding_mode='reflect'"):
        nn.Conv(1, 1, (3,), padding="reflect")
    with pytest.raises(ValueError, match=WARNING):
        nn.Conv(1, 1, (3,), padding_mode="nearest")


@pytest.mark.parametrize("given", SCIPY_NAMES)
def test_the_named_mode_gives_what_scipy_gives(given):
    x, kernel = np.arange(20.0).reshape(4, 5) ** 2, np.arange(25.0).reshape(5, 5)
    if given in ("fill", "symm"):
        want = pytest.importorskip("scipy.signal").correlate2d(x, kernel, "same", given)
    else:
        want = pytest.importorskip("scipy.ndimage").correlate(x, kernel, mode=given)
    with pytest.raises(ValueError, match="SciPy's name") as error:
        ck.correlate(x, kernel, padding="same", padding_mode=given)
    mode = re.search(r"convkit's '(\w+)'", str(error.value))[1]
    assert np.array_equal(ck.correlate(x, kernel, padding="same", padding_mode=mode), want)
