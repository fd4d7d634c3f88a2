"""bfloat16 on the float32 kernels: the float32 answer, rounded once, with no whole copy."""

import dataclasses
import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from conv_cases import CRAMPED, DIRECT_KERNELS, GRADIENT_KERNELS, forcing
from guarded import SIDES, guarded
from hypothesis import given, settings
from library_cases import FUNCTIONS, as_tuple, random_call
from machines import planning
from memory_use import traced
from strategies import LAYOUTS, MODES, assert_same, in_form, seeds, small_integers

import convkit as ck
from convkit._args.dtypes import BFLOAT16
from convkit._backends.cpu import functions as cpu
from convkit._backends.cpu.bfloat16 import rounded, serve, widened
from convkit._backends.operations import OPERATIONS
from convkit._dispatch.route import NUMPY_ROUTE
from convkit._ext.core.arrange import arrange, deposit

EVERY_CELL = np.arange(1 << 16, dtype=np.uint16)
FORMS = ("plain", "fortran", "reversed", "strided", "unaligned", "read-only")


def wide(cells):
    return (cells.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def nearest(values):
    """The nearest bfloat16 numbers as float32, by arithmetic and not by bits."""
    with np.errstate(all="ignore"):
        values = np.asarray(values, np.float64)
        unit = 2.0 ** (np.maximum(np.frexp(values)[1], -125) - 8)
        return (np.rint(values / unit) * unit).astype(np.float32)


def narrow(values):
    return np.asarray(nearest(values).view(np.uint32) >> 16, np.uint16).view(BFLOAT16)


def assert_rounded(got, want):
    assert got.dtype == BFLOAT16
    assert_same(wide(got), nearest(want))


@dataclasses.dataclass
class Served:
    """What a public call hands the CPU backend."""

    name: str
    spec: object
    operands: tuple

    @classmethod
    def of(cls, name, call):
        found = []

        def capture(spec, *operands, out=None):
            found.append(cls(name, spec, operands))
            zeros = np.zeros(spec.shape, spec.dtype)
            return (zeros, zeros.astype(int)) if getattr(spec, "indices", False) else zeros

        functions = SimpleNamespace(**{OPERATIONS[name].function: capture})
        with mock.patch.object(NUMPY_ROUTE.backend, "functions", functions):
            call()
        return found[0]

    @classmethod
    def call(cls, name, *arguments, **options):
        return cls.of(name, lambda: getattr(ck, name)(*arguments, **options))

    @property
    def function(self):
        return getattr(cpu, OPERATIONS[self.name].function)

    def plain(self, **out):
        return self.function(self.spec, *self.operands, **out)

    def cells(self):
        return [narrow(a) if getattr(a, "dtype", "") == "f4" else a for a in self.operands]

    def on(self, operands, narrow=True, **out):
        return serve(self.function, OPERATIONS[self.name], narrow, self.spec, *operands, **out)

    def check(self):
        got, want = as_tuple(self.on(self.cells())), as_tuple(self.plain())
        assert_rounded(got[0], want[0])
        assert_same(got[1:], want[1:])


def whole(rng, *shape):
    """Numbers that bfloat16 holds, whose sums are exact in float32 but not in bfloat16."""
    return small_integers(rng, shape, "f4", 100)


def test_every_cell_is_widened_and_comes_back(instruction_set):
    cells = EVERY_CELL.view(BFLOAT16)
    values = widened(cells)
    assert_same(values.view(np.uint32), wide(cells).view(np.uint32))
    quieted = EVERY_CELL | np.isnan(values) * np.uint16(0x40)
    assert_same(rounded(values).view(np.uint16), quieted)


def test_float32_is_rounded_to_nearest_even(instruction_set):
    lows = np.array([1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    values = (EVERY_CELL.astype(np.uint32)[:, None] << 16 | lows).view(np.float32)
    assert_rounded(rounded(values), values)
    apart = np.empty((len(values), 3, 2), BFLOAT16)[:, :2, 0]  # which is stored cell by cell
    deposit(apart, values[:, 1:3], 1)
    assert_rounded(apart, values[:, 1:3])
    assert wide(rounded(np.array([3.4e38, -3.4e38], "f4"))).tolist() == [np.inf, -np.inf]


def test_float64_is_rounded_once(instruction_set):
    with np.errstate(invalid="ignore"):
        ties = (EVERY_CELL.astype(np.uint32) << 16 | 0x8000).view(np.float32).astype(np.float64)
        values = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    assert_rounded(rounded(values), values)
    values = np.array([1e300, -1e300, 1e-300, np.inf, np.nan])
    assert_rounded(rounded(values), values)


@settings(max_examples=8)
@given(seed=seeds)
def test_the_movers_keep_to_a_box_of_any_steps(seed, instruction_set):
    rng = np.random.default_rng(seed)
    for side, crossed, step, dtype in itertools.product(
        SIDES, (False, True), (1, 2, 3, -1), ("f4", "f4", "f8")
    ):
        rows, columns = (rng.integers(1, rng.choice([5, 18, 40, 300]) + 1) for _ in range(2))
        block = guarded(np.zeros((rows, (columns - 1) * abs(step) + 1), np.uint16), side)
        bits = block[:, ::step].T if crossed else block[:, ::step]
        values = guarded(rng.standard_normal(bits.shape).astype(dtype), side)
        want = nearest(values)
        deposit(bits.view(BFLOAT16), values, 1)
        assert_same(wide(bits), want)
        assert np.count_nonzero(block) == bits.size
        arrange(values, bits.view(BFLOAT16), 1)
        assert_same(values, want.astype(dtype))


def check_random_call(name, rng, other="f4"):
    """One operand has the `other` type, and most of the float32 ones become bfloat16."""
    call = random_call(name, rng, "f4")
    arrays = [a * np.float32(29) if a.dtype == "f4" else a for a in call.arrays]
    at = rng.integers(len(arrays))
    if arrays[at].dtype == "f4" and other != "f4" and len(arrays) > 1:
        arrays[at] = np.nan_to_num(arrays[at], posinf=0, neginf=0).astype(other)
    try:
        served = Served.of(name, lambda: call.on(*arrays))
    except TypeError:  # Complex numbers have no order.
        assert other == "c8"
        return
    want, spec = as_tuple(served.plain()), served.spec
    operands = [
        in_form(cells, rng.choice(FORMS)) if cells is not a and rng.integers(5) else a
        for a, cells in zip(served.operands, served.cells())
    ]
    narrows = spec.dtype == "f4" and rng.integers(5) > 0
    out = {}
    if name in ("pad", "im2col", "col2im", "conv", "correlate", "avg_pool") and rng.integers(2):
        out["out"] = guarded(np.ones(spec.shape, BFLOAT16 if narrows else spec.dtype))
    got = as_tuple(served.on(operands, narrows, **out))
    assert got[0] is out.get("out", got[0])
    assert_same(got[1:], want[1:])
    if not narrows:
        assert_same(got[0], want[0])
    elif name in ("var_pool", "lp_pool"):  # Their float64 may lie beside a tie that float32 is on.
        sides = [nearest(np.nextafter(want[0], np.float32(end))) for end in (-np.inf, np.inf)]
        assert_rounded(got[0], np.where(wide(got[0]) == sides[0], *sides))
    else:
        assert_rounded(got[0], want[0])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_operation_gives_the_float32_answer_rounded(name):
    rng = np.random.default_rng(FUNCTIONS.index(name))
    for other in ("f4", "f4", "f4", "f4", "f8", "f2", "i1", "c8"):
        check_random_call(name, rng, other)


@settings(max_examples=4)
@given(seed=seeds)
def test_random_calls_on_each_instruction_set(seed, instruction_set, threaded):
    rng = np.random.default_rng(seed)
    with planning(**CRAMPED, method=rng.choice([None, "programs"])):
        for name in rng.choice(FUNCTIONS, 4):
            check_random_call(name, rng)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kernel", DIRECT_KERNELS + GRADIENT_KERNELS)
def test_each_kernel_rounds_only_finished_sums(kernel, layout, instruction_set):
    rng = np.random.default_rng(0)
    groups, channels, filters = (18, 1, 18) if "Strips" in kernel else (1, 18, 20)
    x, w = whole(rng, 2, 18, 5, 19), whole(rng, filters, channels, 3, 3)
    dy = whole(rng, 2, filters, 5, 19)
    if layout == "channels_last":
        x, dy = (np.moveaxis(a, 1, -1).copy() for a in (x, dy))
    options = {"padding": 1, "groups": groups, "layout": layout, "algorithm": "direct"}
    with forcing(kernel, chunk_terms=60, partial_terms=20) as ran:
        if kernel in GRADIENT_KERNELS:
            Served.call("conv_grad_weight", dy, x, (3, 3), **options).check()
        else:
            Served.call("conv", x, w, whole(rng, filters), **options).check()
    assert ran


@pytest.mark.parametrize("spoilt", [False, True])
def test_winograd_and_its_retreat_from_a_nan(spoilt, instruction_set):
    rng = np.random.default_rng(0)
    x, w = whole(rng, 1, 17, 9, 18), whole(rng, 19, 17, 3, 3)
    x[0, 0, 0, 0] = np.nan if spoilt else 1
    with planning(points=4):  # whose transforms only halve, and so are exact
        Served.call("conv", x, w, padding=1, algorithm="winograd").check()


def test_a_prepared_layer_shares_its_packed_weights_between_types():
    rng = np.random.default_rng(0)
    layer = ck.PreparedConv(whole(rng, 20, 3, 3, 3), whole(rng, 20), padding=1)
    served = Served.of("conv", lambda: layer(whole(rng, 1, 3, 8, 8)))
    for _ in range(2):
        served.check()
    assert len(served.operands[4])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize(
    "window",
    [
        {"padding": 2},
        {"padding": ((-3, 9), (12, -1)), "stride": (2, 1)},
        {"padding": 8, "stride": (6, 4), "dilation": (6, 5)},
    ],
)
def test_padding_is_folded_before_an_image_is_rounded_in_parts(window, mode, layout):
    rng, last = np.random.default_rng(0), layout == "channels_last"
    output = ck.Geometry((7, 9), 3, **window).output_shape
    dy, shape = whole(rng, 1, *output, 3), (1, 7, 9, 2) if last else (1, 2, 7, 9)
    arguments = dy if last else np.moveaxis(dy, -1, 1), whole(rng, 3, 2, 3, 3), shape
    with planning(temporary_bytes=300):
        Served.call(
            "conv_grad_input", *arguments, padding_mode=mode, layout=layout, **window
        ).check()


@pytest.mark.parametrize("narrows", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_col2im_adds_to_out_before_it_rounds(narrows, dtype, instruction_set):
    rng, narrows = np.random.default_rng(0), narrows and dtype == "f4"
    cols, start = whole(rng, 2, 27, 9 * 19), whole(rng, 2, 3, 19, 39).astype(dtype)
    options = {"stride": 2, "dtype": dtype, "out": start.copy(), "accumulate": True}
    served = Served.call("col2im", cols, start.shape, (3, 3), **options)
    got = served.on(served.cells(), narrows, out=narrow(start) if narrows else start.copy())
    (assert_rounded if narrows else assert_same)(got, served.plain(out=start))


def test_moves_keep_every_bit_and_round_the_fill():
    bits, x = EVERY_CELL.reshape(1, 1, 256, 256), np.zeros((1, 1, 256, 256), "f4")
    fill = int(narrow(0.1).view(np.uint16))
    for name, arguments, key in [
        ("pad", {"pad_width": 1}, "constant_values"),
        ("im2col", {"kernel_size": (2, 2), "padding": 1}, "fill_value"),
    ]:
        got = Served.call(name, x, **arguments, **{key: 0.1}).on([bits.view(BFLOAT16)])
        want = getattr(ck, name)(bits, **arguments, **{key: fill})
        assert_same(got.view(np.uint16).reshape(want.shape), want)


@pytest.mark.parametrize("method", [None, "programs"])
def test_a_mean_survives_a_sum_that_overflows(method):
    with planning(method=method):
        served = Served.call("avg_pool", np.full((1, 1, 4, 4), 2.0**127, "f4"), 2)
        assert (wide(served.on(served.cells())) == 2.0**127).all()


@pytest.mark.parametrize("cell", [1, np.inf, -np.inf, np.nan])
def test_a_kernel_longer_than_its_axis_keeps_the_nan_of_an_infinity(cell):
    x, kernel = np.array([1, cell, 2], "f4"), np.array([2, 1, 1, -1, 1, 1, 1, 1, 1], "f4")
    options = {"padding": "same", "padding_mode": "wrap"}
    Served.call("correlate_separable", x, [kernel], **options).check()


@pytest.mark.parametrize("algorithm", ["direct", "separable", "fft"])
def test_each_algorithm_of_a_filter(algorithm):
    rng = np.random.default_rng(0)
    kernel = np.outer(*2 ** rng.integers(3, size=(2, 7))).astype("f4")
    Served.call("correlate", whole(rng, 30, 40), kernel, algorithm=algorithm).check()


def test_a_sum_that_is_long_enough_for_float64():
    rng = np.random.default_rng(0)
    x, w = (small_integers(rng, (2, 70_000, n), "f4") for n in (3, 1))
    Served.call("conv", x, w).check()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sum_of_no_terms_is_its_bias(layout):
    x = np.ones((2, 5, 0) if layout == "channels_last" else (2, 0, 5), "f4")
    served = Served.call(
        "conv", x, np.ones((2, 0, 3), "f4"), np.array([0.1, 257], "f4"), layout=layout
    )
    served.check()
    assert_rounded(served.on(served.operands), served.plain())


def test_more_batch_axes_than_a_driver_takes():
    x = whole(np.random.default_rng(0), *[2] * 13, 3).swapaxes(0, 1)
    Served.call("conv", x, x[(0,) * 11]).check()
    Served.call("avg_pool", x, (2,)).check()
    assert_same(widened(narrow(x)), x)


def large_calls():
    rng = np.random.default_rng(0)
    x = nearest(rng.standard_normal((1, 4, 256, 256), "f4"))
    w, half, pads = x[0, :, :4, :9].reshape(4, 4, 3, 3), x[..., ::2, ::2], {"padding": 1}
    same = {"padding": "same", "padding_mode": "reflect"}
    return {
        "conv": ((x, w), pads),
        "conv_transpose": ((half, w), {"stride": 2}),
        "conv_grad_input": ((x, w, x.shape), same),
        "conv_grad_weight": ((x, x, (3, 3)), pads),
        "local_conv": ((x.reshape(-1, 4, 4, 4), x.ravel()[:256].reshape(4, 4, 4, 4, 1, 1)), {}),
        "correlate": ((x, x[0, 0, :5, :5]), same),
        "correlate_separable": ((x, [x[0, 0, 0, :9]] * 2), same),
        "im2col": ((x, (2, 2)), {"stride": 2}),
        "col2im": ((x.reshape(1, 4, -1), (1, 1, 257, 257), (2, 2)), {}),
        "pad": ((x, ((0, 0), (0, 0), (1, 1), (1, 1))), {}),
        "max_pool": ((x, 3), {"stride": 2, "return_indices": True}),
        "min_pool": ((x, 15), {"stride": 1}),
        "avg_pool": ((x, 3), {"stride": 1}),
        "lp_pool": ((x, 2), {}),
        "var_pool": ((x, 2), {}),
        "median_pool": ((x, 3), {}),
        "adaptive_avg_pool": ((x, (7, 7)), {}),
        "adaptive_max_pool": ((x, (7, 7)), {}),
        "max_unpool": ((half, np.zeros(half.shape, int), x.shape), {}),
        "max_pool_grad": ((half, x, 2), {}),
        "avg_pool_grad": ((half, x.shape, 2), {}),
    }


LARGE_CALLS = large_calls()


@pytest.mark.parametrize("name", LARGE_CALLS)
def test_no_image_is_copied_and_threads_change_no_bit(name):
    arguments, options = LARGE_CALLS[name]
    with planning(temporary_bytes=1 << 17, thread_cycles=0):
        served = Served.call(name, *arguments, **options)
        cells = served.cells()
        with ck.config(threads=3):
            several = as_tuple(served.on(cells))
        with ck.config(threads=1):
            served.on(cells)
            one, peak = traced(lambda: as_tuple(served.on(cells)))
        want = as_tuple(served.plain())[0]
    np.testing.assert_allclose(wide(one[0]), want, rtol=2**-8, atol=1e-5 * np.abs(want).max())
    assert [a.tobytes() for a in one] == [a.tobytes() for a in several]
    # A float32 copy of an image takes 1 MiB, and a bfloat16 one half of that.
    assert peak - sum(a.nbytes for a in one) < 400 << 10
