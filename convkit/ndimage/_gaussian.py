"""Gaussians and their derivatives."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convkit._args import basic
from convkit._args.basic import Array, Ints, Shape
from convkit._args.conv import filter_algorithm
from convkit._args.dtypes import NDArray
from convkit._args.padding import Modes
from convkit._dispatch.tracing import compilable
from convkit._ext.core.cache import Cached, Memo
from convkit.ndimage import _arguments as arguments
from convkit.ndimage import _arithmetic as arithmetic
from convkit.ndimage import _sums as sums
from convkit.ndimage._call import Call, begin
from convkit.ndimage._windows import Side, Window, joined

Sigmas: TypeAlias = float | Sequence[float] | NDArray
Radii: TypeAlias = Ints | Sequence[int | None] | None

_FLOAT64 = np.dtype(np.float64)
_LEAST_SIGMA = 1e-15  # At or below it SciPy leaves an axis alone, whatever its order.
_MOST_KEPT_TAPS = 4096  # Longer kernels would swell the cache, and cost little beside their use.


class _Bell(NamedTuple):
    """The kernels of one axis: a row for each term."""

    sigma: float
    radius: int
    orders: Shape


class _Plan(NamedTuple):
    window: Window
    bells: tuple[_Bell, ...]  # for each axis of the window; none if no axis is filtered
    terms: int


def _in_single(curve: NDArray) -> NDArray:
    """Round a bell to float32, so that it still sums to 1 and repeated blurs do not drift.

    Two taps on its flanks take up the error: they are finer than the centre, and hardly change.
    """
    rounded = curve.astype(np.float32).astype(np.float64)
    flank = int(np.argmax(curve > curve.max() / 8))
    np.add.at(rounded, [flank, -1 - flank], (1 - rounded.sum()) / 2)
    return rounded


def _sample(bell: _Bell, single: bool) -> NDArray:
    """The n-th derivative, reversed, is the Gaussian times He_n(t) / sigma ** n."""
    t = np.arange(-bell.radius, bell.radius + 1) / bell.sigma
    curve = np.exp(-0.5 * t * t)
    rows = [np.zeros_like(t), curve / curve.sum()]
    for n in range(max(bell.orders)):
        rows.append((t * rows[-1] - n * rows[-2] / bell.sigma) / bell.sigma)
    if single:
        rows[1] = _in_single(rows[1])
    return np.array([rows[order + 1] for order in bell.orders])


_remembered = Cached(_sample)


def _filter(call: Call, plan: _Plan, cval: Any, algorithm: Any, norm: bool = False) -> Array:
    window, bells, terms = plan
    if bells:
        sample = _remembered if max(window.size) <= _MOST_KEPT_TAPS else _sample
        kernels = [sample(bell, call.result.char in "fF") for bell in bells]
    elif terms > 1 or norm:
        kernels = [np.ones((terms, 1))]
    else:
        window.fill(cval, call.dtype)
        filter_algorithm(algorithm)
        return call.deliver(call.x, call.dtype)
    return sums.separable(call, window, kernels, _FLOAT64, cval, algorithm, terms=terms, norm=norm)


def _radius(sigma: float, truncate: Any, radius: Any) -> int:
    if radius is not None:
        try:
            return basic.integer(radius, "radius", 0)
        except TypeError as error:  # SciPy's is a ValueError, which callers may catch.
            raise ValueError(*error.args) from None
    reach = arguments.real(truncate, "truncate") * sigma + 0.5
    if not -1 < reach < basic.MAX_SIZE // 2:
        raise ValueError(
            f"sigma={sigma!r} and truncate={truncate!r} give a radius of {reach:.3g}, which is "
            f"{'negative' if reach < 0 else 'too large'}. Change one of them, or pass radius."
        )
    return math.trunc(reach)


def _plan(rows: list[tuple[int, Any, Any, Shape, str]], truncate: Any, terms: int) -> _Plan:
    """`rows` holds (axis, sigma, radius, orders, mode)."""
    sides, bells = [], []
    for axis, given, radius, orders, mode in sorted(rows, key=lambda row: row[0]):
        sigma = arguments.real(given, "sigma")
        if sigma > _LEAST_SIGMA:
            bell = _Bell(sigma, _radius(sigma, truncate, radius), orders)
            if bell.radius or any(orders):
                sides.append(Side(axis, 2 * bell.radius + 1, 0, mode))
                bells.append(bell)
    return _Plan(joined(sides), tuple(bells), terms)


@Memo
def _blur(
    ndim: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any, axes: Any
) -> _Plan:
    chosen = arguments.chosen_axes(axes, ndim)
    n = len(chosen)
    sigmas, radii = arguments.each(sigma, "sigma", n), arguments.each(radius, "radius", n)
    orders = [(basic.integer(entry, "order", 0),) for entry in arguments.each(order, "order", n)]
    return _plan(list(zip(chosen, sigmas, radii, orders, arguments.modes(mode, n))), truncate, 1)


@Memo
def _blur1d(
    ndim: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any, axis: Any
) -> _Plan:
    if arguments.real(sigma, "sigma") < 0:
        raise ValueError(f"sigma must be at least 0, but got {sigma!r}.")
    orders = (basic.integer(order, "order", 0),)
    row = (arguments.one_axis(axis, ndim), sigma, radius, orders, arguments.one_mode(mode))
    return _plan([row], truncate, 1)


@Memo
def _derivatives(
    ndim: int, sigma: Any, order: int, mode: Any, truncate: Any, radius: Any, axes: Any
) -> list[_Plan]:
    """A term for each chosen axis, and a plan for each mode.

    As in SciPy, an axis's mode pads every axis of its term. The gradient (`order` 1) smooths the
    other axes too, unless `sigma` has entries for just the chosen ones.
    """
    chosen = arguments.chosen_axes(axes, ndim)
    if order == 1:
        sigmas = arguments.each_by_axis(sigma, "sigma", chosen, ndim)
    else:
        entries = arguments.each(sigma, "sigma", len(chosen))
        sigmas = dict(zip(chosen if len(chosen) < ndim else range(ndim), entries))
    radii = arguments.each_by_axis(radius, "radius", chosen, ndim)
    modes = arguments.modes(mode, len(chosen))
    plans = []
    for padding in dict.fromkeys(modes):
        terms = [axis for axis, own in zip(chosen, modes) if own == padding]
        rows = [
            (axis, s, radii.get(axis), tuple(order * (axis == t) for t in terms), padding)
            for axis, s in sigmas.items()
        ]
        plans.append(_plan(rows, truncate, len(terms)))
    return plans


def _each_term(plan: _Plan) -> list[_Plan]:
    return [
        _Plan(plan.window, tuple(b._replace(orders=b.orders[t : t + 1]) for b in plan.bells), 1)
        for t in range(plan.terms)
    ]


def _joined_derivatives(
    call: Call,
    order: int,
    sigma: Any,
    mode: Any,
    cval: Any,
    axes: Any,
    algorithm: Any,
    options: dict[str, Any],
) -> Array:
    """The norm of the first derivatives, or the sum of the second."""
    truncate, radius = options.pop("truncate", 4.0), options.pop("radius", None)
    if options:
        raise TypeError(f"{min(options)} is not an argument. truncate and radius are.")
    plans = _derivatives(call.ndim, sigma, order, mode, truncate, radius, axes)
    if not plans:
        return _filter(call, _plan([], truncate, 1), cval, algorithm)
    norm = order == 1
    if norm and call.result.kind == "c":  # SciPy squares complex slopes, not their magnitudes.
        plans, norm = [term for plan in plans for term in _each_term(plan)], False
    elif len(plans) == 1:
        return _filter(call, plans[0], cval, algorithm, norm)
    dtype = arithmetic.part_type(call)
    parts = [_filter(begin(call.x, dtype), plan, cval, algorithm, norm) for plan in plans]
    return (arithmetic.norm if order == 1 else arithmetic.total)(call, parts, dtype)


@compilable
def gaussian_filter(
    input: Array,
    sigma: Sigmas,
    order: Ints = 0,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Radii = None,
    axes: Ints | None = None,
    algorithm: str = "auto",
) -> Array:
    """Blur with a Gaussian, or convolve with its derivatives.

    `sigma`, `order`, `mode` and `radius` may have an entry for each axis. The arguments are those
    of `correlate`, and these.

    Parameters
    ----------
    sigma : float or sequence of float
        The standard deviation, in cells. 0 leaves an axis alone.
    order : int or sequence of int
        How often to differentiate. A derivative of unsigned data needs a signed `output`.
    truncate : float
        The kernel ends this many standard deviations from its centre.
    radius : int or sequence of int, optional
        The same in cells, in place of `truncate`.

    Examples
    --------
    >>> import numpy as np
    >>> from convkit import ndimage
    >>> ndimage.gaussian_filter(np.array([0, 0, 0, 255, 0, 0, 0], np.uint8), 1)
    array([  1,  14,  62, 102,  62,  14,   1], dtype=uint8)
    """
    call = begin(input, output)
    plan = _blur(call.ndim, sigma, order, mode, truncate, radius, axes)
    return _filter(call, plan, cval, algorithm)


@compilable
def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
    algorithm: str = "auto",
) -> Array:
    """`gaussian_filter` along one axis. A derivative of unsigned data needs a signed `output`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.gaussian_filter1d([0, 0, 0, 100, 100, 100], 1, order=1)
    array([ 1, 12, 36, 36, 12,  1])
    """
    call = begin(input, output)
    plan = _blur1d(call.ndim, sigma, order, mode, truncate, radius, axis)
    return _filter(call, plan, cval, algorithm)


@compilable
def gaussian_laplace(
    input: Array,
    sigma: Sigmas,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    *,
    axes: Ints | None = None,
    algorithm: str = "auto",
    **kwargs: Any,
) -> Array:
    """The sum of a Gaussian's second derivatives. Unsigned data needs a signed `output`.

    The arguments are those of `gaussian_filter`; `kwargs` takes its `truncate` and `radius`. Of
    several modes, each pads the whole input for the derivative along its axis.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.gaussian_laplace([0, 0, 0, 100, 0, 0, 0], 1)
    array([  4,  16,   0, -40,   0,  16,   4])
    """
    return _joined_derivatives(begin(input, output), 2, sigma, mode, cval, axes, algorithm, kwargs)


@compilable
def gaussian_gradient_magnitude(
    input: Array,
    sigma: Sigmas,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    *,
    axes: Ints | None = None,
    algorithm: str = "auto",
    **kwargs: Any,
) -> Array:
    """The length of the gradient, from a Gaussian's first derivatives.

    Unlike a derivative, it needs no signed `output` for unsigned data. The arguments are those of
    `gaussian_laplace`. As in SciPy, a single `sigma` also smooths the axes that `axes` leaves out;
    to leave them alone, give one for each of `axes`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.gaussian_gradient_magnitude([100, 100, 100, 0, 0, 0], 1)
    array([ 1, 12, 36, 36, 12,  1])
    """
    return _joined_derivatives(begin(input, output), 1, sigma, mode, cval, axes, algorithm, kwargs)
