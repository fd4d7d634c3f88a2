"""What every backend provides.

Arguments are already checked. Operands have the shapes that the spec names, but any strides and
any dtype that the type rules allow; weights may be NumPy arrays on every backend. A function
returns a new array of `spec.shape` and `spec.dtype`, or fills and returns `out`. An `out` is
C-contiguous, aligned, and overlaps no operand. Only the cpu and cuda backends are given one,
except that `col2im` always is under `spec.accumulate`. Any array may be empty.
"""

from typing import Any, Protocol

from convkit._args.basic import Array
from convkit._backends.specs import (
    AdaptiveSpec,
    Col2imSpec,
    ConvSpec,
    Im2colSpec,
    MappedSpec,
    PadSpec,
    PoolSpec,
    UnpoolSpec,
)


class Backend(Protocol):
    def pad(self, spec: PadSpec, x: Array, out: Array = None) -> Array: ...

    def im2col(self, spec: Im2colSpec, x: Array, out: Array = None) -> Array: ...

    def col2im(self, spec: Col2imSpec, cols: Array, weights: Array, out: Array = None) -> Array:
        """`weights` is None, or real and of the kernel's shape."""

    def conv(
        self,
        spec: ConvSpec,
        x: Array,
        w: Array,
        bias: Array,
        packed: dict[Any, Any] | None,
        out: Array = None,
    ) -> Array:
        """`packed` comes from a `PreparedConv`, whose weights never change: the backend may
        keep its own forms of them there."""

    def conv_transpose(
        self, spec: ConvSpec, y: Array, w: Array, bias: Array, out: Array = None
    ) -> Array:
        """The transpose of `conv` in x, plus a bias of (channels,). Serves `conv_grad_input`."""

    def conv_grad_weight(self, spec: ConvSpec, dy: Array, x: Array, out: Array = None) -> Array: ...

    def local_conv(self, spec: ConvSpec, x: Array, w: Array, bias: Array) -> Array:
        """`bias` is None, (filters,) or (filters, *output_shape)."""

    def max_pool(self, spec: PoolSpec, x: Array) -> Array:
        """Returns (values, indices) under `spec.indices`, as does `adaptive_max_pool`."""

    def avg_pool(self, spec: PoolSpec, x: Array) -> Array: ...

    def lp_pool(self, spec: PoolSpec, x: Array) -> Array: ...

    def adaptive_max_pool(self, spec: AdaptiveSpec, x: Array) -> Array: ...

    def adaptive_avg_pool(self, spec: AdaptiveSpec, x: Array) -> Array: ...

    def max_unpool(self, spec: UnpoolSpec, y: Array, indices: Array) -> Array:
        """The backend checks the values of `indices`, and raises `spec.index_error`."""

    def max_pool_grad(self, spec: PoolSpec, dy: Array, x: Array) -> Array: ...

    def avg_pool_grad(self, spec: PoolSpec, dy: Array) -> Array: ...

    def mapped_conv(self, spec: MappedSpec, x: Array, w: Array) -> Array: ...

    def mapped_conv_grad_input(self, spec: MappedSpec, dy: Array, w: Array) -> Array: ...

    def mapped_conv_grad_weight(self, spec: MappedSpec, dy: Array, x: Array) -> Array: ...

    def mapped_max_pool(self, spec: MappedSpec, x: Array) -> Array: ...

    def mapped_avg_pool(self, spec: MappedSpec, x: Array) -> Array: ...

    def mapped_max_pool_grad(self, spec: MappedSpec, dy: Array, x: Array) -> Array: ...

    def mapped_avg_pool_grad(self, spec: MappedSpec, dy: Array) -> Array: ...
