"""`Conv` and `ConvTranspose`.

A layer of one to three axes takes a private class that also derives from torch's layer of that
rank, so that code which looks for torch's layers with `isinstance` still finds it.
"""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.modules.conv import _ConvNd, _ConvTransposeNd

from convkit._args import basic
from convkit._args.basic import Ints
from convkit.nn import _arguments
from convkit.nn._forward import conv, conv_transpose

# Each is one node to torch.fx, whose proxies have no rank, strides or device to branch on.
torch.fx.wrap("conv")
torch.fx.wrap("conv_transpose")


class _Layer(_ConvNd):  # type: ignore[misc]
    """torch's base class holds the attributes and parameters, and initialises them, in any rank."""

    _spatial_ndim: ClassVar[int | None] = None

    def _build(self, **options: Any) -> None:
        _ConvNd.__init__(self, **options)
        self._take_ranked_class()

    def _take_ranked_class(self) -> None:
        self.__class__ = _RANKED.get((type(self), len(self.kernel_size)), type(self))

    def _get_name(self) -> str:
        return _PUBLIC.get(type(self), type(self)).__name__

    def __reduce_ex__(self, protocol: Any) -> Any:
        if type(self) not in _PUBLIC:
            return super().__reduce_ex__(protocol)
        return object.__new__, (_PUBLIC[type(self)],), self.__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._take_ranked_class()


class Conv(_Layer):
    """A convolution layer like ``torch.nn.Conv2d``, for one to eight spatial axes.

    It has torch's attributes, and its parameters have torch's names, shapes and initial values, so
    state dicts load both ways. With one to three axes it is also an instance of torch's layer.

    The input is ``(batch, in_channels, *spatial)``, or the same without the batch. The result is in
    the ``channels_last`` memory format if the input or the weight is. Autocast applies as it does
    to torch's layers.

    With one to three axes, torch's own convolution runs in place of convkit's on devices other than
    the CPU, on tensor subclasses, and under ``torch.export`` and TorchScript.

    Parameters
    ----------
    in_channels, out_channels : int
    kernel_size : int or tuple of int
        A tuple gives the number of spatial axes. An int needs `spatial_ndim`.
    stride, dilation : int or tuple of int, default 1
    padding : int, tuple of int, "valid" or "same", default 0
        Cells added at both ends of each axis. "same" needs a stride of 1, and puts an odd cell at
        the high end.
    groups : int, default 1
        Splits both channel axes into this many independent convolutions.
    bias : bool, default True
    padding_mode : {"zeros", "reflect", "replicate", "circular"}
    spatial_ndim : int, optional
    device, dtype : optional
        Those of the parameters.

    Attributes
    ----------
    weight : Parameter
        Of shape ``(out_channels, in_channels / groups, *kernel_size)``.
    bias : Parameter or None
        Of shape ``(out_channels,)``.

    Examples
    --------
    >>> import torch
    >>> from convkit import nn
    >>> layer = nn.Conv(2, 8, 3, padding="same", spatial_ndim=4)
    >>> layer.weight.shape
    torch.Size([8, 2, 3, 3, 3, 3])
    >>> layer(torch.ones(1, 2, 4, 5, 6, 7)).shape
    torch.Size([1, 8, 4, 5, 6, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: str | Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        spatial_ndim: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        kernel = _arguments.kernel(kernel_size, self._spatial_ndim or spatial_ndim)
        strides = basic.per_axis(stride, len(kernel), "stride")
        self._build(
            **_arguments.channels(in_channels, out_channels, groups),
            kernel_size=kernel,
            stride=strides,
            padding=_arguments.padding(padding, strides),
            dilation=basic.per_axis(dilation, len(kernel), "dilation"),
            transposed=False,
            output_padding=(0,) * len(kernel),
            bias=basic.flag(bias, "bias"),
            padding_mode=_arguments.padding_mode(padding_mode),
            device=device,
            dtype=dtype,
        )

    def forward(self, input: Tensor) -> Tensor:
        """Convolve `input`."""
        if torch.jit.is_scripting():
            return self._conv_forward(input, self.weight, self.bias)
        return conv(
            input,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
            padding_mode=self.padding_mode,
        )


class ConvTranspose(_Layer, _ConvTransposeNd):  # type: ignore[misc]
    """A transposed convolution like ``torch.nn.ConvTranspose2d``, for one to eight spatial axes.

    What `Conv` says of parameters, inputs, memory formats and devices holds here too.

    Parameters
    ----------
    in_channels, out_channels, kernel_size, stride, groups, bias, dilation
        As in `Conv`.
    padding : int or tuple of int, default 0
        Cells cut from both ends of each axis of the result.
    output_padding : int or tuple of int, default 0
        Extra cells at the high end; below the larger of `stride` and `dilation`.
    spatial_ndim, device, dtype
        As in `Conv`.

    Attributes
    ----------
    weight : Parameter
        Of shape ``(in_channels, out_channels / groups, *kernel_size)``.
    bias : Parameter or None
        Of shape ``(out_channels,)``.

    Examples
    --------
    >>> import torch
    >>> from convkit import nn
    >>> layer = nn.ConvTranspose(8, 4, (3, 3), stride=2, padding=1)
    >>> layer(torch.ones(1, 8, 5, 5)).shape
    torch.Size([1, 4, 9, 9])
    >>> layer(torch.ones(1, 8, 5, 5), output_size=(10, 9)).shape
    torch.Size([1, 4, 10, 9])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        *,
        spatial_ndim: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        kernel = _arguments.kernel(kernel_size, self._spatial_ndim or spatial_ndim)
        strides = basic.per_axis(stride, len(kernel), "stride")
        dilations = basic.per_axis(dilation, len(kernel), "dilation")
        self._build(
            **_arguments.channels(in_channels, out_channels, groups),
            kernel_size=kernel,
            stride=strides,
            padding=basic.per_axis(padding, len(kernel), "padding", 0),
            dilation=dilations,
            transposed=True,
            output_padding=_arguments.output_padding(output_padding, strides, dilations),
            bias=basic.flag(bias, "bias"),
            padding_mode="zeros",
            device=device,
            dtype=dtype,
        )

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        """Spread each cell of `input` over a window.

        `output_size`, the result's spatial lengths or its whole shape, replaces `output_padding`.
        """
        if torch.jit.is_scripting():
            return self._scripted_forward(input, output_size)
        return conv_transpose(
            input,
            self.weight,
            self.bias,
            output_size,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
            output_padding=self.output_padding,
        )

    def _scripted_forward(self, x: Tensor, output_size: list[int] | None) -> Tensor:
        """`forward` in the subset of Python that TorchScript compiles."""
        stride, padding, dilation = self.stride, self.padding, self.dilation
        ndim = len(self.kernel_size)
        extras = self._output_padding(
            x, output_size, stride, padding, self.kernel_size, ndim, dilation
        )
        batch = x.unsqueeze(0) if x.dim() == ndim + 1 else x
        y = torch.convolution(
            batch, self.weight, self.bias, stride, padding, dilation, True, extras, self.groups
        )
        return y.squeeze(0) if x.dim() == ndim + 1 else y


class Conv1d(Conv, torch.nn.Conv1d):  # type: ignore[misc]
    _spatial_ndim = 1


class Conv2d(Conv, torch.nn.Conv2d):  # type: ignore[misc]
    _spatial_ndim = 2


class Conv3d(Conv, torch.nn.Conv3d):  # type: ignore[misc]
    _spatial_ndim = 3


class ConvTranspose1d(ConvTranspose, torch.nn.ConvTranspose1d):  # type: ignore[misc]
    _spatial_ndim = 1


class ConvTranspose2d(ConvTranspose, torch.nn.ConvTranspose2d):  # type: ignore[misc]
    _spatial_ndim = 2


class ConvTranspose3d(ConvTranspose, torch.nn.ConvTranspose3d):  # type: ignore[misc]
    _spatial_ndim = 3


# For each of torch's classes, the one that stands in for it.
REPLACEMENTS = {
    ranked.__bases__[1]: ranked
    for ranked in (Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)
}
_PUBLIC = {ranked: ranked.__bases__[0] for ranked in REPLACEMENTS.values()}
_RANKED = {(public, ranked._spatial_ndim): ranked for ranked, public in _PUBLIC.items()}

Conv.__module__ = ConvTranspose.__module__ = "convkit.nn"
