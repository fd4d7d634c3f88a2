"""What a torch tensor is, who follows it, and its memory as a NumPy array."""

import ctypes
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from convkit._args.basic import Array
from convkit._args.dtypes import BFLOAT16, NDArray
from convkit._ext.core.runtime import BorrowedTeam

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
DTYPES = {name: getattr(torch, name) for name in (*_NAMES.split(), "complex64", "complex128")}
# What the CPU's kernels can read, and the NumPy dtype that stands for each in the type rules.
STAND_INS = {dtype: np.dtype(name) for name, dtype in DTYPES.items()}
STAND_INS[torch.bfloat16] = np.dtype(np.float32)
PLAIN = (torch.Tensor, torch.nn.Parameter)
# torch has no public way to ask whether vmap, grad or a tracer is at work.
internals: Any = torch._C


def is_transformed() -> bool:
    """Whether something records or intercepts the torch operations of this thread."""
    return bool(
        internals._functorch.peek_interpreter_stack() is not None
        or internals._len_torch_dispatch_stack()
        or internals._is_tracing()
    )


def _has_tangent_or_level(tensor: Any) -> bool:
    """Whether forward mode or a transform follows `tensor`. Our kernels have rules for neither."""
    return bool(
        internals._functorch.is_functorch_wrapped_tensor(tensor)
        or (forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None)
    )


def is_tracked(tensor: Any) -> bool:
    return (tensor.requires_grad and torch.is_grad_enabled()) or _has_tangent_or_level(tensor)


def _lacks_memory(tensor: Any) -> bool:
    """Whether the storage is null: that of a symbolic zero, a meta tensor, or one resized to 0."""
    return tensor.data_ptr() == tensor.storage_offset() * tensor.itemsize and tensor.numel() > 0


def obstacle(tensor: Any) -> str | None:
    """What `tensor` is, if its memory must not be read directly, gradients aside."""
    if _has_tangent_or_level(tensor):
        return "a torch tensor that is tracked by forward mode or a transform"
    if type(tensor) not in PLAIN:
        return f"a torch tensor of the subclass {type(tensor).__name__}"
    if tensor.dtype not in STAND_INS:
        return f"a torch tensor of dtype {tensor.dtype}"
    if tensor.is_nested or not internals._has_storage(tensor) or _lacks_memory(tensor):
        return "a torch tensor with no plain memory of its own"
    return None


def check_dense(tensor: Any, name: str) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else None
        raise TypeError(
            f"{name} is a {kind or tensor.layout} tensor, but must be a dense one. "
            "Convert it with to_dense, to_padded_tensor or dequantize."
        )
    plain = type(tensor) in PLAIN and (tensor.is_cpu or tensor.is_cuda) and not is_transformed()
    if plain and not tensor._is_zerotensor() and _lacks_memory(tensor):
        raise ValueError(f"{name} has no memory, because its storage was resized to 0.")


def resolved(tensor: Any) -> Any:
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


def host_view(tensor: Any) -> Array:
    """Read-only. A bfloat16 tensor gives `BFLOAT16` cells, and what is no tensor stays as it is."""
    if tensor is None or type(tensor) is np.ndarray:
        return tensor
    if tensor.dtype is torch.bfloat16:
        return np.from_dlpack(_Export(resolved(tensor).view(torch.int16))).view(BFLOAT16)
    return np.from_dlpack(_Export(resolved(tensor)))


class _Writable:
    """A host view for `numpy.asarray`, which gives one that can be written.

    Through DLPack that takes NumPy 2.2.5 and torch 2.9.
    """

    def __init__(self, view: NDArray) -> None:
        self.view = view  # It keeps the memory alive.
        interface = view.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def writable_view(tensor: Any) -> NDArray:
    view = host_view(tensor)
    return np.asarray(_Writable(view)).view(view.dtype)


def from_host(result: NDArray) -> Any:
    """A backend's result as a tensor, without a copy. To autograd it is no view."""
    if result.dtype.kind == "V":
        return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16).detach()
    return torch.from_numpy(result)


def _borrow_team() -> Callable[..., Any]:
    library = ctypes.CDLL(internals.__file__)
    try:
        functions = (library.GOMP_parallel, library.omp_get_max_threads)
    except AttributeError:  # This torch was built without OpenMP.
        return operator.call
    return BorrowedTeam(*(ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions))


_team = _borrow_team()


def torch_threads() -> Callable[..., Any]:
    """Calls a function on torch's threads, which spin after its calls and would hold up ours."""
    torch.get_num_threads()  # A new thread learns of `set_num_threads` only when it asks.
    return _team
