"""A call's `input` and `output`: the result's type, and how it gets to the caller."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convkit._args import dtypes
from convkit._args.basic import Array
from convkit._args.dtypes import DType
from convkit._args.out import writable_numpy
from convkit._backends.operations import MAX_POOL, Signature
from convkit._dispatch import dispatch
from convkit._dispatch.libraries import (
    DASK,
    JAX,
    NUMPY,
    dtype_name,
    library_of,
    namespace_of,
    numpy_dtype,
)
from convkit._dispatch.route import NUMPY_ROUTE, Route
from convkit._ext.core.cache import Cached
from convkit._ops.pad import pad
from convkit._ops.pool_spec import pool
from convkit.ndimage._arguments import warn

# One backend call, as `step(x, dtype, saturate, out)`.
Step: TypeAlias = Callable[[Array, Any, bool, Array], Array]

_INPUT = Signature(data=("input",))
_UINT8, _FLOAT64 = np.dtype(np.uint8), np.dtype(np.float64)
_FLOAT16_MAX = 65504


class Call(NamedTuple):
    x: Array
    dtype: DType  # of x. Like `result`, it is NumPy's, in native byte order.
    result: DType
    asked: Any  # the result's type in the caller's terms, such as bfloat16 or big-endian
    output: Array  # or None
    host: bool  # x is a NumPy array
    route: Route  # Work with the functions of x's own library goes through its `within`.

    @property
    def ndim(self) -> int:
        return len(self.x.shape)

    def working(self, fill: Any = 0) -> DType:
        """The type to ask of a backend: the result's, unless none writes it or takes `fill`."""
        result = self.result
        if result.kind == "b":
            return _UINT8
        if result.kind in "fc" and abs(fill) > _FLOAT16_MAX:
            largest = float(np.finfo(result).max)
            if any(largest < abs(part) < math.inf for part in (fill.real, fill.imag)):
                return np.result_type(result, _FLOAT64)
        return result

    def run(self, step: Step, working: DType) -> Array:
        """Make the result with a step that computes it in the type `working`."""
        x, saturate = self.x, working.kind in "iu"
        if 0 in x.shape:
            return self.store(self.route.within(self._cast, x))
        if not x.shape:
            xp = namespace_of(x)
            y = step(xp.reshape(x, (1,)), working, saturate, None)
            return self.deliver(xp.reshape(y, ()), working)
        if working == self.result and (not self.host or self.asked.isnative):
            return step(x, self.asked, saturate, self.output)
        return self.deliver(step(x, working, saturate, None), working)

    def deliver(self, y: Array, dtype: DType) -> Array:
        """Make the result from values `y`, which the caller may keep unless they are the input."""
        if dtype != self.result and self.result.kind in "iu":
            return self._replace(x=y, dtype=dtype).run(_saturated, self.result)
        if dtype != self.result and self.result.kind == "b":
            y = self.route.within(_above_half, y, dtype)
        if self.host and self.output is not None:
            return self.store(y)
        return self.store(self.route.within(self._cast, y))

    def _cast(self, y: Array) -> Array:
        if self.host:
            with np.errstate(over="ignore"):
                return np.array(y, self.asked, order="C", copy=y is self.x or None)
        xp = namespace_of(y)
        return xp.astype(y, getattr(xp, dtype_name(self.asked)), copy=y is self.x)

    def store(self, y: Array) -> Array:
        if self.output is None:
            return y
        if not self.host:
            return pad(y, 0, out=self.output)
        with np.errstate(over="ignore"):
            self.output[...] = y
        return self.output


def _above_half(y: Array, dtype: DType) -> Array:
    xp = namespace_of(y)
    return xp.greater(y if dtype.kind == "f" else xp.astype(y, xp.float32), 0.5)


def _saturated(x: Array, dtype: Any, saturate: bool, out: Array) -> Array:
    """The step that only rounds and clips."""
    window, options = (1, 0, 1, "channels_first", False), (-1, None, 0, False, saturate)
    return pool(MAX_POOL, x, 1, window, options, (False,), dtype, out)


@Cached
def _native(dtype: DType, name: str, ordered: bool) -> DType:
    return dtypes.numeric(dtype, name, ordered=ordered)


def _check_output(output: Array, x: Array, host: bool) -> None:
    if library_of(output) != library_of(x) or (host and not isinstance(output, np.ndarray)):
        raise TypeError(
            f"output must be a dtype, or an array of the same library as input ({library_of(x)}), "
            f"but got a {type(output).__name__}."
        )
    if tuple(output.shape) != tuple(x.shape):
        raise ValueError(
            f"output has shape {tuple(output.shape)}, but input has {tuple(x.shape)}. "
            "Pass an array of that shape."
        )
    if library_of(x) in (DASK, JAX):
        raise TypeError(
            f"output cannot be a {library_of(x)} array, which is never written. "
            "Pass a dtype, and use the result."
        )
    if host:
        if not output.flags.writeable:
            raise ValueError("output is read-only. Pass a writable array, or a dtype.")
        writable_numpy(output)


def _output_type(asked: Any, host: bool) -> DType:
    try:
        dtype = np.dtype(asked) if host else numpy_dtype(asked)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None:
        raise TypeError(f"output={asked!r} is neither an array nor a numeric dtype.")
    return dtype


def begin(input: Array, output: Any, *, ordered: bool = False, is_complex: bool = False) -> Call:
    """Check `input` and `output`. With `is_complex`, even real input has a complex result."""
    if type(input) is np.ndarray:
        x, given, host, route = input, input.dtype, True, NUMPY_ROUTE
    else:
        route, (cells,) = dispatch(_INPUT, (input,))
        host = library_of(input) == NUMPY
        x, given = cells if host else route.computable(input), route.dtype_of(cells)
    dtype = _native(given, "input", ordered)
    chosen = output is not None
    if not chosen:
        result, asked = dtype, dtype if host else x.dtype
    else:
        if hasattr(output, "dtype") and not isinstance(output, type | str):
            _check_output(output, x, host)
            asked = output.dtype
        else:
            asked, output = output, None
        parsed = _output_type(asked, host)
        result, asked = _native(parsed, "output", False), parsed if host else asked
    if (is_complex or dtype.kind == "c") and result.kind != "c":
        if output is not None:
            raise TypeError(f"output has dtype {result}, but the result is complex.")
        if chosen:
            warn(f"promoting specified output dtype to complex: {result} cannot hold the result")
        result = asked = np.result_type(result, np.complex64)
    return Call(x, dtype, result, asked, output, host, route)
