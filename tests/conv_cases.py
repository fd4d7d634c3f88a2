"""Random convolutions, and the machines that steer the CPU's planner down each of its paths."""

import contextlib
from dataclasses import dataclass
from unittest import mock

import numpy as np
from hypothesis import strategies as st
from machines import planning
from strategies import WindowCase, small_integers, window_cases

import convkit as ck
from convkit._backends.cpu.conv import forward, weight_grad

DIRECT_KERNELS = ("ByPixels", "ByFilters", "Strips", "LanewiseStrips")
# These serve only `depthwise_cases`, each in one layout.
PLANE_KERNELS = {"Planes": "channels_first", "LanewisePlanes": "channels_last"}
GRADIENT_KERNELS = ("Dots", "LanewiseDots", "Panels")
# Caches so small that even these cases are cut into many boxes, chunks and partial sums.
SEARCHING = {"box_cycles": 0, "search_cycles": 0}  # for boxes, however small the call is
CRAMPED = {"l1": 1 << 10, "l2": 4 << 10, "l3": 16 << 10, "partial_terms": 8}
CRAMPED |= {"temporary_bytes": 400, **SEARCHING}
machines = st.sampled_from([{}, CRAMPED, CRAMPED | {"chunk_terms": 7}])


@contextlib.contextmanager
def forcing(kernel, **changes):
    """Plan with this kernel, and fail if another runs in its place. Gives a list of its runs."""
    if kernel.endswith(("Strips", "Planes")):  # they take all the terms in one chunk
        changes["chunk_terms"] = 1 << 20
    module, name = (forward, "choose")
    if kernel in GRADIENT_KERNELS:
        module, name = weight_grad, "choose_gradient"
    choose, ran = getattr(module, name), []

    def chosen(*arguments):
        method = choose(*arguments)
        ran.append(type(method).__name__)
        return method

    with planning(method=kernel, **changes), mock.patch.object(module, name, chosen):
        yield ran
    assert set(ran) <= {kernel}


@dataclass(frozen=True)
class ConvCase:
    window: WindowCase  # its channels are those of one group
    groups: int
    filters: int  # of one group

    @property
    def options(self):
        return self.window.window | {"groups": self.groups}

    @property
    def x_shape(self):
        return self.window.shape_with(self.groups * self.window.channels)

    @property
    def w_shape(self):
        return (self.groups * self.filters, self.window.channels, *self.window.kernel)

    @property
    def y_shape(self):
        window = self.window
        options = {name: window.window[name] for name in ("stride", "padding", "dilation")}
        spatial = ck.Geometry(window.spatial, window.kernel, **options).output_shape
        return WindowCase(window.batch, 0, spatial, (), window.window).shape_with(self.w_shape[0])

    def arrays(self, seed, dtype, make=small_integers):
        """x, w, a bias and a y."""
        rng = np.random.default_rng(seed)
        shapes = (self.x_shape, self.w_shape, self.w_shape[:1], self.y_shape)
        return [make(rng, shape, dtype) for shape in shapes]


@st.composite
def conv_cases(draw, max_rank=5, modes=True):
    window = draw(window_cases(max_rank=max_rank, modes=modes, max_channels=4))
    wide = len(window.kernel) < 3
    groups = draw(st.sampled_from([1, 1, 2, 3, 9, 19] if wide else [1, 2]))
    filters = draw(st.sampled_from([1, 2, 5, 16, 21, 70] if wide and groups < 9 else [1, 2, 3]))
    return ConvCase(window, groups, filters)


@st.composite
def depthwise_cases(draw, layout):
    """What the bands of a plane serve, perhaps after an axis of one tap."""
    axes, stride = [], draw(st.integers(1, 2))
    short = stride == 1 and layout == "channels_last" and draw(st.booleans())
    heights, widths = ([1, 2], [2, 3]) if short else ([3, 3, 5, 7], [3, 3, 1, 2, 5, 7])
    for taps, dilation, longest in (
        (
            draw(st.sampled_from(heights)),
            draw(st.sampled_from([1, 1, 2, 5] if stride == 1 else [1])),
            20,
        ),
        (draw(st.sampled_from(widths)), draw(st.sampled_from([1, 1, 3])), 40),
    ):
        span = (taps - 1) * dilation + 1
        pads = draw(st.just((span // 2,) * 2) | st.tuples(*[st.integers(-1, span + 1)] * 2))
        reach = draw(st.integers(1, longest)) * stride + span + draw(st.integers(0, stride - 1))
        axes.append((max(4, reach - sum(pads)), taps, stride, dilation, pads))
        stride = draw(st.integers(1, 3)) if layout == "channels_last" else stride
    if draw(st.integers(0, 5)) == 0:
        axes.insert(0, (3, 1, draw(st.integers(1, 2)), 1, (1, 0)))
    spatial, kernel, stride, dilation, pads = zip(*axes)
    window = {"stride": stride, "padding": pads, "dilation": dilation, "layout": layout}
    window |= draw(st.sampled_from([{}, {}, {}, {"fill_value": 2}, {"padding_mode": "edge"}]))
    case = WindowCase(draw(st.sampled_from([(), (2,)])), 1, spatial, kernel, window)
    groups = draw(st.sampled_from([2, 5, 8, 19, 40]))
    return ConvCase(case, groups, draw(st.sampled_from([1, 1, 1, 2])))


@st.composite
def winograd_cases(draw):
    """Stride 1 and 2 to 5 taps on 1 to 3 axes, perhaps with an axis of one tap among them."""
    rank = draw(st.integers(1, 3))
    axes = []
    for _ in range(rank):
        taps, dilation = draw(st.integers(2, 5 - rank // 3)), draw(st.sampled_from([1, 1, 2, 3]))
        dilation = draw(st.sampled_from([dilation, dilation, 9])) if rank == 1 else dilation
        pads = draw(st.tuples(st.integers(0, 2), st.integers(-1, 2)))
        windows = dilation + draw(st.integers(1, (60, 14, 5)[rank - 1]))
        axes.append((max(2, windows + (taps - 1) * dilation - sum(pads)), taps, dilation, pads))
    if draw(st.integers(0, 4)) == 0:
        axes.insert(draw(st.integers(0, rank)), (2, 1, 1, (0, 1)))
    spatial, kernel, dilation, pads = zip(*axes)
    window = {
        "stride": 1,
        "padding": pads,
        "dilation": dilation,
        "layout": draw(st.sampled_from(["channels_first", "channels_last"])),
        "padding_mode": draw(st.sampled_from(["constant", "constant", "reflect", "wrap"])),
    }
    counts = st.sampled_from([1, 3, 8, 17, 40, 70] if rank < 3 else [1, 5, 18])
    case = WindowCase(draw(st.sampled_from([(), (2,)])), draw(counts), spatial, kernel, window)
    return ConvCase(case, draw(st.sampled_from([1, 1, 2])), draw(counts))


BOUNDS = {"f2": 1e-3, "f4": 1e-5, "c8": 1e-5, "f8": 1e-13, "c16": 1e-13}


def widened(array):
    return array.astype(np.result_type(array, np.float64))


def assert_accurate(got, want, scale=None):
    """The promised bound on the relative L2 error, against a result summed in float64."""
    assert got.shape == want.shape
    error = np.linalg.norm((got - want).ravel())
    assert error <= BOUNDS[got.dtype.str[1:]] * np.linalg.norm(
        (want if scale is None else scale).ravel()
    )
