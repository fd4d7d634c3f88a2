"""JAX's host buffers as NumPy arrays, and back. JAX takes an aligned result without a copy."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray, Tracer
from jax.sharding import SingleDeviceSharding

from convkit._args.basic import Array
from convkit._args.dtypes import BFLOAT16, NDArray
from convkit._dispatch.jax_library import canonical
from convkit._ext.core.cache import Cached

_BFLOAT16 = np.dtype(jnp.bfloat16)
READABLE = frozenset(map(np.dtype, (*"?bhilqBHILQefdFD", _BFLOAT16)))  # by the CPU's kernels
_described = Cached(ShapedArray)


def obstacle(array: Any) -> str | None:
    """What `array` is, if its buffer cannot be read directly."""
    if isinstance(array, Tracer):
        return "a JAX tracer"
    if array.dtype not in READABLE:
        return f"a JAX array of dtype {array.dtype}"
    if type(array.sharding) is not SingleDeviceSharding:
        return "a sharded JAX array"
    return None


def host_views(operands: Sequence[Array]) -> list[Array] | None:
    """The operands as NumPy arrays, if every JAX array can be read as one."""
    views = []
    for operand in operands:
        if operand is not None:
            if type(operand) is not np.ndarray:
                if obstacle(operand) or operand.device.platform != "cpu":
                    return None
                # The buffer protocol gives the same read-only view as DLPack, much sooner.
                operand = np.asarray(operand)
            if operand.dtype is _BFLOAT16:
                operand = operand.view(BFLOAT16)
        views.append(operand)
    return views


def put(result: NDArray, like: Array) -> Array:
    """A backend's result as JAX's array, of JAX's width, beside `like`."""
    if result.dtype.names:
        result = result.view(_BFLOAT16)
    return fastest().put(result.astype(canonical(result.dtype), copy=False), like)


class Public:
    """Through JAX's public functions, which spend longer in Python than a small kernel runs."""

    def put(self, result: NDArray, like: Array) -> Array:
        """`result` on the device of `like`, and committed to it if `like` is."""
        if like.committed:
            return jax.device_put(result, like.device)
        with jax.default_device(like.device):
            return jax.device_put(result)

    def release(self) -> None:
        """Free the earlier results that JAX is done with, so that the next reuses their memory."""


class Direct(Public):
    """Through the private functions beneath them."""

    def __init__(self) -> None:
        self._put = importlib.import_module("jaxlib.xla_client").batched_device_put
        self._collect = importlib.import_module("jaxlib._jax").collect_garbage

    def put(self, result: NDArray, like: Array) -> Array:
        aval, sharding = _described(result.shape, result.dtype), like.sharding
        return self._put(aval, sharding, [result], [sharding._device], like.committed)

    def release(self) -> None:
        self._collect()


@functools.cache
def fastest() -> Public:
    """`Direct`, if a trial shows that it works with this version of JAX."""
    values = np.arange(3, dtype=np.int32)
    try:
        direct = Direct()
        with jax.ensure_compile_time_eval(), jax.default_device("cpu"):
            trial = direct.put(values, jax.device_put(values))
        direct.release()
        works = trial.tolist() == [0, 1, 2] and not trial.committed
    except (ImportError, AttributeError, TypeError, ValueError, RuntimeError):
        works = False
    return direct if works else Public()
