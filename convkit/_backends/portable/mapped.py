"""The convolutions of `convkit.mapped`, from each axis's table of cells; no maps are built.

On each axis, an output coordinate splits into (group, map of the group, window). The weights
depend on the first two, and the input on the first and last; an unshared axis's weights depend
on the window too. What both depend on indexes a stack of matrix products.
"""

import math
from collections.abc import Iterator, Sequence

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import NDArray
from convkit._backends.portable import cells, windows
from convkit._backends.portable.convolution import product
from convkit._backends.portable.library import Library
from convkit._backends.portable.windows import Slide
from convkit._backends.specs import MappedSpec

# An index's letter (batch, group, map, window or tap) and its axis.
Label = tuple[str, int]


class _Stack:
    """The image, weights and output as stacks of matrices, for one subkernel."""

    def __init__(self, lib: Library, spec: MappedSpec, subkernel: Sequence[Slide]) -> None:
        self.lib, self.spec, self.subkernel = lib, spec, subkernel
        axes = spec.geometry.axes
        self.sizes: dict[Label, int] = {("b", 0): math.prod(spec.batch)}
        self.tables: list[NDArray] = []
        for i, (a, slide) in enumerate(zip(axes, subkernel)):
            groups = a.groups if a.maps % a.groups == 0 else a.maps
            lengths = (groups, a.maps // groups, a.windows, len(slide.taps))
            self.sizes.update({(letter, i): n for letter, n in zip("gmwt", lengths)})
            table = windows.taps_of(a.cells(), [slide])
            self.tables.append(table.reshape(lengths)[:, 0].ravel())

        def each(letters: str) -> list[Label]:
            return [(letter, i) for i in range(len(axes)) for letter in letters]

        shared = [("w", i) for i, a in enumerate(axes) if a.shared]
        stack = [label for label in each("gw") if label not in shared]
        places = [("b", 0), *shared]
        # For each array: its own indices in order, and the three axes of its stack.
        self.forms = {
            "x": ([("b", 0), *each("gwt")], (stack, each("t"), places)),
            "y": ([("b", 0), *each("gmw")], (stack, each("m"), places)),
            "w": (
                [label for label in each("gmw") if label not in shared] + each("t"),
                (stack, each("m"), each("t")),
            ),
        }

    def _reorder(self, array: Array, old: list[Label], new: list[Label], shape: Shape) -> Array:
        xp = self.lib.xp
        old, new = ([label for label in order if self.sizes[label] != 1] for order in (old, new))
        array = xp.reshape(array, tuple(self.sizes[label] for label in old))
        return xp.reshape(xp.permute_dims(array, tuple(map(old.index, new))), shape)

    def stacked(self, name: str, array: Array) -> Array:
        own, (a, b, c) = self.forms[name]
        shape = tuple(math.prod(self.sizes[label] for label in part) for part in (a, b, c))
        return self._reorder(array, own, a + b + c, shape)

    def unstacked(self, name: str, matrices: Array, shape: Shape) -> Array:
        own, (a, b, c) = self.forms[name]
        return self._reorder(matrices, a + b + c, own, shape)

    def columns(self, x: Array) -> Array:
        for axis, table in enumerate(self.tables, -len(self.tables)):
            x = cells.gather(self.lib, x, axis, table)
        return self.stacked("x", x)

    def image(self, columns: Array) -> Array:
        """The adjoint of `columns`."""
        x = self.unstacked("x", columns, (*self.spec.batch, *map(len, self.tables)))
        for axis, table in enumerate(self.tables, -len(self.tables)):
            x = cells.scatter_add(self.lib, x, axis, table, self.spec.geometry.input_shape[axis])
        return x


def _stacks(lib: Library, spec: MappedSpec) -> Iterator[_Stack]:
    g = spec.geometry
    places = math.prod(spec.batch) * math.prod(a.groups * a.windows for a in g.axes)
    size = cells.taps_per_subkernel(math.prod(g.kernel_shape), places)
    whole = [Slide(range(a.kernel), a.stride, a.dilation, a.windows, a.size) for a in g.axes]
    return (_Stack(lib, spec, subkernel) for subkernel in windows.subkernels(whole, size))


def _operands(lib: Library, spec: MappedSpec, first: Array, second: Array) -> tuple[Array, Array]:
    first, second = (lib.cast(a, lib.summing(spec.dtype)) for a in (first, second))
    return first, lib.xp.conj(second) if spec.conjugate else second


def conv(lib: Library, spec: MappedSpec, x: Array, w: Array) -> Array:
    x, w = _operands(lib, spec, x, w)
    total = None
    for s in _stacks(lib, spec):
        term = product(lib, s.stacked("w", windows.taps_of(w, s.subkernel)), s.columns(x))
        total = term if total is None else total + term
    return lib.finish(s.unstacked("y", total, spec.shape), spec.dtype)


def conv_grad_input(lib: Library, spec: MappedSpec, dy: Array, w: Array) -> Array:
    dy, w = _operands(lib, spec, dy, w)
    total = None
    for s in _stacks(lib, spec):
        matrices = lib.xp.matrix_transpose(s.stacked("w", windows.taps_of(w, s.subkernel)))
        term = s.image(product(lib, matrices, s.stacked("y", dy)))
        total = term if total is None else total + term
    return lib.finish(total, spec.dtype)


def conv_grad_weight(lib: Library, spec: MappedSpec, dy: Array, x: Array) -> Array:
    dy, x = _operands(lib, spec, dy, x)
    parts = []
    for s in _stacks(lib, spec):
        part = product(lib, s.stacked("y", dy), lib.xp.matrix_transpose(s.columns(x)))
        parts.append(
            s.unstacked("w", part, (spec.shape[0], math.prod(windows.taps_shape(s.subkernel))))
        )
    return lib.finish(lib.xp.reshape(lib.xp.concat(parts, axis=-1), spec.shape), spec.dtype)
