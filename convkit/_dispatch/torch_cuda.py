"""CUDA tensors as CuPy arrays and back, and the route that runs in torch's current stream.

As with one of torch's own operations, that stream orders a call among the caller's others, so
nothing waits for anything. This has not run on a GPU.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from convkit._args.basic import Array
from convkit._backends.cuda.device import load_cupy
from convkit._dispatch.cupy_route import CupyRoute
from convkit._dispatch.foreign import find_cupy
from convkit._dispatch.torch_tensors import DTYPES, STAND_INS
from convkit._ext.core.cache import Cached

_WIDEST_CELL = 16  # bytes


class OutOfMemoryError(MemoryError, torch.cuda.OutOfMemoryError):  # type: ignore[misc]
    """What convkit raises for any array, and what a torch program is written to catch."""


class _Handle(NamedTuple):
    """A stream, in the protocol by which CuPy takes another library's."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


@functools.cache
def _block_type() -> Any:
    class Block(load_cupy().cuda.UnownedMemory):  # type: ignore[misc]
        """Memory from torch's allocator, as CuPy sees it."""

        def __init__(self, tensor: Any, device_id: int) -> None:
            super().__init__(tensor.data_ptr(), tensor.nbytes, tensor, device_id)
            self.tensor = tensor

    return Block


class StreamRoute(CupyRoute):
    """Runs on one GPU, in one of torch's streams.

    Results and scratch come from torch's allocator, if that is running. So `record_stream` protects
    a result as it does any tensor, and CuPy's pool keeps no memory from torch.
    """

    def __init__(self, device_id: int, address: int) -> None:
        super().__init__(device_id)
        self.stream = self.cupy.cuda.Stream.from_external(_Handle(address))
        self.place = torch.device("cuda", device_id)

    def allocate(self, size: int) -> Any:
        tensor = torch.empty((size + -size % _WIDEST_CELL,), dtype=torch.uint8, device=self.place)
        return self.cupy.cuda.MemoryPointer(_block_type()(tensor, self.device_id), 0)

    def within(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function` may use torch too."""
        allocator = self.allocate if torch.cuda.is_initialized() else self.cupy.cuda.get_allocator()
        try:
            with self.cupy.cuda.using_allocator(allocator):
                return super().within(self._in_stream, function, args)
        except (MemoryError, torch.cuda.OutOfMemoryError) as error:
            raise OutOfMemoryError(str(error)) from error

    def _in_stream(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        previous = self.cupy.cuda.get_current_stream()
        if previous.ptr == self.stream.ptr:
            return function(*args)
        try:
            with self.stream:
                return function(*args)
        finally:
            previous.use()  # `with` forgets a stream that was set this way


_route_in = Cached(StreamRoute)


def current_route(device_id: int) -> StreamRoute | None:
    """None without CuPy 14, and while a graph is captured, which a wait or an upload spoils."""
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
    block, size = result.data.mem, result.itemsize
    if type(block) is not _block_type():
        return torch.from_dlpack(result.__dlpack__(stream=-1))
    cells = block.tensor.view(DTYPES[result.dtype.name])
    steps, start = [stride // size for stride in result.strides], result.data.ptr - block.ptr
    return cells.as_strided(result.shape, steps, start // size).detach()  # to autograd, no view
