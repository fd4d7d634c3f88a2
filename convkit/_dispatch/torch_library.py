"""torch, as the portable code sees it."""

from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch

from convkit._args.basic import Array
from convkit._args.dtypes import DType
from convkit._dispatch.portable_route import NamedLibrary
from convkit._dispatch.torch_tensors import DTYPES, PLAIN, STAND_INS, is_transformed

_SINGLE = {name: dtype for name, dtype in DTYPES.items() if name not in ("float64", "complex128")}
_DOUBLE = {torch.float32: torch.float64, torch.complex64: torch.complex128}


def _rounds_products(device: Any) -> bool:
    """Whether torch has been told to multiply float32 matrices in TF32 or bfloat16."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    precision = getattr(getattr(backend, "matmul", None), "fp32_precision", None)
    if precision is None:
        return torch.get_float32_matmul_precision() != "highest"
    return precision in ("tf32", "bf16")


class TorchLibrary(NamedLibrary):
    def __init__(self, device: Any) -> None:
        super().__init__(xp, device)

    def offered(self) -> dict[str, Any]:
        return _SINGLE if self.device.type == "mps" else DTYPES

    def numpy_dtype(self, dtype: Any) -> DType:
        return STAND_INS[dtype] if dtype in STAND_INS else super().numpy_dtype(dtype)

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

    def erfc(self, array: Array) -> Array:
        return torch.erfc(array)

    def detach(self, array: Array) -> Array:
        return array.detach()

    def is_known_finite(self, array: Array) -> bool:
        readable = type(array) in PLAIN and array.is_cpu and self.is_concrete(array)
        return readable and bool(array.isfinite().all())

    def is_concrete(self, array: Array) -> bool:
        return not (array.is_meta or is_transformed())

    def own(self, array: Array) -> Array:
        return array.clone(memory_format=torch.contiguous_format)


HOST_LIBRARY = TorchLibrary(torch.device("cpu"))
