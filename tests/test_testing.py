"""`convkit.testing`: right candidates pass, and planted mistakes are caught and shrunk."""

import math
import textwrap

import numpy as np
import pytest
from api_calls import PREPARED
from kernel_bugs import BUGS, remembers_weights_by_shape
from library_cases import ORDERED_POOLS
from right_kernels import RIGHT, plain_conv

import convkit as ck
from convkit._args.padding import PADDING_NAMES
from convkit.testing._request import FUNCTIONS, LAYERS, keywords_of, options_of

ref = ck.reference


def swapped_pads(x, w, *, padding, **options):
    return plain_conv(x, w, padding=[pair[::-1] for pair in padding], **options)


def ignored_dilation(x, w, *, dilation, **options):
    return plain_conv(x, w, dilation=(1,) * len(dilation), **options)


def flipped_kernel(x, w, **options):
    return ref.conv(x, w, flip=True, **options)


def wrong_last_window(x, w, **options):
    y = plain_conv(x, w, **options)
    y[..., -1] = y[..., max(y.shape[-1] - 2, 0)]
    return y


def wrong_layout(x, w, *, layout, **options):
    if layout == "channels_last":
        x = x.reshape(x.shape[0], x.shape[-1], *x.shape[1:-1])
        return np.moveaxis(plain_conv(x, w, **options), 1, -1)
    return plain_conv(x, w, **options)


def swapped_strides(x, w, *, stride, **options):
    return plain_conv(x, w, stride=stride[::-1], **options)


def half_precision(x, w, **options):
    return plain_conv(x, w, **options).astype(np.float16)


def scribbles(x, w, **options):
    y = plain_conv(x, w, **options)
    x[...] = 0
    return y


def gives_nan(x, w, **options):
    return plain_conv(x, w, **options) * np.nan


def crashes(x, w, **options):
    return plain_conv(x, w, **options) * [1, 1][x.shape[-1] - 1]


def no_ceil_mode(x, kernel_size, *, ceil_mode, **options):
    return ref.max_pool(x, kernel_size, **options)


def padding_wins(x, kernel_size, *, padding, **options):
    return ref.max_pool(np.pad(x, ((0, 0), (0, 0), *padding)), kernel_size, **options)


def indices_from_one(x, kernel_size, *, return_indices, **options):
    y, indices = ref.max_pool(x, kernel_size, return_indices=True, **options)
    return (y, indices + 1) if return_indices else y


def ignores_out(x, w, *, out, **options):
    return plain_conv(x, w, **options)


def fills_the_footprint(x, kernel_size, **options):
    return ref.median_pool(x, getattr(kernel_size, "shape", kernel_size), **options)


def keeps_nan(x, kernel_size, *, skip_nan, **options):
    return ref.avg_pool(x, kernel_size, **options)


def reversed_modes(x, kernel, *, padding_mode="constant", **options):
    modes = padding_mode if isinstance(padding_mode, str) else padding_mode[::-1]
    return ref.correlate(x, kernel, padding_mode=modes, **options)


def reversed_kernels(x, kernels, **options):
    return ref.correlate_separable(x, [kernel[::-1] for kernel in kernels], **options)


def scribbles_on_kernels(x, kernels, **options):
    y = ref.correlate_separable(x, kernels, **options)
    kernels[-1][...] = 0
    return y


def report(*arguments, **options):
    with pytest.raises(AssertionError) as caught:
        ck.testing.check(*arguments, **options)
    return str(caught.value)


def script(message):
    return textwrap.dedent(message.split("\n\n", 1)[1])


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(
    ("name", "candidate", "options", "most_cells"),
    [
        ("conv", swapped_pads, (), 2),
        ("conv", ignored_dilation, (), 3),
        ("conv", flipped_kernel, (), 2),
        ("conv", wrong_last_window, (), 2),
        ("conv", wrong_layout, ("layout",), 4),
        ("conv", swapped_strides, (), 4),
        ("conv", half_precision, (), 1),
        ("conv", scribbles, (), 1),
        ("conv", gives_nan, (), 1),
        ("conv", crashes, (), 3),
        ("conv", ignores_out, ("out",), 2),
        ("max_pool", no_ceil_mode, ("ceil_mode",), 3),
        ("max_pool", padding_wins, (), 2),
        ("max_pool", indices_from_one, ("return_indices",), 1),
        ("median_pool", fills_the_footprint, ("footprint",), 4),
        ("avg_pool", keeps_nan, ("skip_nan",), 4),
        ("correlate", reversed_modes, ("axis_modes",), 2),
        ("correlate_separable", reversed_kernels, (), 2),
        ("correlate_separable", scribbles_on_kernels, (), 1),
    ],
)
def test_a_mistake_is_shrunk_to_code_that_shows_it(name, candidate, options, most_cells, seed):
    code = script(report(name, candidate, options=options, seed=seed))
    scope = {"candidate": candidate}
    with pytest.raises(IndexError if candidate is crashes else AssertionError):
        exec(code, scope)
    assert scope["x"].size <= most_cells
    exec(code, {"candidate": getattr(ref, name)})


def test_simple_values_do_not_keep_a_rounding_fault_from_shrinking():
    for seed in range(20):
        scope = {"candidate": ref.conv}
        exec(script(report("conv", half_precision, seed=seed)), scope)
        assert scope["x"].size == 1


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    name, kernel, arguments = BUGS[bug]
    message = report(name, kernel, **arguments)
    assert "It raised" not in message
    assert len(message) < 2500
    with pytest.raises(AssertionError):
        exec(script(message), {"candidate": kernel})
    exec(script(message), {"candidate": getattr(ref, name)})


def test_the_script_spells_any_pinned_value():
    def doubles(*operands, **options):
        return ref.conv(*operands, **options) * 2

    fixed = {"dtype": np.dtype("f8"), "activation": (-np.inf, np.float32(6)), "bias": [0.5]}
    code = script(report("conv", doubles, fixed={**fixed, "fill_value": np.nan}))
    with pytest.raises(AssertionError):
        exec(code, {"candidate": doubles})
    exec(code, {"candidate": ref.conv})


def test_weights_that_outlive_their_call_are_caught():
    assert "values are wrong" in report("conv", remembers_weights_by_shape())


@pytest.mark.parametrize(
    ("bug", "shape"),
    [
        ("wrong_tail_after_a_tile_of_64", (1, 1, 65)),
        ("column_index_is_a_byte", (1, 1, 257)),
        ("channel_tail_is_dropped", (1, 17, 1)),
    ],
)
def test_shrinking_finds_the_size_at_which_a_fault_starts(bug, shape):
    name, kernel, arguments = BUGS[bug]
    scope = {"candidate": getattr(ref, name)}
    exec(script(report(name, kernel, **arguments)), scope)
    assert scope["x"].shape == shape


# A long run also reaches the rarer sizes.
def short_and_long(short, long):
    return pytest.mark.parametrize("examples", [short, pytest.param(long, marks=pytest.mark.slow)])


@short_and_long(30, 200)
@pytest.mark.parametrize(("name", "kernel", "arguments"), RIGHT, ids=[k[1].__name__ for k in RIGHT])
def test_a_right_kernel_passes(name, kernel, arguments, examples):
    ck.testing.check(name, kernel, **arguments, examples=examples, seed=examples)


def test_every_array_function_is_known():
    assert {*FUNCTIONS, *LAYERS} == set(ck.__all__) & set(ref.__all__) - {"mapped"}
    assert set(LAYERS) == set(PREPARED)


@short_and_long(30, 70)
@pytest.mark.parametrize("name", [*FUNCTIONS, *LAYERS])
def test_convkit_passes_with_every_option(name, examples):
    types = ["float32", "float64", "float16", "int16", "int64", "uint8", "bool"]
    types += [] if "max_pool" in name or name in ORDERED_POOLS else ["complex64"]
    arguments = {"dtypes": types, "options": options_of(LAYERS.get(name, name))}
    ck.testing.check(name, getattr(ck, name), **arguments, examples=examples, seed=examples)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_wrong_value_is_caught_in_every_function(name):
    def candidate(*operands, **keywords):
        assert set(keywords) == {"stride", "padding", "dilation"} & set(keywords_of(name))
        return getattr(ref, name)(*operands, **keywords) * 1.001

    assert "values are wrong" in report(name, candidate)


def test_rtol_sets_the_tolerance():
    ck.testing.check("conv", half_precision, rtol=1e-3, examples=40)
    report("conv", half_precision, rtol=1e-5)


def same_upper(n, k, s, d):
    total = max(0, (math.ceil(n / s) - 1) * s + d * (k - 1) + 1 - n)
    return [total // 2, total - total // 2]


def test_right_padding_rules_pass():
    ck.testing.check_padding(same_upper, "SAME_UPPER")
    ck.testing.check_padding(lambda *case: np.array(same_upper(*case)[::-1]), "same_lower")
    ck.testing.check_padding(lambda n, k, s, d: (0, 0), "valid")


@pytest.mark.parametrize(
    ("candidate", "case"),
    [
        (lambda *case: same_upper(*case)[::-1], "(1, 2, 1, 1)) == (0, 1)"),
        (lambda n, k, s, d: same_upper(n, k, s, 1), "(1, 2, 1, 2)) == (1, 1)"),
        (lambda n, k, s, d: same_upper(n, k, 1, d), "(2, 2, 2, 1)) == (0, 0)"),
        (lambda n, k, s, d: same_upper(int(np.float32(n)), k, s, d), "(16777217, "),
        (lambda *case: None, "(1, 1, 1, 1)) == (0, 0)"),
    ],
)
def test_a_wrong_padding_rule_gets_its_smallest_case(candidate, case):
    with pytest.raises(AssertionError) as caught:
        ck.testing.check_padding(candidate, "same_upper")
    assert f"assert tuple(candidate{case}" in str(caught.value)


@pytest.mark.parametrize("name", PADDING_NAMES)
def test_a_padding_rule_may_not_skip_everything(name):
    def unfinished(n, k, s, d):
        raise NotImplementedError

    with pytest.raises(AssertionError, match="skipped every case"):
        ck.testing.check_padding(unfinished, name)
