"""The prepared layers: a function with a copy of its arguments, which each call checks."""

import copy
from collections.abc import Callable
from typing import Any

from convkit._args.activation import ActivationLike
from convkit._args.basic import Array, Ints
from convkit._args.padding import Padding
from convkit.reference._conv import conv
from convkit.reference._gradients import conv_transpose


class _Prepared:
    def __init__(self, function: Callable[..., Array], arguments: dict[str, Any]) -> None:
        """`arguments` are the `locals()` of a subclass's `__init__`."""
        self._function = function
        own = {key: value for key, value in arguments.items() if key not in ("self", "__class__")}
        self._arguments = copy.deepcopy(own)

    def __call__(self, x: Array, out: Array = None, *, add: Array = None) -> Array:
        """Apply the layer to `x`. `out` and `add` are as in `conv`."""
        return self._function(x, out=out, add=add, **self._arguments)


class PreparedConv(_Prepared):
    """The plain twin of `convkit.PreparedConv`. The arguments are checked when it is called."""

    def __init__(
        self,
        w: Array,
        bias: Array = None,
        *,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        layout: str = "channels_first",
        groups: int = 1,
        dtype: Any = None,
        algorithm: str = "auto",
        padding_mode: str = "constant",
        fill_value: Any = 0,
        flip: bool = False,
        activation: ActivationLike = None,
    ) -> None:
        super().__init__(conv, locals())


class PreparedConvTranspose(_Prepared):
    """The plain twin of `convkit.PreparedConvTranspose`, which also checks when it is called."""

    def __init__(
        self,
        w: Array,
        bias: Array = None,
        *,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        layout: str = "channels_first",
        groups: int = 1,
        dtype: Any = None,
        algorithm: str = "auto",
        output_padding: Ints = 0,
        output_shape: Ints | None = None,
        activation: ActivationLike = None,
    ) -> None:
        super().__init__(conv_transpose, locals())
