"""`convert`."""

from typing import TypeVar

import torch

from convkit.nn._layers import REPLACEMENTS
from convkit.nn._native import padding_widths

_Model = TypeVar("_Model", bound=torch.nn.Module)


def _is_plain(layer: torch.nn.Module) -> bool:
    """Whether no hook computes the layer's parameters, and nothing has patched what it does."""
    if {"forward", "_conv_forward"} & vars(layer).keys():
        return False
    if layer.padding_mode != "zeros":  # torch then pads by a list that it made at the start.
        widths = padding_widths(layer.padding, layer.kernel_size, layer.dilation)
        if widths != list(layer._reversed_padding_repeated_twice):
            return False
    return {"weight", "bias"} <= layer._parameters.keys()


def convert(model: _Model) -> _Model:
    """Turn each of torch's convolution layers in `model` into convkit's, in place.

    ``Conv1d``, ``Conv2d`` and ``Conv3d`` become `Conv`, and their transposes `ConvTranspose`. Each
    layer stays the same object and only changes its class. So it keeps its parameters, buffers,
    hooks and mode, and an optimiser that was made earlier goes on working.

    Subclasses are left alone, and so are layers that are patched, parametrized, pruned, under
    ``weight_norm`` or ``spectral_norm``, or lazy and not yet run.

    Parameters
    ----------
    model : torch.nn.Module
        It may itself be one layer.

    Returns
    -------
    torch.nn.Module
        `model`.

    Examples
    --------
    >>> import torch
    >>> from convkit import nn
    >>> nn.convert(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU()))
    Sequential(
      (0): Conv(3, 8, kernel_size=(3, 3), stride=(1, 1))
      (1): ReLU()
    )
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but got a {type(model).__name__}.")
    for layer in model.modules():
        if type(layer) in REPLACEMENTS and _is_plain(layer):
            layer.__class__ = REPLACEMENTS[type(layer)]
            _spell_out_axes(layer)
    return model


def _spell_out_axes(layer: torch.nn.Module) -> None:
    """torch lets a sequence of one amount serve for every axis."""
    for name in ("stride", "padding", "dilation", "output_padding"):
        amounts = getattr(layer, name)
        if isinstance(amounts, tuple | list) and len(amounts) == 1:
            setattr(layer, name, tuple(amounts) * len(layer.kernel_size))


convert.__module__ = "convkit.nn"
