"""`max_unpool`."""

import math

import numpy as np

from convkit._args.basic import Shape
from convkit._args.dtypes import NDArray
from convkit._backends.cpu.memory import empty
from convkit._backends.cpu.pool.plan import has_many_axes
from convkit._backends.specs import UnpoolSpec
from convkit._config import chosen_threads
from convkit._ext.core.staging import cell_code
from convkit._ext.pool.unpool import UnpoolPlan


def _joined_axes(shape: Shape, y: Shape, indices: Shape) -> list[dict[str, int]]:
    """The operands' axes, joined wherever both sets of strides allow."""
    axes = [(1, 0, 0)]
    for n, y_step, index_step in zip(shape, y, indices):
        if axes[-1][0] == 1 or axes[-1][1:] == (n * y_step, n * index_step):
            axes[-1] = (axes[-1][0] * n, y_step, index_step)
        elif n > 1:
            axes.append((n, y_step, index_step))
    return [dict(zip(("count", "value_step", "index_step"), axis)) for axis in axes]


def _plan_unpool(spec: UnpoolSpec, y: NDArray, indices: NDArray) -> UnpoolPlan:
    channels = spec.channels if spec.channels_last else 1
    planes = math.prod(spec.batch) * spec.channels // channels
    options = {
        "planes": planes,
        "values": y.size // (planes * channels),
        "cells": math.prod(spec.spatial_shape),
        "channels": channels,
        "size": y.itemsize,
        "index_code": cell_code(indices.dtype),
        "lowest": -(indices.dtype.kind == "i"),
    }
    return UnpoolPlan(options, _joined_axes(y.shape, y.strides, indices.strides))


def max_unpool(spec: UnpoolSpec, y: NDArray, indices: NDArray) -> NDArray:
    result = empty(spec.shape, spec.dtype)
    if not y.size:
        result.fill(0)
        return result
    if has_many_axes(spec):
        y, indices = np.ascontiguousarray(y), np.ascontiguousarray(indices)
    key = (y.strides, indices.strides, indices.dtype)
    plan = spec.plans.get(key) or spec.plans.put(key, _plan_unpool(spec, y, indices))
    if not plan.run(y, indices, result, chosen_threads.get()):
        raise spec.index_error(int(indices.min()), int(indices.max()))
    return result if y.dtype.isnative else result.byteswap(inplace=True)
