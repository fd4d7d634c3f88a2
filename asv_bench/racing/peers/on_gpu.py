"""The peers of the GPU race, on CuPy's arrays: torch, and for the filters cupyx.scipy.ndimage."""

import functools

import cupy
import numpy as np
import torch
from cupyx.scipy import ndimage
from torch.nn import functional

from racing import gpu_rows
from racing.peers import Entry, asked, with_torch

torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.benchmark = True


def _filter(row, operands):
    call = row.call(operands, ndimage)
    tables = {k: cupy.asarray(v) for k, v in call.keywords.items() if isinstance(v, np.ndarray)}
    yield Entry(row.op, functools.partial(call, **tables), cupy.asnumpy, row.truncations)


def _conv4d(row, x, w):
    """torch stops at three axes. The first one joins the batch, and its taps are looped over."""
    count, pad = row.output[0], (0, 0) * 4 + (row.padding,) * 2
    options = dict(row.window, groups=row.groups)
    taps = w.movedim(2, 0).contiguous()

    def call():
        padded, total = functional.pad(x.transpose(1, 2), pad), None
        for tap, weights in enumerate(taps):
            planes = padded[:, tap * row.dilation :: row.stride][:, :count].flatten(0, 1)
            part = functional.conv3d(planes, weights, **options)
            total = part if total is None else total.add_(part)
        return total.unflatten(0, (-1, count)).transpose(1, 2)

    yield Entry("conv3d for each tap", call)


def entries(row, operands):
    if gpu_rows.is_filter(row):
        yield from _filter(row, operands)
        return
    torch.cuda.empty_cache()
    tensors = [torch.from_dlpack(array) for array in operands]
    is_4d = (row.op, row.ndim, row.channels_last) == ("conv", 4, False)
    for entry in _conv4d(row, *tensors) if is_4d else with_torch.entries(asked(row), tensors, 1):
        yield entry._replace(to_numpy=lambda y, convert=entry.to_numpy: convert(y.cpu()))
