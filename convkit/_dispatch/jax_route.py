"""JAX arrays: views of their buffers where they are concrete, and portable code otherwise.

The CUDA path has not run on a GPU.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.sharding import SingleDeviceSharding

from convkit._args.basic import Array
from convkit._args.dtypes import DType
from convkit._backends.portable.library import NARROWER
from convkit._backends.specs import Spec
from convkit._dispatch import foreign, jax_host
from convkit._dispatch.native import cupy_route_for
from convkit._dispatch.portable_route import NamedLibrary, PortableRoute
from convkit._dispatch.route import NUMPY_ROUTE, Route
from convkit._ext.core.cache import Cache

_VIEWABLE = frozenset(np.dtype(code) for code in "?bhilqBHILQefdFD")
_DLPACK_CUDA = 2
_IMMUTABLE = "JAX arrays are immutable"


def _canonical(dtype: DType) -> DType:
    """The type that JAX gives to values of `dtype`: without x64, no wider than 32 bits."""
    return NARROWER[dtype] if dtype in NARROWER and not jax.config.jax_enable_x64 else dtype


def _weights_type(dtype: DType) -> DType:
    """Without x64, float64 NumPy weights must not send float32 data to the float64 kernels."""
    return _canonical(dtype) if dtype.kind in "fc" else dtype


class _Bridge(foreign.Bridge):
    def dtype_of(self, array: Array) -> DType:
        return _weights_type(array.dtype)

    def parse_dtype(self, dtype: Any) -> Any:
        # A result that is clipped to 64 bits would wrap when it is narrowed.
        parsed = super().parse_dtype(dtype)
        return _canonical(parsed) if parsed is not None and parsed.kind in "iu" else parsed

    def snapshot(self, given: Any, array: Array) -> Array:
        if isinstance(given, jax.Array):
            # The caller may yet donate or delete its own.
            with jax.ensure_compile_time_eval():
                return jnp.array(given, copy=True)
        return NUMPY_ROUTE.snapshot(given, np.asarray(given))

    def wrap(self, result: Array, spec: Spec) -> Array:
        dtype = _canonical(result.dtype)
        narrow = self.narrow and self.narrow_name(spec)
        if self.name == "cpu":
            if narrow or dtype is not result.dtype:
                result = result.astype(jnp.dtype(narrow) if narrow else dtype, copy=False)
            return jax_host.fastest().put(result, self.like)
        cupy = foreign.find_cupy()
        with result.device:
            result = cupy.ascontiguousarray(result, dtype).reshape(result.shape)
            # JAX may reuse an input's buffer as soon as we let go of it, whatever our stream does.
            cupy.cuda.get_current_stream().synchronize()
            array = jnp.from_dlpack(result)
        return array.astype(narrow) if narrow else array

    def write(
        self, kernel: Callable[..., Array], spec: Spec, out: Array, operands: Any, update: bool
    ) -> None:
        raise foreign.no_out(_IMMUTABLE)


def _device_view(array: Any, device: Any) -> Array:
    """A CuPy view. DLPack makes CuPy's current stream wait until the array is ready."""
    cupy = foreign.find_cupy()
    with cupy.cuda.Device(device.local_hardware_id):
        return cupy.from_dlpack(jax.device_put(array, device))


_programs = Cache(512)  # fewer than there may be specs, since each holds compiled code


class _Library(NamedLibrary):
    def call(self, function: Callable[..., Array], spec: Spec, operands: tuple[Any, ...]) -> Array:
        # One compiled program, not one for each operation. It is traced once for each spec.
        key = (spec, function)
        program = _programs.get(key)
        if program is None:
            program = _programs.put(key, jax.jit(functools.partial(function, self, spec)))
        return program(
            *(self.constant(a, None) if isinstance(a, np.ndarray) else a for a in operands)
        )

    def dtype(self, dtype: DType) -> Any:
        return _canonical(dtype)

    def matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")

    def detach(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def is_concrete(self, array: Array) -> bool:
        return not isinstance(array, Tracer)

    def own(self, array: Array) -> Array:
        return array


# Constants are left uncommitted, so that they follow the operands to their devices.
_LIBRARY = _Library(jnp, None)


class _Portable(PortableRoute):
    traced = False

    def dtype_of(self, array: Array) -> DType:
        if array.dtype in _VIEWABLE:
            return _weights_type(array.dtype)
        return self.library.numpy_dtype(array.dtype)

    def is_tracked(self, array: Array) -> bool:
        return isinstance(array, Tracer)

    def fills_host_memory(self) -> bool:
        return not self.traced and all(d.platform == "cpu" for d in self.like.devices())

    def check_writable(self, out: Array, spec: Spec) -> None:
        raise foreign.no_out(_IMMUTABLE)


def _obstacle(array: Any) -> str | None:
    """What `array` is, if its buffer cannot be read directly."""
    if isinstance(array, Tracer):
        return "a JAX tracer"
    if array.dtype not in _VIEWABLE:
        return f"a JAX array of dtype {array.dtype}"
    if type(array.sharding) is not SingleDeviceSharding:
        return "a sharded JAX array"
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


def _host_views(operands: Sequence[Array]) -> list[Array] | None:
    """The operands as NumPy arrays, if every JAX array can be read as one."""
    views = []
    for operand in operands:
        if operand is not None and type(operand) is not np.ndarray:
            if _obstacle(operand) or operand.device.platform != "cpu":
                return None
            # The buffer protocol gives the same read-only view as DLPack, much sooner.
            operand = np.asarray(operand)
        views.append(operand)
    return views


def _reaches_cupy(array: Any) -> bool:
    on_gpu = array.device.platform == "gpu" and array.__dlpack_device__()[0] == _DLPACK_CUDA
    return bool(on_gpu and foreign.find_cupy())


def route_for(
    names: tuple[str, ...], operands: Sequence[Array], lead: int, wanted: str | None
) -> tuple[Route, Sequence[Array]]:
    like = operands[_anchor(names, operands, lead) if len(operands) > 1 else lead]
    if wanted in (None, "cpu") and (views := _host_views(operands)):
        jax_host.fastest().release()
        return _Bridge(NUMPY_ROUTE, like), views
    arrays = [i for i, a in enumerate(operands) if a is not None and type(a) is not np.ndarray]
    for culprit in arrays:
        if obstacle := _obstacle(operands[culprit]):
            break
    else:
        device = like.device
        if wanted in (None, "cuda") and _reaches_cupy(like):
            views = [_device_view(a, device) if i in arrays else a for i, a in enumerate(operands)]
            inner, operands = cupy_route_for(names, views, lead, None)
            return _Bridge(inner, like), operands
        culprit, obstacle = lead, f"a JAX array on {device}"
    if wanted not in (None, "portable"):
        raise foreign.wrong_backend(wanted, names[culprit], obstacle, "'portable'")
    route = _Portable(_LIBRARY, operands, lead)
    route.traced = any(isinstance(operand, Tracer) for operand in operands)
    return route, operands
