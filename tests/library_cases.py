"""Random valid calls of every array function, for running on each array library."""

import functools
import operator
from dataclasses import dataclass

import numpy as np
from strategies import LAYOUTS, MODES, ORDERS, PADDING_NAMES, small_integers

import convkit as ck

ORDERED_POOLS = ("max_pool", "min_pool", "median_pool", "quantile_pool")
WINDOW_POOLS = (*ORDERED_POOLS, "avg_pool", "lp_pool", "var_pool")
# Those that follow a Dask array's spatial chunks, and those that need each plane whole.
HALO_FUNCTIONS = (
    "pad", "im2col", "col2im", "conv", "local_conv", "conv_transpose", "conv_grad_input",
    "conv_grad_weight", "correlate", "convolve", "correlate_separable", *WINDOW_POOLS,
)  # fmt: skip
PLANE_FUNCTIONS = (
    "adaptive_max_pool", "adaptive_avg_pool", "max_unpool", "max_pool_grad", "avg_pool_grad",
    "mapped.conv", "mapped.conv_grad_input", "mapped.conv_grad_weight", "mapped.max_pool",
    "mapped.avg_pool", "mapped.max_pool_grad", "mapped.avg_pool_grad",
)  # fmt: skip
FUNCTIONS = HALO_FUNCTIONS + PLANE_FUNCTIONS


@dataclass(eq=False)
class Call:
    """``name(*arrays, *args, **options)``."""

    name: str
    arrays: list
    args: tuple
    options: dict

    def on(self, *arrays, module=ck):
        if self.name == "correlate_separable":
            arrays = (arrays[0], arrays[1:])
        return operator.attrgetter(self.name)(module)(*arrays, *self.args, **self.options)

    @functools.cached_property
    def want(self):
        return as_tuple(self.on(*self.arrays, module=ck.reference))

    @property
    def may_need_whole_planes(self):
        """The adjoints of the other padding modes, and of an overhang on a crop, have no halo."""
        return self.name in ("col2im", "conv_grad_input") and (
            self.options["padding_mode"] != "constant" or self.options.get("ceil_mode", False)
        )

    def __repr__(self):
        arrays = [f"{a.dtype}{list(a.shape)}" for a in self.arrays]
        return f"{self.name}({arrays}, {self.args}, {self.options})"


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_close(got, want, note=""):
    """Equal shape and dtype; equal integers; floats within a few roundings."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype), note
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want, err_msg=str(note))
        return
    eps = float(np.finfo(want.dtype).eps) * (1 if want.dtype == np.float16 else 16)
    np.testing.assert_allclose(got, want, rtol=eps, atol=eps * 4, err_msg=str(note))


class _Draw:
    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, np.dtype(dtype)
        self.rank = self.pick((1, 1, 2, 2, 3))
        taps, cells = {1: (self.pick((5, 20)), 30), 2: (4, 9), 3: (3, 5)}[self.rank]
        self.spatial, self.kernel = self.each(1, cells), self.each(1, taps)
        pads = tuple(zip(self.each(-2, taps + 2), self.each(-2, taps + 2)))
        self.window = {
            "stride": self.each(1, self.pick((2, 4, 4, 18))),
            "padding": self.pick(PADDING_NAMES) if self.pick((0, 0, 1)) else pads,
            "dilation": self.each(1, self.pick((1, 3))),
        }
        self.layout = self.pick(LAYOUTS)
        self.batch = self.pick([(), (1,), (2,), (3,), (2, 2)] * 4 + [(0,)])
        self.channels = self.pick((1, 2, 3))

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.pick((False, True))

    def each(self, low, high):
        return tuple(self.rng.integers(low, high + 1, self.rank).tolist())

    def data(self, shape):
        return small_integers(self.rng, shape, self.dtype)

    def shape(self, spatial, channels=None):
        channels = self.channels if channels is None else channels
        last = self.layout == "channels_last"
        return (*self.batch, *spatial, channels) if last else (*self.batch, channels, *spatial)

    def image(self, channels=None):
        return self.data(self.shape(self.spatial, channels))

    def spiked(self, x):
        """`x` with a few NaNs and infinities, where its type has them."""
        if x.dtype.kind == "f" and x.size and self.flag():
            x.flat[self.rng.integers(x.size, size=4)] = np.nan, np.nan, -np.inf, np.inf
        return x

    def modes(self):
        return self.pick(MODES) if self.flag() else tuple(self.pick(MODES) for _ in self.kernel)

    def on_axes(self):
        """An array with one more axis than the window has, and the window's axes in any order."""
        axes = tuple(self.rng.permutation(self.rank + 1)[: self.rank].tolist())
        shape = [self.spatial[axes.index(i)] if i in axes else 3 for i in range(self.rank + 1)]
        return self.spiked(self.data(shape)), axes

    def saturation(self):
        """The options of a saturated result, one time in three."""
        if self.dtype.kind == "c" or self.pick((1, 1, 0)):
            return {}
        dtype = self.pick(("u1", "i1", "u2", "i4", "u8", "i8"))
        return {"saturate": True, "dtype": dtype, "fill_value": self.pick((0, -3, 2.5, 300))}

    def output(self, **options):
        return ck.Geometry(self.spatial, self.kernel, **self.window, **options).output_shape


def _lowering(name, d):
    if name == "pad":
        options = {"mode": d.pick(MODES), "constant_values": [(1, 0)] * (d.rank - 1) + [(0, 1)]}
        return [d.data(d.spatial)], (tuple(zip(d.each(-4, 12), d.each(-4, 12))),), options
    options = dict(d.window, layout=d.layout, ceil_mode=d.flag(), order=d.pick(ORDERS))
    options["padding_mode"] = d.pick(("constant", *MODES))
    x = d.image() if d.pick((1, 1, 0)) else d.data(d.spatial)
    if name == "im2col":
        return [x], (d.kernel,), dict(options, flatten=d.flag(), fill_value=1)
    arrays = [d.data(ck.reference.im2col(x, d.kernel, flatten=d.flag(), **options).shape)]
    if d.flag():
        weights = d.rng.integers(0, 3, d.kernel).astype("f4") if d.flag() else None
        options.update(reduce="mean", fill_value=7, weights=weights)
    return arrays, (x.shape, d.kernel), options


def _filter(name, d):
    x, axes = d.on_axes()
    kernels = map(d.data, [(k,) for k in d.kernel] if "separable" in name else [d.kernel])
    return [x, *kernels], (), dict(d.window, axes=axes, padding_mode=d.modes(), **d.saturation())


def _convolution(name, d):
    mode = {"padding_mode": d.pick(("constant", *MODES))}
    options = dict(d.window, layout=d.layout)
    if name == "local_conv":
        w = d.data((2, *d.output(), d.channels, *d.kernel))
        return [d.image(), w, d.data(w.shape[: d.pick((1, 1 + d.rank))])], (), options
    groups = options["groups"] = d.pick((1, 1, 2, 3))
    filters = groups * d.pick((1, 2))
    x, w = d.image(groups * d.channels), d.data((filters, d.channels, *d.kernel))
    y = d.data(d.shape(d.output(), filters))
    if name == "conv_transpose":
        return [y, w, d.data((groups * d.channels,))], (), dict(options, output_shape=d.spatial)
    options.update(mode, flip=d.flag(), fill_value=1)
    if name == "conv":
        return [d.spiked(x), w, d.data((filters,))], (), options
    if name == "conv_grad_input":
        return [y, w], (x.shape,), options
    return [y, x], (d.kernel,), dict(options, fill_value=1 - 2j if x.dtype.kind == "c" else 1)


def _pool(name, d):
    x = d.spiked(d.image())
    if name.startswith("adaptive"):
        indices = {"return_indices": d.flag()} if "max" in name else {}
        return [x], (d.each(1, d.pick((2, 7))),), dict(layout=d.layout, **indices)
    if name == "max_unpool":
        y = d.data(d.shape(d.kernel))
        indices = d.rng.integers(-1, np.prod(d.spatial), y.shape)
        return [y, indices], (x.shape,), {"layout": d.layout, "spatial_ndim": d.rank}
    options = dict(d.window, layout=d.layout, ceil_mode=d.flag())
    dy = d.data(d.shape(d.output(ceil_mode=options["ceil_mode"])))
    if "avg" in name:
        options.update(count_include_pad=d.flag(), divisor=d.pick((None, None, 4)))
    if name in ("max_pool", "min_pool"):
        options["return_indices"] = d.flag()
    if name == "lp_pool":
        options["p"] = d.pick((1, 2, 3, 1.5))
    if name == "avg_pool_grad":
        return [dy], (x.shape, d.kernel), options
    if name == "max_pool_grad":
        return [dy, x], (d.kernel,), options
    if name == "var_pool":
        options["ddof"] = d.pick((0, 1, 1.5))
    size = d.kernel
    if d.flag():
        x, size = _pool_options(name, d, x, options)
    q = [d.pick((0, 0.29, 0.5, 0.9, 1))] if name == "quantile_pool" else []
    return [x], (size, *q), options


def _pool_options(name, d, x, options):
    """Add the options that all the window pools take. Returns `x` and the kernel's size."""
    if d.flag():
        x, options["axes"] = d.on_axes()
        del options["layout"]
    options["fill_value"] = d.pick((0, 1, np.nan) if d.dtype.kind == "f" else (0, 1))
    if name != "var_pool":  # Rounding decides on which side of a tie a variance falls.
        options.update(d.saturation())
    if "dtype" not in options and d.pick((0, 0, 1)):
        options["dtype"] = np.result_type(d.dtype, "f8")
    if options.get("return_indices"):
        return x, d.kernel
    options.update(padding_mode=d.modes() if d.flag() else None, skip_nan=d.flag())
    return x, d.rng.random(d.kernel) < 0.6 if d.flag() else d.kernel


def _mapped(name, d):
    g = ck.ConvolveGeometry(
        d.spatial,
        d.kernel,
        map_count=d.each(1, 3),
        stride=d.window["stride"],
        dilation=d.window["dilation"],
        sharing=[d.flag() for _ in d.kernel],
        ceil_out_dim=d.flag(),
        groups=d.pick((1, 1, 2)),
        **({"auto_pad": True} if d.flag() else {"lower_pad": d.each(0, 3), "upper_pad": 1}),
    )
    x, y = d.data(d.batch + g.input_shape), d.data(d.batch + g.output_shape)
    w = d.data((g.kernel_count, *g.kernel_shape))
    arrays = {
        "conv": [x, w],
        "conv_grad_input": [y, w],
        "conv_grad_weight": [y, x],
        "max_pool_grad": [y, x],
        "avg_pool_grad": [y],
    }.get(name.partition(".")[2], [x])
    return arrays, (g,), {"count_include_pad": d.flag()} if "avg" in name else {}


def random_call(name, rng, dtype):
    """A call that the reference accepts, on small whole numbers of `dtype`."""
    if ("max" in name or name in ORDERED_POOLS) and np.dtype(dtype).kind == "c":
        dtype = np.finfo(dtype).dtype
    makers = {"mapped": _mapped, "pool": _pool, "correlate": _filter, "convolve": _filter}
    makers["conv"] = _convolution
    make = next((maker for word, maker in makers.items() if word in name), _lowering)
    for _ in range(1000):
        try:
            call = Call(name, *make(name, _Draw(rng, dtype)))
            if call.want:
                return call
        except ValueError:  # The window does not fit.
            continue
    raise AssertionError(f"The reference refused every call of {name}.")


def random_chunks(rng, array, axes=None):
    """Uneven Dask chunks on `axes` (by default all), some of them empty."""
    chunks, most = [], 4 if array.ndim <= 3 else 3 if array.ndim <= 5 else 2
    for axis, n in enumerate(array.shape):
        cuts = rng.integers(0, n + 1, rng.integers(most) if axes is None or axis in axes else 0)
        chunks.append(tuple(np.diff([0, *np.sort(cuts), n]).tolist()))
    return tuple(chunks)
