"""torch tensors: the compiled kernels wherever their memory can be read, and else portable code."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from convkit._args.basic import Array, Shape, symbolic_integer
from convkit._args.dtypes import DType, NDArray
from convkit._args.out import check_distinct_cells
from convkit._backends.cuda.device import wait
from convkit._backends.specs import Spec
from convkit._config import check_memory
from convkit._dispatch import foreign, torch_autograd, torch_cuda
from convkit._dispatch.derivatives.calls import Call, specialised
from convkit._dispatch.derivatives.route import RecordingRoute
from convkit._dispatch.portable_route import PortableRoute
from convkit._dispatch.route import NUMPY_ROUTE, Route
from convkit._dispatch.torch_library import TorchLibrary
from convkit._dispatch.torch_tensors import (
    DTYPES,
    STAND_INS,
    check_dense,
    from_host,
    host_view,
    internals,
    is_tracked,
    is_transformed,
    obstacle,
    resolved,
    torch_threads,
    writable_view,
)


def _check_out(route: foreign.ForeignRoute, out: Any, like: Any, spec: Spec) -> None:
    foreign.check_out_library(out, like)
    check_dense(out, "out")
    if out.device != like.device:
        raise foreign.mixed_devices("the input", like.device, "out", out.device)
    if is_tracked(out):
        raise foreign.no_out("it is tracked")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise foreign.no_out("an inference tensor is immutable outside inference mode")
    route.check_result(out, spec)
    check_distinct_cells(tuple(out.shape), out.stride(), 1)


class _HostRoute(Route):
    def dtype_of(self, array: Array) -> DType:
        return foreign.stood_in(array.dtype)

    def run(
        self,
        kernel: Callable[..., Array],
        spec: Spec,
        out: Array,
        *operands: Any,
        update: bool = False,
    ) -> Array:
        return torch_threads()(Route.run, self, kernel, spec, out, *operands, update=update)


_HOST_ROUTE = _HostRoute(NUMPY_ROUTE.name, NUMPY_ROUTE.backend)


def _is_lazy(tensor: Any) -> bool:
    return bool(tensor.is_conj() or tensor.is_neg())


class _Bridge(foreign.Bridge):
    """Host tensors."""

    def snapshot(self, given: Any, array: Array) -> Array:
        if not isinstance(given, torch.Tensor):
            return NUMPY_ROUTE.snapshot(given, np.asarray(given))
        return self.clone(given)

    def clone(self, tensor: Any) -> Any:
        return resolved(tensor.detach()).clone(memory_format=torch.contiguous_format)

    def narrowed(self, tensor: Any, spec: Spec) -> Any:
        narrow = tensor.dtype is not torch.int64 and self.narrow_name(spec)
        return tensor.to(getattr(torch, narrow)) if narrow else tensor

    def wrap(self, result: Array, spec: Spec) -> Array:
        tensor = from_host(result)
        return self.narrowed(tensor, spec) if self.narrow else tensor

    def blank(self, out: Any, spec: Spec) -> Any:
        """A tensor to write in place of `out`, if the kernels cannot write that."""
        if not (obstacle(out) or _is_lazy(out)):
            return None
        dtype = out.dtype if out.dtype is torch.bfloat16 else DTYPES[spec.dtype.name]
        return torch.empty(out.shape, dtype=dtype, device=out.device)

    def target_view(self, target: Any) -> Array:
        return writable_view(target)

    def write(
        self, kernel: Callable[..., Array], spec: Spec, out: Array, operands: Any, update: bool
    ) -> None:
        _check_out(self, out, self.like, spec)
        blank = self.blank(out, spec)
        if blank is not None and update:
            blank.copy_(out)
        target = self.target_view(out if blank is None else blank)
        self.inner.run(kernel, spec, target, *operands, update=update)
        if blank is None:
            torch.autograd.graph.increment_version(out)
        else:
            out.copy_(blank)


class _DeviceBridge(_Bridge):
    """CUDA tensors. The kernels see a float32 copy of one that is bfloat16."""

    inner: torch_cuda.StreamRoute

    def view(self, tensor: Any) -> Array:
        """For reading. What is no tensor stays as it is."""
        if tensor is None or type(tensor) is np.ndarray:
            return tensor
        if tensor.dtype is torch.bfloat16:
            view = self.target_view(self.inner.within(tensor.to, torch.float32))
            self.widened += (view,)
            return view
        return self.target_view(self.inner.within(resolved, tensor) if _is_lazy(tensor) else tensor)

    def target_view(self, target: Any) -> Array:
        return torch_cuda.device_view(target, self.inner.device_id)

    def unread_fill(self, value: Any, dtype: DType) -> Array | None:
        if not isinstance(value, torch.Tensor) or value.ndim or value.requires_grad:
            return None
        if obstacle(value) or value.device != self.like.device:
            return None
        return self.inner.unread_fill(self.view(value), dtype)

    def clone(self, tensor: Any) -> Any:
        copy = self.inner.within(super().clone, tensor)
        self.inner.within(wait)  # Any stream may read it.
        return copy

    def wrap(self, result: Array, spec: Spec) -> Array:
        tensor = torch_cuda.from_device(result)
        return self.inner.within(self.narrowed, tensor, spec) if self.narrow else tensor

    def blank(self, out: Any, spec: Spec) -> Any:
        if not (obstacle(out) or _is_lazy(out) or out.dtype is torch.bfloat16):
            return None
        dtype = DTYPES[spec.dtype.name]
        return self.inner.within(lambda: torch.empty(out.shape, dtype=dtype, device=out.device))


class _Portable(PortableRoute):
    tracked = False

    def is_tracked(self, array: Array) -> bool:
        return is_tracked(array)

    def fills_host_memory(self) -> bool:
        return self.like.is_cpu and not internals._len_torch_dispatch_stack()

    def check_writable(self, out: Array, spec: Spec) -> None:
        if self.tracked:
            raise foreign.no_out("an operand is tracked")
        _check_out(self, out, self.like, spec)


class _Tracked(RecordingRoute, _Portable):
    """Plain host tensors, of which some need gradients."""

    tracked = True

    def fills_host_memory(self) -> bool:
        return False  # The kernels check for themselves.

    def dtype_of(self, array: Array) -> DType:
        return array.dtype if type(array) is np.ndarray else STAND_INS[array.dtype]

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array if array.shape == shape else array.reshape(shape)

    def adopt(self, weights: NDArray) -> Array:
        return torch.from_numpy(weights.astype(weights.dtype.newbyteorder("="), order="C"))

    def record(self, call: Call, operands: Sequence[Array]) -> Array | None:
        node = torch_autograd.node_for(call, operands)
        return torch_autograd.record(node, *operands) if node.can_record else None

    def fall_back(self, call: Call, operands: Sequence[Array]) -> Array:
        check_memory(call.spec.final_shape, call.spec.dtype)
        return super().fall_back(call, operands)


class _Compiling(RecordingRoute, _Portable):
    """The stand-ins for host tensors with which `torch.compile` traces."""

    def may_differentiate(self) -> bool:
        return self.tracked

    def record(self, call: Call, operands: Sequence[Array]) -> Array | None:
        needed = [a is not None and is_tracked(a) for a in operands]
        node = torch_autograd.Node(call, operands, needed)
        return self.engine.run(call, *operands) if node.can_record else None

    def fall_back(self, call: Call, operands: Sequence[Array]) -> Array:
        # Portable code knows no symbols, so the sizes are fixed.
        fixed = [a if a is None else a.expand(tuple(map(int, a.shape))) for a in operands]
        return specialised(call).portable(self.library, fixed)


def _narrow_of(operands: Sequence[Array]) -> str | None:
    return foreign.narrow_of([a.dtype for a in operands if a is not None])


def _host_route(
    operands: Sequence[Array], like: Any, wanted: str | None
) -> tuple[Route, Sequence[Array]] | None:
    """If every tensor can be read as a NumPy array."""
    needs_gradient = narrow = False
    for operand in operands:
        if isinstance(operand, torch.Tensor):
            if not operand.is_cpu or obstacle(operand):
                return None
            needs_gradient |= operand.requires_grad
            narrow |= operand.dtype is torch.bfloat16
    if needs_gradient and torch.is_grad_enabled():
        name = _narrow_of(operands) if narrow else None
        return _Tracked(torch_autograd.ENGINE, like, name, "cpu", bool(wanted)), operands
    views = list(map(host_view, operands))
    route = _Bridge(_HOST_ROUTE, like)
    if narrow:
        route.take_bfloat16(views)
    return route, views


def _device_route(operands: Sequence[Array], like: Any) -> tuple[Route, Sequence[Array]] | None:
    """If every tensor can be read as a CuPy array, and no gradient follows any."""
    place = like.device
    for operand in operands:
        if isinstance(operand, torch.Tensor) and (
            obstacle(operand)
            or (operand.requires_grad and torch.is_grad_enabled())
            or (operand is not like and operand.device != place)
        ):
            return None
    if (inner := torch_cuda.current_route(place.index)) is None:
        return None
    route = _DeviceBridge(inner, like)
    views = list(map(route.view, operands))
    if route.widened:
        route.follow(*views)
    return route, views


def _compiling_route(operands: Sequence[Array], like: Any, wanted: str | None) -> Route | None:
    from convkit._dispatch import torch_operator

    tensors = [a for a in operands if isinstance(a, torch.Tensor)]
    if not all(a.is_cpu and a.dtype in STAND_INS and torch_operator.takes(a) for a in tensors):
        return None
    route = _Compiling(torch_operator.ENGINE, like, _narrow_of(operands), "cpu", bool(wanted))
    route.tracked = any(map(is_tracked, tensors))
    return route


def route_for(
    names: tuple[str, ...], operands: Sequence[Array], lead: int, wanted: str | None
) -> tuple[Route, Sequence[Array]]:
    like, transformed, may_compile = operands[lead], is_transformed(), wanted in (None, "cpu")
    if not transformed and may_compile and (found := _host_route(operands, like, wanted)):
        return found
    may_launch = not transformed and wanted in (None, "cuda") and like.is_cuda
    if may_launch and (found := _device_route(operands, like)):
        return found
    tensors = [i for i, operand in enumerate(operands) if isinstance(operand, torch.Tensor)]
    culprit, reason = lead, "a torch tensor that is traced" if transformed else None
    for i in tensors:
        check_dense(operands[i], names[i])
        if operands[i].device != like.device:
            raise foreign.mixed_devices(names[lead], like.device, names[i], operands[i].device)
        if reason is None:
            culprit, reason = i, obstacle(operands[i])
        if reason is None and is_tracked(operands[i]):
            reason = f"a tracked torch tensor on {like.device}"
    if (
        may_compile
        and symbolic_integer.get()
        and (route := _compiling_route(operands, like, wanted))
    ):
        return route, operands
    if reason is None:
        culprit, reason = lead, f"a torch tensor on {like.device}"
    if wanted not in (None, "portable"):
        raise foreign.wrong_backend(wanted, names[culprit], reason, "'portable'")
    portable = _Portable(TorchLibrary(like.device), operands, lead)
    portable.tracked = any(is_tracked(operands[i]) for i in tensors)
    return portable, operands
