"""CUDA tensors as CuPy arrays and back, and the route that runs in torch's current stream.

As with one of torch's own operations, that stream orders a call among the caller's others, so
nothing waits for anything. This has not run on a GPU.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from convkit._args.basic import Array
from convkit._backends.cuda.device import lacks_memory, load_cupy
from convkit._dispatch.cupy_route import CupyRoute
from convkit._dispatch.foreign import find_cupy
from convkit._dispatch.torch_tensors import STAND_INS
from convkit._ext.core.cache import Cached


class OutOfMemoryError(MemoryError, torch.cuda.OutOfMemoryError):  # type: ignore[misc]
    """What convkit raises for any array, and what a torch program is written to catch."""


class _Handle(NamedTuple):
    """A stream, in the protocol by which CuPy takes another library's."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


class StreamRoute(CupyRoute):
    """Runs on one GPU, in one of torch's streams."""

    def __init__(self, device_id: int, address: int) -> None:
        super().__init__(device_id)
        self.stream = self.cupy.cuda.Stream.from_external(_Handle(address))

    def within(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function` may use torch too. It is called again if memory was lacking."""
        try:
            return super().within(self._in_stream, function, args)
        except OutOfMemoryError:
            pass  # Its traceback holds the arrays that were made so far.
        # Each library keeps the blocks that were freed, and gives them up only to itself.
        torch.cuda.empty_cache()
        super().within(self.cupy.get_default_memory_pool().free_all_blocks)
        return super().within(self._in_stream, function, args)

    def _in_stream(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        previous = self.cupy.cuda.get_current_stream()
        try:
            if previous.ptr == self.stream.ptr:
                return function(*args)
            try:
                with self.stream:
                    return function(*args)
            finally:
                previous.use()  # `with` forgets a stream that was set this way
        except (MemoryError, RuntimeError) as error:
            if lacks_memory(error) or isinstance(error, torch.cuda.OutOfMemoryError):
                raise OutOfMemoryError(str(error)) from error
            raise


_route_in = Cached(StreamRoute)


def current_route(device_id: int) -> StreamRoute | None:
    """None without CuPy 14, and while a graph is captured: it would not own CuPy's memory."""
    cupy = torch.version.hip is None and find_cupy()
    if not (cupy and hasattr(cupy.cuda.Stream, "from_external")):
        return None
    address = torch.cuda.current_stream(device_id).cuda_stream
    route = _route_in(device_id, address)
    return None if address and route.within(torch.cuda.is_current_stream_capturing) else route


def device_view(tensor: Any, device_id: int) -> Array:
    """A CuPy array on the memory of a `resolved` tensor whose type NumPy has."""
    cupy, dtype = load_cupy(), STAND_INS[tensor.dtype]
    strides = None if tensor.is_contiguous() else [n * dtype.itemsize for n in tensor.stride()]
    memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), tensor.nbytes, tensor, device_id)
    return cupy.ndarray(tensor.shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


def from_device(result: Array) -> Any:
    """A result that was made in torch's current stream as a tensor, without a copy."""
    return torch.from_dlpack(result.__dlpack__(stream=-1))
