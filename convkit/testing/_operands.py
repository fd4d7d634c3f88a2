"""The arrays of a case: their values, and how they lie in memory.

Both are made by running a line of NumPy code. A report prints that line, so it stays short for an
array of any size, and cannot differ from what the candidate was given.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import convkit
from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray

GAP = 7  # what lies between the cells of a view
_MOST_LISTED = 36
_SCALES = {"noise": "", "large": " * 2**16", "small": " / 2**16", "huge": " * 1e37"}

# How the cells of an array `{a}` can lie, other than in C order. The first two leave gaps.
LAYOUTS = {
    "stepped": "np.stack([{a}, np.full_like({a}, {gap})], {axis} + 1)[{before}:, 0]",
    "cropped": "np.concatenate([{a}, np.full_like({a}, {gap})], {axis})[{before}:{length}]",
    "reversed": "np.flip(np.flip({a}, {axis}).copy(), {axis})",
    "transposed": "{a}.T.copy().T",
    "moved": "np.moveaxis(np.moveaxis({a}, {axis}, -1).copy(), -1, {axis})",
}


def _run(code: str, **arrays: NDArray) -> NDArray:
    return eval(code, {"np": np, "ck": convkit, **arrays})


def literal(value: Any) -> str:
    """Code for an argument that is no array."""
    if isinstance(value, list | tuple):
        inner = ", ".join(map(literal, value))
        return f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
    if isinstance(value, type | np.dtype):
        return repr(np.dtype(value).name)
    if isinstance(value, np.ndarray | np.generic):
        return literal(value.tolist())
    if isinstance(value, complex) and not np.isfinite(value):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, float):
        return repr(value).replace("nan", "np.nan").replace("inf", "np.inf")
    return repr(value)


@dataclass(frozen=True, eq=False)
class Operand:
    """An array argument."""

    values: NDArray
    recipe: str | None = None  # code that gives the values
    view: str | None = None  # code that lays out an array `{a}` of them

    @classmethod
    def of(cls, recipe: str) -> "Operand":
        return cls(_run(recipe), recipe)

    def with_cells(self, cells: tuple[float, ...], count: int, seed: int) -> "Operand":
        """With each of `cells` in `count` scattered places."""
        size, shape = self.values.size, self.values.shape
        order = f"np.random.default_rng({seed}).permutation({size}).reshape({shape})"
        typed = f"np.array({literal(list(cells))}, {self.values.dtype.name!r})"
        recipe = f"np.choose({order} // {count}, [*{typed}, {{a}}], mode='clip')"
        planted = _run(recipe.format(a="a"), a=self.values).astype(self.values.dtype)
        return Operand(planted, recipe.format(a=self.recipe))

    def mirrored(self, box: bool) -> "Operand":
        """Symmetric on every axis; or, as a `box`, all of its first value."""
        halves = [[0 if box else min(i, n - 1 - i) for i in range(n)] for n in self.values.shape]
        return Operand.of(f"np.ascontiguousarray(({self.recipe})[np.ix_(*{halves})])")

    def laid_out(self, layout: str, axis: int) -> "Operand":
        """As one of `LAYOUTS`, along `axis`."""
        length, before = self.values.shape[axis], ":, " * axis
        view = LAYOUTS[layout].format(a="{a}", gap=GAP, axis=axis, before=before, length=length)
        return replace(self, view=view)

    def fresh(self) -> NDArray:
        """A new array to hand to a candidate."""
        copy = self.values.copy()
        return copy if self.view is None else _run(self.view.format(a="a"), a=copy)

    def code(self) -> str:
        """An expression for the values: a list of them, if that is short."""
        if self.recipe and self.values.size > _MOST_LISTED:
            return self.recipe
        return f"np.array({literal(self.values.tolist())}, {self.values.dtype.name!r})"


def _whole_numbers(style: str, dtype: DType, largest: int | None) -> tuple[int, int]:
    """The least and the most of a style. `largest` is None for an integer type's whole range."""
    signed = dtype.kind not in "bu"
    if dtype.kind == "b":
        return 0, 1
    if style in ("ties", "negative"):
        return {"ties": (-4 * signed, 4), "negative": (-9, -1)}[style]
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    if largest is not None:
        least, most = -largest * signed, largest
    if style == "high":
        return most - most // 8, most
    return (least, least + 1) if style == "low" else (least, most)


def draw(style: str, shape: Shape, dtype: DType, seed: int, largest: int | None) -> Operand:
    """An array whose values are in one `style`."""
    size = math.prod(shape)

    def part(index: int) -> str:
        rng = f"np.random.default_rng({2 * seed + index})"
        noise = f"{rng}.standard_normal({shape})"
        if style == "counting":
            counting = f"np.arange({index * size}, {index * size + size}).reshape({shape}) % 11 + 1"
            return f"({counting}) % 2" if dtype.kind == "b" else counting
        if style == "halves":
            return f"{rng}.integers(-600, 600, {shape}) / 2"
        if style == "offset":
            return f"{noise} + {'1e8' if np.finfo(dtype).bits >= 64 else '1e4'}"
        if style in _SCALES and dtype.kind in "fc":
            return noise + _SCALES[style]
        least, most = _whole_numbers(style, dtype, largest)
        wide = "uint64" if dtype.kind == "u" else "int64"
        if style == "ends":
            ends = sorted({least, least + 1, 0, 1, most - 1, most})
            return f"{rng}.choice(np.array({ends}, {wide!r}), {shape})"
        return f"{rng}.integers({least}, {most}, {shape}, {wide!r}, endpoint=True)"

    values = f"{part(0)} + 1j * ({part(1)})" if dtype.kind == "c" else part(0)
    return Operand.of(f"({values}).astype({(dtype.name if dtype.isnative else dtype.str)!r})")
