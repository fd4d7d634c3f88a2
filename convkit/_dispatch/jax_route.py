"""JAX arrays: views of their buffers, a primitive for tracers, and portable code otherwise."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from convkit._args.basic import Array
from convkit._args.dtypes import BFLOAT16, DType, NDArray
from convkit._backends.operations import MAX_UNPOOL
from convkit._backends.specs import Spec
from convkit._dispatch import foreign, jax_cuda, jax_ffi, jax_host
from convkit._dispatch.cupy_route import route_serving
from convkit._dispatch.derivatives.calls import Call
from convkit._dispatch.derivatives.route import RecordingRoute
from convkit._dispatch.jax_host import host_views as _host_views
from convkit._dispatch.jax_host import obstacle
from convkit._dispatch.jax_library import LIBRARY, canonical
from convkit._dispatch.portable_route import PortableRoute
from convkit._dispatch.route import NUMPY_ROUTE, Route

_DLPACK_CUDA = 2
_IMMUTABLE = "JAX arrays are immutable"

jax_ffi.register()


def _weights_type(dtype: DType) -> DType:
    """Without x64, float64 NumPy weights must not send float32 data to the float64 kernels."""
    return canonical(dtype) if dtype.kind in "fc" else dtype


def _within_widths(dtype: DType | None) -> DType | None:
    """A result that is clipped to 64 bits would wrap when it is narrowed."""
    return canonical(dtype) if dtype is not None and dtype.kind in "iu" else dtype


def _copy(weights: Any) -> Any:
    """The caller may yet donate or delete its own. The copy is no tracer, even within a trace."""
    with jax.ensure_compile_time_eval():
        return jnp.array(weights, copy=True)


class _Bridge(foreign.Bridge):
    def dtype_of(self, array: Array) -> DType:
        return _weights_type(foreign.stood_in(array.dtype))

    def stored(self, dtype: DType) -> DType:
        return canonical(dtype)

    def parse_dtype(self, dtype: Any) -> Any:
        return _within_widths(super().parse_dtype(dtype))

    def snapshot(self, given: Any, array: Array) -> Array:
        if isinstance(given, jax.Array):
            return _copy(given)
        return NUMPY_ROUTE.snapshot(given, np.asarray(given))

    def wrap(self, result: Array, spec: Spec) -> Array:
        narrow = self.narrow and result.dtype.kind == "f" and self.narrow_name(spec)
        if self.name == "cpu":
            return jax_host.put(result.astype(jnp.dtype(narrow)) if narrow else result, self.like)
        return self.inner.within(jax_cuda.put, result, narrow or None)

    def write(
        self, kernel: Callable[..., Array], spec: Spec, out: Array, operands: Any, update: bool
    ) -> None:
        raise foreign.no_out(_IMMUTABLE)


class _Portable(PortableRoute):
    traced = False

    def dtype_of(self, array: Array) -> DType:
        return _weights_type(self.library.numpy_dtype(array.dtype))

    def is_tracked(self, array: Array) -> bool:
        return isinstance(array, Tracer)

    def peek(self, array: Array) -> NDArray | None:
        if isinstance(array, Tracer):
            return None
        with jax.ensure_compile_time_eval():  # A trace would make a tracer of it.
            return super().peek(array)

    def snapshot(self, given: Any, array: Array) -> Array:
        if isinstance(array, np.ndarray | Tracer):
            return super().snapshot(given, array)
        return _copy(array)

    def fills_host_memory(self) -> bool:
        return not self.traced and all(d.platform == "cpu" for d in self.like.devices())

    def check_writable(self, out: Array, spec: Spec) -> None:
        raise foreign.no_out(_IMMUTABLE)


class _Traced(RecordingRoute, _Portable):
    """Tracers. Where the program runs is known only when it is lowered."""

    traced = True

    def parse_dtype(self, dtype: Any) -> Any:
        return _within_widths(super().parse_dtype(dtype))

    def record(self, call: Call, operands: Sequence[Array]) -> Array | None:
        # Traced indices are skipped where they are wrong, and the kernels would refuse them.
        if call.operation is MAX_UNPOOL or not call.is_ordinary(operands):
            return None
        return self.engine.run(call, *operands)


@functools.cache
def _engine() -> Any:
    """None if this version of JAX lacks something that the primitive leans on."""
    try:
        from convkit._dispatch import jax_primitive

        return jax_primitive.ENGINE if jax_ffi.register() and jax_primitive.works() else None
    except Exception:  # Private parts of JAX can fail in any way.
        return None


def _anchor(names: tuple[str, ...], operands: Sequence[Array], lead: int) -> int:
    """The operand whose devices the result takes. As in JAX, an array that was never committed
    to a device follows one that was, but here only within one platform."""
    others = (type(None), np.ndarray, Tracer)
    concrete = [i for i, operand in enumerate(operands) if not isinstance(operand, others)]
    if len(concrete) < 2:
        return lead
    anchor = next((i for i in concrete if operands[i].committed), concrete[0])
    devices = operands[anchor].sharding.device_set
    for i in concrete:
        own = operands[i].sharding.device_set
        if own != devices and (
            operands[i].committed or {d.platform for d in own} != {d.platform for d in devices}
        ):
            first, second = (", ".join(sorted(map(str, group))) for group in (devices, own))
            raise foreign.mixed_devices(names[anchor], first, names[i], second)
    return anchor


def _reaches_cupy(array: Any) -> bool:
    on_gpu = array.device.platform == "gpu" and array.__dlpack_device__()[0] == _DLPACK_CUDA
    return bool(on_gpu and foreign.find_cupy())


def _device_route(
    names: tuple[str, ...], operands: Sequence[Array], like: Any
) -> tuple[Route, Sequence[Array]] | None:
    """For arrays that CuPy can read. None within a trace, where JAX gives only tracers."""
    views = jax_cuda.device_views(operands, like.device)
    if views is None:
        return None
    bridge = _Bridge(route_serving(names, views), like)
    bridge.widened = tuple(v for v, a in zip(views, operands) if v is not a and v.dtype != a.dtype)
    bridge.follow(*views)
    return bridge, views


def route_for(
    names: tuple[str, ...], operands: Sequence[Array], lead: int, wanted: str | None
) -> tuple[Route, Sequence[Array]]:
    like = operands[_anchor(names, operands, lead) if len(operands) > 1 else lead]
    if wanted in (None, "cpu") and (views := _host_views(operands)):
        jax_host.fastest().release()
        bridge = _Bridge(NUMPY_ROUTE, like)
        for view in views:
            if view is not None and view.dtype is BFLOAT16:
                bridge.take_bfloat16(views)
        return bridge, views
    present = [a for a in operands if a is not None]
    traced = any(isinstance(a, Tracer) for a in present)
    if traced and wanted in (None, "cpu") and (engine := _engine()) and engine.takes(present):
        narrow = foreign.narrow_of([a.dtype for a in present])
        name = wanted or ("cpu" if jax.default_backend() == "cpu" else "portable")
        return _Traced(engine, like, narrow, name, bool(wanted)), operands
    arrays = [i for i, a in enumerate(operands) if a is not None and type(a) is not np.ndarray]
    for culprit in arrays:
        if reason := obstacle(operands[culprit]):
            break
    else:
        culprit, reason = lead, f"a JAX array on {like.device}"
        if wanted in (None, "cuda") and _reaches_cupy(like):
            if found := _device_route(names, operands, like):
                return found
            reason, traced = f"{reason} that is used within a trace", True
    if wanted not in (None, "portable"):
        raise foreign.wrong_backend(wanted, names[culprit], reason, "'portable'")
    route = _Portable(LIBRARY, operands, lead)
    route.traced = traced
    return route, operands
