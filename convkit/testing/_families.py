"""The operands of each family of array functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convkit._args import basic
from convkit._args.basic import Shape
from convkit._args.layout import column_order, in_column_order
from convkit._backends.operations import Cases
from convkit.testing._builder import Builder
from convkit.testing._cases import Case
from convkit.testing._choices import Choices
from convkit.testing._geometry import scales_length
from convkit.testing._operands import Operand
from convkit.testing._request import (
    ANY_PADDING,
    FOOTPRINT,
    SAFE_PINS,
    VIEWS,
    Request,
)

_KERNEL_FORMS = (*[None] * 5, "symmetric", "symmetric", "box", "outer")
_CLIPS = (None, "relu", (0, 6), (None, 1), (2, None))
_FLOAT_ACTIVATIONS = ("gelu", "silu", (-0.5, 1.5))


class _Families(Builder):
    """Each public method gives the positional arguments of a family, and may add keywords."""

    def _bare(self) -> Shape | None:
        """The shape of an array that has `axes`, if the case passes them."""
        spatial, rank = self.g.spatial_shape, self.g.ndim
        if not self.channels_last:
            others = range(rank + 1)
            self.offer(
                "axes", lambda: tuple(np.delete(others, self.pick("other", others)).tolist())
            )
        elif "axes" in self.options:
            self.keywords["axes"] = None
        if self.keywords.get("axes") is None:
            return None
        axes = basic.integers(self.keywords["axes"], "axes")
        counts = [self.batch] * ("batch" in self.pins) + [self.channels]
        # Enough axes that those counted from the front and from the back do not meet.
        ndim = max(max(*axes, -1) + 1 - min(*axes, 0), rank + len(counts))
        shape = dict(zip(basic.axis_numbers(axes, ndim), spatial))
        rest = [self.batch] * (ndim - rank - len(counts)) + counts
        self.planes = math.prod(rest)
        return tuple(shape[axis] if axis in shape else rest.pop(0) for axis in range(ndim))

    def _signal(self) -> Operand:
        """A bare array. Only a pin gives it axes in front."""
        shape = self._bare()
        if shape is None:
            leading = [self.pins[key] for key in ("batch", "channels") if key in self.pins]
            self.planes, shape = math.prod(leading), (*leading, *self.g.spatial_shape)
        return self.data(shape)

    def pad(self) -> dict[str, Any]:
        return {"x": self._signal(), "pad_width": self.g.pads}

    def _taps(self, shape: Shape) -> Operand:
        """A filter's weights, which are often symmetric. Under `saturate`, integers may meet
        fractions."""
        fractional = self.keywords.get("saturate") and self.dtype.kind in "iu"
        if fractional and self.pick("fractional", (False, True)):
            noise = self.array(shape, np.result_type(self.dtype, np.float32))
            taps = Operand.of(f"({noise.recipe} + 1) / {math.prod(shape)}")
        else:
            taps = self.array(shape)
        form = self.pick("kernel's form", _KERNEL_FORMS)
        return taps.mirrored(form == "box") if form in ("symmetric", "box") else taps

    def filter(self) -> dict[str, Any]:
        kernel = self.g.kernel_size
        separable = str(self.keywords.get("algorithm")).lower() == "separable"
        if not separable and self.pick("kernel's form", _KERNEL_FORMS) != "outer":
            return {"x": self._signal(), "kernel": self._taps(kernel)}
        # Factors of -1, 0, 1 and 2 give an outer product that every type holds exactly.
        least = 0 if self.dtype.kind in "bu" else -1
        rng = np.random.default_rng(self.seed())
        factors = [rng.integers(least, 3 - (axis > 3), k) for axis, k in enumerate(kernel)]
        product = functools.reduce(np.multiply.outer, factors)
        return {"x": self._signal(), "kernel": Operand(product.astype(self.dtype))}

    def separable_filter(self) -> dict[str, Any]:
        taps = self.terms
        # A term has more factors, each as large as a weight, so the values must suit a longer sum.
        self.terms *= 11 ** (self.g.ndim - 1)
        x, kernels = self._signal(), tuple(self._taps((k,)) for k in self.g.kernel_size)
        self.terms = taps
        return {"x": x, "kernels": kernels}

    def windows(self) -> dict[str, Any]:
        x, kernel = self.data(self._bare() or self.x_shape), self.g.kernel_size
        if not self.footprint:
            return {"x": x, "kernel_size": kernel}
        if FOOTPRINT in self.pins:
            return {"x": x, "kernel_size": Operand(self.pins[FOOTPRINT])}
        off_centre = sum(axis != k // 2 for axis, k in zip(np.indices(kernel), kernel))
        forms = [np.indices(kernel).sum(axis=0) == 0, off_centre <= 1, off_centre > 0]
        scattered = np.random.default_rng(self.seed()).random(kernel) < 0.6
        cells: Any = self.pick("corner, cross, ring or scattered", [*forms, *[scattered] * 4])
        if ANY_PADDING not in self.options:  # Leave no window without an input cell.
            cells.flat[0] |= self.g.ceil_mode or not cells.any()
            cells[tuple(k // 2 for k in kernel)] |= "padding" in self.pins
        return {"x": x, "kernel_size": Operand(cells)}

    def quantile(self) -> dict[str, Any]:
        q = self.pins["q"] if "q" in self.pins else self.pick("q", (0.5, 0, 1, 0.25, 0.29, 0.9))
        return {**self.windows(), "q": q}

    def bins(self) -> dict[str, Any]:
        """Bins that are few, that divide the axis, or that outnumber its cells."""
        spatial, most = self.g.spatial_shape, round(400 ** (1 / self.g.ndim))
        counts = []
        for axis, n in enumerate(spatial):
            dividing = (n // parts for parts in (4, 3, 2, 1) if n % parts == 0)
            fitting = [
                m for m in (1, 2, 3, 4, 5, 6, 7, 11, 13, *dividing, n + 1, 2 * n + 1) if m <= most
            ]
            counts.append(self.pick("bins", fitting, axis))
        if "output_size" in self.pins or self.pick("global", (False, False, False, True)):
            counts = self.pins.get("output_size", [1] * len(spatial))
        self.terms = math.prod(basic.ceil_div(n, m) + 1 for n, m in zip(spatial, counts))
        self.cells += self.planes * math.prod(counts) + 2000 * sum(counts)
        return {"x": self.data(self.x_shape), "output_size": tuple(counts)}

    def columns(self) -> dict[str, Any]:
        g, keywords = self.g, self.keywords
        order = column_order(keywords.get("order", "CFO"))
        shape = in_column_order(order, [self.batch], self.channels, g.kernel_size, g.output_shape)
        if keywords.get("reduce") == "mean":
            if keywords.get("fill_value") is None and not g.coverage().all():
                raise ValueError("A cell has no window over it, so its mean needs a fill_value.")
            real = np.finfo(self.dtype).dtype if self.dtype.kind in "fc" else np.int64
            ramp = 1 + np.arange(self.terms).reshape(g.kernel_size) % 29
            self.offer("weights", lambda: Operand(ramp.astype(real)))
        elif self.pins.get("weights") is not None:
            raise ValueError("weights need reduce='mean'.")
        elif "fill_value" in self.options:
            del keywords["fill_value"]
        cols = self.data(shape)
        return {"cols": cols, "input_shape": self.x_shape, "kernel_size": g.kernel_size}

    def _weights(self, inputs: int) -> Shape:
        """The shape of a convolution's weights. A sum runs over `inputs` channels of all groups."""
        self.terms *= inputs // self.groups
        return (self.filters, self.channels // self.groups, *self.g.kernel_size)

    def _activation(self) -> None:
        if "activation" in self.options:
            floats = _FLOAT_ACTIVATIONS * (self.dtype.kind == "f")
            clips = _CLIPS[: 1 if self.dtype.kind == "c" else None]
            self.keywords["activation"] = self.pick("activation", clips + floats)

    def convolution(self) -> dict[str, Any]:
        shape = self._weights(self.channels)
        if self.operation.cases is Cases.LOCAL_CONVOLUTION:
            shape = (self.filters, *self.g.output_shape, *shape[1:])
        self._activation()
        operands = {"x": self.data(self.x_shape), "w": self.array(shape)}
        self.offer("bias", lambda: self.array((self.filters,)))
        return operands

    def transposed_convolution(self) -> dict[str, Any]:
        g, shape = self.g, self._weights(self.filters)
        self._activation()
        operands = {
            "x": self.data(self.image(self.filters, g.output_shape)),
            "w": self.array(shape),
        }
        self.offer("bias", lambda: self.array((self.channels,)))
        if any(self.keywords.get("output_padding", ())) and "output_shape" in self.options:
            self.keywords["output_shape"] = None
        else:
            self.offer("output_shape", lambda: g.spatial_shape)
        if not self.keywords.get("output_shape"):
            if "output_padding" in self.options:
                free = not scales_length(self.pins.get("padding"))
                self.keywords["output_padding"] = tuple(
                    self.pick("output_padding", range(max(pair) if free else 1), axis)
                    for axis, pair in enumerate(zip(g.stride, g.dilation))
                )
            if any((a.windows - 1) * a.stride + a.span <= a.low + a.high for a in g._axes):
                raise ValueError("The pads crop the whole result.")
        return operands

    def input_gradient(self) -> dict[str, Any]:
        shape = self._weights(self.filters)
        dy = self.data(self.image(self.filters, self.g.output_shape))
        return {"dy": dy, "w": self.array(shape), "input_shape": self.x_shape}

    def weight_gradient(self) -> dict[str, Any]:
        self.terms = self.batch * math.prod(self.g.output_shape)
        return {"dy": self.array(self.image(self.filters, self.g.output_shape)), **self.windows()}

    def pool_gradient(self) -> dict[str, Any]:
        shape = self.image(self.channels, self.g.output_shape)
        if "x" in self.operation.data:
            return {"dy": self.array(shape), **self.windows()}
        kernel = self.g.kernel_size
        return {"dy": self.data(shape), "input_shape": self.x_shape, "kernel_size": kernel}

    def unpool(self) -> dict[str, Any]:
        """What a pool gave, so that windows which share a cell write the same value there."""
        g = self.g
        if "spatial_ndim" in self.options:
            self.keywords["spatial_ndim"] = g.ndim
        # Without spatial_ndim, max_unpool needs four axes.
        one = (1,) * (g.ndim == 1 and self.keywords.get("spatial_ndim") is None)
        shape = self.image(self.channels, one + g.spatial_shape)
        pooled = (
            f"ck.reference.max_pool({self.data(shape).recipe}.real, {one + g.kernel_size}, "
            f"stride={one + g.stride}, padding={(0,) * len(one) + g.pads}, "
            f"dilation={one + g.dilation}, layout={self.keywords.get('layout', 'channels_first')!r}"
            ", return_indices=True)"
        )
        y = Operand.of(f"{pooled}[0].astype({self.dtype.name!r})")
        return {"y": y, "indices": Operand.of(f"{pooled}[1]"), "input_shape": shape}


_FAMILIES: dict[Cases | None, Callable[[_Families], dict[str, Any]]] = {
    Cases.PAD: _Families.pad,
    Cases.FILTER: _Families.filter,
    Cases.SEPARABLE_FILTER: _Families.separable_filter,
    Cases.WINDOWS: _Families.windows,
    Cases.QUANTILE: _Families.quantile,
    Cases.BINS: _Families.bins,
    Cases.COLUMNS: _Families.columns,
    Cases.CONVOLUTION: _Families.convolution,
    Cases.LOCAL_CONVOLUTION: _Families.convolution,
    Cases.TRANSPOSED_CONVOLUTION: _Families.transposed_convolution,
    Cases.INPUT_GRADIENT: _Families.input_gradient,
    Cases.WEIGHT_GRADIENT: _Families.weight_gradient,
    Cases.POOL_GRADIENT: _Families.pool_gradient,
    Cases.UNPOOL: _Families.unpool,
}


def build(request: Request, choices: Choices) -> Case:
    """The valid call that these choices stand for. It raises ValueError if there is none.

    Most cases are valid as they are built, so one that the candidate skips costs no reference.
    """
    builder = _Families(request, choices)
    positional = _FAMILIES[request.operation.cases](builder)
    builder.result_type()
    case = Case(
        request.operation.name, positional, builder.keywords, builder.terms, builder.effort()
    )
    builder.destinations(case)
    if VIEWS in request.options:
        builder.views(case.positional)
        builder.views(case.keywords)
    if builder.pins.keys() - SAFE_PINS:
        _ = case.answer  # Only the reference knows what such a pin goes with.
        case.prepaid = True
    case.prepaid |= request.operation.cases is Cases.UNPOOL
    return case
