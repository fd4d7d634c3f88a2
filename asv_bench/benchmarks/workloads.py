"""The rows of a workloads file, their operands, and convkit's call for each."""

import functools
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import convkit as ck

FOLDER = Path(__file__).resolve().parent.parent
PREPARED = ("conv", "conv_transpose")
CONVOLUTIONS = (*PREPARED, "conv_grad_input", "conv_grad_weight")
POOLS = ("max_pool", "avg_pool")


def random(shape, dtype="float32", seed=0):
    """Standard normal values; small ones for an integer type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(0, 16, shape, dtype)
    if dtype.kind == "c":
        return (random(shape, "f4", seed) + 1j * random(shape, "f4", seed + 100)).astype(dtype)
    return rng.standard_normal(shape, np.float32).astype(dtype, copy=False)


@dataclass(frozen=True)
class Row:
    """One timed call. `x` is the image's shape, with one batch and one channel axis.

    For `conv_transpose`, `x` is the input's shape, and `filters` counts the result's channels.
    """

    name: str
    op: str
    x: tuple
    kernel: tuple = ()
    filters: int = 0
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    layout: str = "channels_first"
    order: str = "CFO"
    mode: str = "constant"
    dtype: str = "float32"

    @property
    def ndim(self):
        return len(self.x) - 2

    @property
    def channels_last(self):
        return self.layout == "channels_last"

    @property
    def channels(self):
        return self.x[-1 if self.channels_last else 1]

    @property
    def spatial_axes(self):
        first = 1 if self.channels_last else 2
        return tuple(range(first, first + self.ndim))

    @property
    def spatial(self):
        return tuple(self.x[axis] for axis in self.spatial_axes)

    @property
    def window(self):
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    @property
    def output(self):
        """Windows on each spatial axis."""
        return ck.Geometry(self.spatial, self.kernel, **self.window).output_shape

    @property
    def unreached(self):
        """Padded cells after the last window: the `output_padding` of the transpose."""
        return tuple(
            (n + 2 * self.padding - self.dilation * (k - 1) - 1) % self.stride
            for n, k in zip(self.spatial, self.kernel)
        )

    @property
    def w_shape(self):
        return (self.filters, self.channels // self.groups, *self.kernel)

    def as_gradient(self):
        """The `conv_grad_input` row with the operands and result of this `conv_transpose` row."""
        spatial = [
            (n - 1) * self.stride + self.dilation * (k - 1) + 1 - 2 * self.padding
            for n, k in zip(self.spatial, self.kernel)
        ]
        x = self._image(self.filters, spatial)
        return replace(self, op="conv_grad_input", x=x, filters=self.channels)

    def _image(self, channels, spatial):
        return (self.x[0], *((*spatial, channels) if self.channels_last else (channels, *spatial)))

    @property
    def flops(self):
        """Real operations of the direct algorithm; 0 where the row multiplies nothing."""
        if self.op not in CONVOLUTIONS:
            return 0
        if self.op == "conv_transpose":
            return self.as_gradient().flops
        products = self.x[0] * math.prod(self.output) * math.prod(self.w_shape)
        return products * (8 if np.dtype(self.dtype).kind == "c" else 2)

    def operands(self):
        """The arrays that convkit's function takes, in its order."""
        if self.op == "conv_transpose":
            return self.as_gradient().operands()
        if self.op == "col2im":
            parts = {"C": (self.channels,), "F": self.kernel, "O": self.output}
            shapes = [(self.x[0], *(n for letter in self.order for n in parts[letter]))]
        elif self.op in CONVOLUTIONS:
            y = self._image(self.filters, self.output)
            shapes = {
                "conv": [self.x, self.w_shape],
                "conv_grad_input": [y, self.w_shape],
                "conv_grad_weight": [y, self.x],
            }[self.op]
        else:
            shapes = [self.x]
        return [random(shape, self.dtype, seed) for seed, shape in enumerate(shapes)]

    def call(self, operands):
        """convkit's call, ready to run."""
        if self.op == "pad":
            return functools.partial(
                ck.pad, *operands, self.padding, self.mode, axes=self.spatial_axes
            )
        options = dict(self.window, layout=self.layout)
        if self.op in CONVOLUTIONS:
            options["groups"] = self.groups
        elif self.op not in POOLS:
            options["order"] = self.order
        sizes = {"conv_grad_input": (self.x,), "col2im": (self.x, self.kernel)}
        sizes |= dict.fromkeys(PREPARED, ())
        return functools.partial(
            getattr(ck, self.op), *operands, *sizes.get(self.op, (self.kernel,)), **options
        )

    def prepared_call(self, operands):
        """The call of a row whose op is in `PREPARED`, with its weights packed ahead."""
        x, w = operands
        prepare = ck.PreparedConv if self.op == "conv" else ck.PreparedConvTranspose
        layer = prepare(w, **self.window, layout=self.layout, groups=self.groups)
        return functools.partial(layer, x)


def load(path=FOLDER / "workloads.jsonl", kind=Row):
    """The rows of a file that holds one JSON object a line."""
    records = map(json.loads, filter(str.strip, Path(path).read_text().splitlines()))
    return [
        kind(**{key: tuple(v) if isinstance(v, list) else v for key, v in record.items()})
        for record in records
    ]
