"""torch tensors: views through DLPack where nothing follows them, and portable code otherwise.

The CUDA path has not run on a GPU.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from convkit._args.basic import Array
from convkit._args.dtypes import DType
from convkit._args.out import check_distinct_cells
from convkit._backends.specs import Spec
from convkit._dispatch import foreign
from convkit._dispatch.native import cupy_route_for
from convkit._dispatch.portable_route import NamedLibrary, PortableRoute
from convkit._dispatch.route import NUMPY_ROUTE, Route
from convkit._ext.core.runtime import BorrowedTeam

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_DTYPES = {name: getattr(torch, name) for name in (*_NAMES.split(), "complex64", "complex128")}
_SINGLE = {name: dtype for name, dtype in _DTYPES.items() if name not in ("float64", "complex128")}
_VIEWABLE = frozenset(_DTYPES.values())
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_DOUBLE = {torch.float32: torch.float64, torch.complex64: torch.complex128}
# torch has no public way to ask whether vmap, grad or a tracer is at work.
_internals: Any = torch._C


def _is_transformed() -> bool:
    """Whether something records or intercepts the torch operations of this thread."""
    return bool(
        _internals._functorch.peek_interpreter_stack() is not None
        or _internals._len_torch_dispatch_stack()
        or _internals._is_tracing()
    )


def _is_tracked(tensor: Any) -> bool:
    return bool(
        (tensor.requires_grad and torch.is_grad_enabled())
        or _internals._functorch.is_functorch_wrapped_tensor(tensor)
        or (forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None)
    )


def _lacks_memory(tensor: Any) -> bool:
    """Whether the storage is null: that of a symbolic zero, a meta tensor, or one resized to 0."""
    return tensor.data_ptr() == tensor.storage_offset() * tensor.itemsize and tensor.numel() > 0


def _obstacle(tensor: Any) -> str | None:
    """What `tensor` is, if its memory must not be read directly."""
    if _is_tracked(tensor):
        return "a torch tensor that is tracked"
    if type(tensor) not in _PLAIN:
        return f"a torch tensor of the subclass {type(tensor).__name__}"
    if tensor.dtype not in _VIEWABLE:
        return f"a torch tensor of dtype {tensor.dtype}"
    if tensor.is_nested or not _internals._has_storage(tensor) or _lacks_memory(tensor):
        return "a torch tensor with no plain memory of its own"
    return None


def _check_dense(tensor: Any, name: str) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else None
        raise TypeError(
            f"{name} is a {kind or tensor.layout} tensor, but must be a dense one. "
            "Convert it with to_dense, to_padded_tensor or dequantize."
        )
    plain = type(tensor) in _PLAIN and (tensor.is_cpu or tensor.is_cuda) and not _is_transformed()
    if plain and not tensor._is_zerotensor() and _lacks_memory(tensor):
        raise ValueError(f"{name} has no memory, because its storage was resized to 0.")


def _resolved(tensor: Any) -> Any:
    """DLPack knows nothing of the bits by which torch conjugates and negates lazily."""
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


class _Export:
    """A host tensor for `numpy.from_dlpack`, which gives a read-only view.

    `Tensor.__dlpack__` repeats our checks at several times the cost, and `Tensor.numpy` would
    leave the caller's tensor unable to resize.
    """

    __slots__ = ("tensor",)

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self.tensor)


class _Writable:
    """A host tensor for `numpy.asarray`, which gives a view that can be written.

    Through DLPack that takes NumPy 2.2.5 and torch 2.9.
    """

    def __init__(self, tensor: Any) -> None:
        self.view = np.from_dlpack(_Export(tensor))  # It keeps the memory alive.
        interface = self.view.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def _check_out(route: foreign.ForeignRoute, out: Any, like: Any, spec: Spec) -> None:
    foreign.check_out_library(out, like)
    _check_dense(out, "out")
    if out.device != like.device:
        raise foreign.mixed_devices("the input", like.device, "out", out.device)
    if _is_tracked(out):
        raise foreign.no_out("it is tracked")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise foreign.no_out("an inference tensor is immutable outside inference mode")
    route.check_result(out, spec)
    check_distinct_cells(tuple(out.shape), out.stride(), 1)


class _HostRoute(Route):
    """Runs on torch's own threads. They spin after each of its calls, and would hold up ours."""

    def __init__(self) -> None:
        super().__init__(NUMPY_ROUTE.name, NUMPY_ROUTE.backend)
        library = ctypes.CDLL(_internals.__file__)
        functions = (library.GOMP_parallel, library.omp_get_max_threads)
        self.team = BorrowedTeam(*(ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions))

    def run(
        self,
        kernel: Callable[..., Array],
        spec: Spec,
        out: Array,
        *operands: Any,
        update: bool = False,
    ) -> Array:
        torch.get_num_threads()  # A new thread learns of `set_num_threads` only when it asks.
        return self.team(Route.run, self, kernel, spec, out, *operands, update=update)


try:
    _HOST_ROUTE: Route = _HostRoute()
except AttributeError:  # This torch was built without OpenMP.
    _HOST_ROUTE = NUMPY_ROUTE


class _Bridge(foreign.Bridge):
    def snapshot(self, given: Any, array: Array) -> Array:
        if not isinstance(given, torch.Tensor):
            return NUMPY_ROUTE.snapshot(given, np.asarray(given))
        return _resolved(given.detach()).clone(memory_format=torch.contiguous_format)

    def wrap(self, result: Array, spec: Spec) -> Array:
        tensor = torch.from_numpy(result) if self.name == "cpu" else torch.from_dlpack(result)
        narrow = self.narrow and self.narrow_name(spec)
        return tensor.to(getattr(torch, narrow)) if narrow else tensor

    def write(
        self, kernel: Callable[..., Array], spec: Spec, out: Array, operands: Any, update: bool
    ) -> None:
        _check_out(self, out, self.like, spec)
        if _obstacle(out) or out.is_conj() or out.is_neg():
            target = torch.empty(out.shape, dtype=_DTYPES[spec.dtype.name], device=out.device)
            if update:
                target.copy_(out)
        else:
            target = out
        if self.name == "cpu":
            view = np.asarray(_Writable(target))
            self.inner.run(kernel, spec, view, *operands, update=update)
        else:
            view = _device_view(target)
            self.inner.run(kernel, spec, view, *operands, update=update)
            torch.from_dlpack(view)  # Makes torch's current stream wait for CuPy's.
        if target is out:
            torch.autograd.graph.increment_version(out)
        else:
            out.copy_(target)


def _device_view(tensor: Any) -> Array:
    """A CuPy view. DLPack makes CuPy's current stream wait for torch's."""
    cupy = foreign.find_cupy()
    with torch.cuda.device(tensor.device), cupy.cuda.Device(tensor.device.index):
        return cupy.from_dlpack(_resolved(tensor.detach()))


def _reaches_cupy(tensor: Any) -> bool:
    return bool(
        tensor.is_cuda
        and torch.version.hip is None
        and not torch.cuda.is_current_stream_capturing()
        and foreign.find_cupy()
    )


def _rounds_products(device: Any) -> bool:
    """Whether torch has been told to multiply float32 matrices in TF32 or bfloat16."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    precision = getattr(getattr(backend, "matmul", None), "fp32_precision", None)
    if precision is None:
        return torch.get_float32_matmul_precision() != "highest"
    return precision in ("tf32", "bf16")


class _Library(NamedLibrary):
    def offered(self) -> dict[str, Any]:
        return _SINGLE if self.device.type == "mps" else _DTYPES

    def working(self, dtype: DType) -> Any:
        # torch stores wide unsigned types, but has few operations on them. int64 wraps alike.
        return torch.int64 if dtype.kind == "u" and dtype.itemsize > 1 else self.dtype(dtype)

    def order_key(self, array: Array, dtype: DType) -> Array:
        return array ^ -(2**63) if dtype == np.uint64 else array.detach()

    def sort(self, array: Array, dtype: DType) -> Array:
        if dtype == np.uint64:  # The key is its own inverse.
            return self.order_key(self.order_key(array, dtype).sort().values, dtype)
        return array.sort().values

    def take(self, array: Array, cells: Array, axis: int) -> Array:
        # On a single axis, index_select lacks the wide unsigned types and the 8-bit floats.
        return array.unsqueeze(-1).index_select(axis, cells).squeeze(-1)

    def matmul(self, a: Array, b: Array) -> Array:
        kind = self.device.type
        if kind not in ("cpu", "meta") and not (a.is_floating_point() or a.is_complex()):
            return sum(a[..., k, None] * b[..., k, None, :] for k in range(a.shape[-1]))
        if kind in ("cpu", "cuda") and a.dtype in _DOUBLE and _rounds_products(self.device):
            return self.matmul(a.to(_DOUBLE[a.dtype]), b.to(_DOUBLE[a.dtype])).to(a.dtype)
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            with torch.autocast(kind, enabled=False):
                return a @ b
        return a @ b

    def detach(self, array: Array) -> Array:
        return array.detach()

    def is_known_finite(self, array: Array) -> bool:
        readable = type(array) in _PLAIN and array.is_cpu and self.is_concrete(array)
        return readable and bool(array.isfinite().all())

    def is_concrete(self, array: Array) -> bool:
        return not (array.is_meta or _is_transformed())

    def own(self, array: Array) -> Array:
        return array.clone(memory_format=torch.contiguous_format)


class _Portable(PortableRoute):
    tracked = False

    def is_tracked(self, array: Array) -> bool:
        return _is_tracked(array)

    def fills_host_memory(self) -> bool:
        return self.like.is_cpu and not _internals._len_torch_dispatch_stack()

    def check_writable(self, out: Array, spec: Spec) -> None:
        if self.tracked:
            raise foreign.no_out("an operand is tracked")
        _check_out(self, out, self.like, spec)


def _host_views(operands: Sequence[Array]) -> list[Array] | None:
    """The operands as NumPy arrays, if every tensor can be read as one."""
    views = []
    for operand in operands:
        if isinstance(operand, torch.Tensor):
            if not operand.is_cpu or _obstacle(operand):
                return None
            operand = np.from_dlpack(_Export(_resolved(operand)))
        views.append(operand)
    return views


def route_for(
    names: tuple[str, ...], operands: Sequence[Array], lead: int, wanted: str | None
) -> tuple[Route, Sequence[Array]]:
    like, transformed = operands[lead], _is_transformed()
    if not transformed and wanted in (None, "cpu") and (views := _host_views(operands)):
        return _Bridge(_HOST_ROUTE, like), views
    tensors = [i for i, operand in enumerate(operands) if isinstance(operand, torch.Tensor)]
    culprit, obstacle = lead, "a torch tensor that is traced" if transformed else None
    for i in tensors:
        _check_dense(operands[i], names[i])
        if operands[i].device != like.device:
            raise foreign.mixed_devices(names[lead], like.device, names[i], operands[i].device)
        if obstacle is None:
            culprit, obstacle = i, _obstacle(operands[i])
    if obstacle is None:
        if wanted in (None, "cuda") and _reaches_cupy(like):
            views = [_device_view(a) if i in tensors else a for i, a in enumerate(operands)]
            inner, operands = cupy_route_for(names, views, lead, None)
            return _Bridge(inner, like), operands
        culprit, obstacle = lead, f"a torch tensor on {like.device}"
    if wanted not in (None, "portable"):
        raise foreign.wrong_backend(wanted, names[culprit], obstacle, "'portable'")
    route = _Portable(_Library(xp, like.device), operands, lead)
    route.tracked = any(_is_tracked(operands[i]) for i in tensors)
    return route, operands
