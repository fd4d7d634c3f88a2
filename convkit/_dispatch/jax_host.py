"""Handing a NumPy result over to JAX, which takes an aligned one without a copy."""

import functools
import importlib

import jax
import numpy as np
from jax.core import ShapedArray

from convkit._args.basic import Array
from convkit._args.dtypes import NDArray
from convkit._ext.core.cache import Cached

_described = Cached(ShapedArray)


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
