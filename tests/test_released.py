"""What each release promised still holds: its calls bind, and its pickles load.

A folder of data/released holds a release's signatures, and objects that it pickled.
"""

import inspect
import json
import operator
import pickle
import pkgutil
from pathlib import Path

import numpy as np
import pytest
from strategies import assert_same, small_integers

import convkit as ck

RELEASE = Path(__file__).parent / "data" / "released" / "30af7d2"
SIGNATURES = json.loads((RELEASE / "signatures.json").read_text("utf-8"))
REQUIRED = repr(inspect.Parameter.empty)


def test_every_released_name_exists():
    paths = [f"convkit.{name}".rpartition(".") for name in SIGNATURES]
    assert [path for path in paths if not hasattr(pkgutil.resolve_name(path[0]), path[2])] == []


# Of a property, a constant or a compiled class, the record holds only the name.
CALLS = [name for name, released in SIGNATURES.items() if released] + ["get_include", "show_config"]


@pytest.mark.parametrize("name", CALLS)
def test_every_released_call_binds_with_the_same_defaults(name):
    released, signature = SIGNATURES[name], inspect.signature(operator.attrgetter(name)(ck))
    kinds = {key: kind for key, kind, _ in released}
    defaults = {key: default for key, _, default in released}
    required = [key for key in kinds if defaults[key] == REQUIRED]
    # Each argument's value is its own name, which shows where it lands.
    for passed in (list(kinds), required):
        for by_name in (("KEYWORD_ONLY",), ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD")):
            named = {key: key for key in passed if kinds[key] in by_name}
            bound = signature.bind(*(key for key in passed if key not in named), **named)
            assert bound.arguments == {
                key: (key,) if kinds[key] == "VAR_POSITIONAL" else key for key in passed
            }
    optional = {key: default for key, default in defaults.items() if default != REQUIRED}
    assert {key: repr(signature.parameters[key].default) for key in optional} == optional


@pytest.fixture(scope="module")
def pickled():
    return pickle.loads((RELEASE / "objects.pickle").read_bytes())


def test_a_geometry_loads(pickled):
    g = pickled["geometry"]
    assert g == ck.Geometry((9, 8), 3, stride=2, padding="same", dilation=(1, 2))
    assert (g.output_shape, g.pads) == ((5, 4), ((1, 1), (1, 2)))
    assert "'same'" in g.explain()


def test_a_tensor_shape_loads(pickled):
    shape = pickled["tensor_shape"]
    assert shape == ck.TensorShape(3, 4, 5)
    assert (shape.num_dimensions, shape.total_size()) == (3, 60)


def test_a_convolve_geometry_loads_and_builds_the_released_maps(pickled):
    g = pickled["convolve_geometry"]
    options = {"map_count": 4, "stride": (3, 2, 1), "auto_pad": (False, True, True)}
    assert g == ck.ConvolveGeometry((3, 8, 8), (3, 3, 3), **options)
    assert g.output_shape == (4, 4, 8)
    assert type(pickled["maps"]) is ck.geometry.ConvolveMaps
    for built, released in zip(g.maps, pickled["maps"], strict=True):
        assert_same(built, released)


def test_a_prepared_conv_loads(pickled):
    x = small_integers(np.random.default_rng(0), (2, 2, 7, 6), "f4")
    w = np.arange(36, dtype="f4").reshape(2, 2, 3, 3)
    want = ck.reference.conv(x, w, [1, -1], stride=2, padding=1, padding_mode="reflect", flip=True)
    assert want.dtype == np.float32  # the bias stays a weak list
    assert_same(pickled["prepared_conv"](x), want)
