"""The rows of filters.jsonl, their operands, and convkit's call for each."""

import dataclasses
import functools

import numpy as np

import convkit as ck

from . import workloads

TRUNCATE = 4  # SciPy's default reach of a Gaussian, in sigmas


@dataclasses.dataclass(frozen=True)
class FilterRow:
    """One timed call of `convkit.ndimage`, or of `var_pool`, with SciPy's "reflect" border.

    The window is a Gaussian of `sigma`, a box of side `size`, or a disk or ball of `radius`.
    """

    name: str
    op: str
    x: tuple
    dtype: str = "float32"
    sigma: float = 0
    size: int = 0
    radius: int = 0
    axes: tuple = ()

    flops = 0  # A filter's work depends on its algorithm.

    def __post_init__(self):
        if self.side % 2 == 0:
            raise ValueError(
                f"{self.name} has size={self.size}. Give an odd size: the peers centre even "
                "windows differently."
            )
        object.__setattr__(self, "axes", tuple(self.axes or range(len(self.x))))

    @property
    def side(self):
        """The window's length on each of `axes`."""
        return self.size or 2 * (self.radius or int(TRUNCATE * self.sigma + 0.5)) + 1

    @property
    def window(self):
        """The window's length on every axis of `x`."""
        return tuple(self.side if axis in self.axes else 1 for axis in range(len(self.x)))

    @property
    def interior(self):
        """The index of the results whose windows hold no padding."""
        return tuple(slice(k // 2, n - k // 2) for n, k in zip(self.x, self.window))

    @property
    def is_integer(self):
        return np.dtype(self.dtype).kind in "iu"

    @property
    def truncations(self):
        """How often SciPy's `ndimage` and CuPy's truncate an integer result: after each pass."""
        passes = len(self.axes)
        return {"gaussian_filter": passes, "uniform_filter": passes, "correlate": 1}.get(self.op, 0)

    def footprint(self):
        """The true cells of a box, disk or ball, on `axes`."""
        offsets = np.indices((self.side,) * len(self.axes)) - self.radius
        return np.logical_or(not self.radius, (offsets**2).sum(0) <= self.radius**2)

    def operands(self):
        """Noise over an integer type's range, or standard normal; for `correlate`, a kernel too.

        The kernel is dense noise, so no outer product. Beside integers it is a weighted mean.
        """
        rng = np.random.default_rng(0)
        if self.is_integer:
            limits = np.iinfo(self.dtype)
            x = rng.integers(limits.min, limits.max, self.x, self.dtype, endpoint=True)
        else:
            x = rng.standard_normal(self.x, self.dtype)
        if self.op != "correlate":
            return [x]
        shape = (self.side,) * len(self.axes)
        if not self.is_integer:
            return [x, rng.standard_normal(shape, self.dtype)]
        kernel = rng.random(shape, np.float32)
        return [x, kernel / kernel.sum()]

    def call(self, operands, ndimage=None):
        """convkit's call, ready to run, or the same call of another `ndimage` module."""
        if self.op == "var_pool":
            border = {"padding": "same", "padding_mode": "symmetric"}
            return functools.partial(
                ck.var_pool, *operands, self.size, stride=1, axes=self.axes, **border
            )
        options = {"axes": self.axes} if len(self.axes) < len(self.x) else {}
        if self.sigma:
            options["sigma"] = self.sigma
        elif self.radius:
            options["footprint"] = self.footprint()
        elif self.op != "correlate":
            options["size"] = self.size
        return functools.partial(getattr(ndimage or ck.ndimage, self.op), *operands, **options)

    def shrunken(self):
        """The same window on an array that is only a little larger than it."""
        shape = tuple(min(n, k + 15) for n, k in zip(self.x, self.window))
        return dataclasses.replace(self, x=shape)


def load(path=workloads.FOLDER / "filters.jsonl"):
    return workloads.load(path, FilterRow)
