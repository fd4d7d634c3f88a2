"""Make a CPU build of torch take tensors in the mock's memory for CUDA tensors.

torch's streams are modelled by CuPy's, and its caching allocator by a pool that likewise keeps
blocks by stream. Of its operations only the copies are modelled, which wait in the current stream.
"""

import contextlib
import ctypes
import weakref

import cupy
import mock_api
import pytest
import torch

_HOST_EMPTY, _HOST_COPY = torch.empty, torch.Tensor.copy_
_pool = cupy.cuda.MemoryPool()
_blocks = weakref.WeakValueDictionary()
_current = {}


class _Stream:
    def __init__(self, inner):
        self.inner, self.cuda_stream, self.capturing = inner, inner.ptr, False


def current_stream(device=None):
    index = cupy.cuda.Device().id if device is None else device
    return _current.get(index) or _Stream(cupy.cuda.Stream.null)


def _device_of(tensor):
    index = cupy.cuda.runtime.pointerGetAttributes(tensor.untyped_storage().data_ptr()).device
    return torch.device("cuda", index) if index >= 0 else torch.device("cpu")


def _tensor(address, size, owner, dtype, *layout):
    memory = (ctypes.c_char * size).from_address(address)
    memory.owner = owner
    storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    return _HOST_EMPTY(0, dtype=dtype).set_(storage, *layout)


class _Block:
    """Once freed, it serves its own stream again, but not before the recorded ones are done."""

    def __init__(self, size):
        self.memory, self.streams = _pool.malloc(size), []
        _blocks[self.memory.ptr] = self

    def __del__(self):
        for stream in getattr(self, "streams", ()):
            stream.synchronize()


def _record_stream(tensor, stream):
    """As in torch, it ignores memory that came from elsewhere."""
    if block := _blocks.get(tensor.untyped_storage().data_ptr()):
        block.streams.append(stream.inner)


def _empty(shape, dtype, device):
    size = (torch.Size(shape).numel() + 1) * dtype.itemsize  # even no cells must have a device
    with cupy.cuda.Device(device.index), current_stream().inner:
        try:
            block = _Block(size)
        except MemoryError as error:
            raise torch.cuda.OutOfMemoryError(str(error)) from None
    return _tensor(block.memory.ptr, size, block, dtype, 0, tuple(shape))


def _unowned(tensor):
    """As a kernel sees a tensor: by an address, which does not keep the memory."""
    if tensor.is_cpu:
        return tensor
    storage, layout = tensor.untyped_storage(), (tensor.shape, tensor.stride())
    memory = (storage.data_ptr(), storage.nbytes(), None)
    seen = _tensor(*memory, tensor.dtype, tensor.storage_offset(), *layout)
    seen = seen.conj() if tensor.is_conj() else seen
    return torch._neg_view(seen) if tensor.is_neg() else seen


def _copy(target, source):
    index = (target if target.is_cuda else source).device.index
    seen = _unowned(target), _unowned(source.detach())
    with cupy.cuda.Device(index):
        stream = current_stream().inner
        mock_api._stream(stream.ptr).add(lambda: _HOST_COPY(*seen))
        if target.is_cpu:
            stream.synchronize()
    return target


def _converted(tensor, dtype=None, **_):
    return _copy(_empty(tensor.shape, dtype or tensor.dtype, tensor.device), tensor)


def upload(values):
    """`torch.tensor(values, device="cuda")`."""
    host = torch.tensor(values.copy())
    return _copy(_empty(host.shape, host.dtype, torch.device("cuda", cupy.cuda.Device().id)), host)


def download(tensor):
    """`tensor.cpu().numpy()`, which waits for torch's current stream alone."""
    return _copy(_HOST_EMPTY(tensor.shape, dtype=tensor.dtype), tensor).numpy()


@contextlib.contextmanager
def side_stream(device=0):
    """`torch.cuda.stream(torch.cuda.Stream(device))`, which also makes that device current."""
    with cupy.cuda.Device(device), pytest.MonkeyPatch.context() as patch:
        patch.setitem(_current, device, _Stream(cupy.cuda.Stream(non_blocking=True)))
        yield


@contextlib.contextmanager
def capturing():
    """`torch.cuda.graph`, as far as a caller can tell."""
    with side_stream():
        current_stream().capturing = True
        yield


def install(patch):
    """While `patch` lasts, torch may compute nothing but copies."""
    replacements = {
        "Tensor.device": property(_device_of),
        "Tensor.is_cuda": property(lambda tensor: tensor.device.type == "cuda"),
        "Tensor.is_cpu": property(lambda tensor: tensor.device.type == "cpu"),
        "Tensor.clone": _converted,
        "Tensor.copy_": _copy,
        "Tensor.resolve_conj": lambda tensor: _converted(tensor) if tensor.is_conj() else tensor,
        "Tensor.resolve_neg": lambda tensor: _converted(tensor) if tensor.is_neg() else tensor,
        "Tensor.to": _converted,
        "empty": _empty,
        "Tensor.record_stream": _record_stream,
        "cuda.is_initialized": lambda: True,
        "cuda.current_stream": current_stream,
        "cuda.is_current_stream_capturing": lambda: current_stream().capturing,
    }
    for name, value in replacements.items():
        patch.setattr(f"torch.{name}", value)
