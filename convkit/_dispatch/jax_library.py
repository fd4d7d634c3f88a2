"""JAX, as the portable code sees it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from convkit._args.basic import Array
from convkit._args.dtypes import DType
from convkit._backends.portable.library import NARROWER
from convkit._backends.specs import Spec
from convkit._dispatch.portable_route import NamedLibrary
from convkit._ext.core.cache import Cache

_programs = Cache(512)  # fewer than there may be specs, since each holds compiled code


def canonical(dtype: DType) -> DType:
    """The type that JAX gives to values of `dtype`: without x64, no wider than 32 bits."""
    return NARROWER[dtype] if dtype in NARROWER and not jax.config.jax_enable_x64 else dtype


class _Library(NamedLibrary):
    def call(self, function: Callable[..., Array], spec: Spec, operands: tuple[Any, ...]) -> Array:
        # One compiled program, not one for each operation. It is traced once for each spec.
        key = (spec, function)
        program = _programs.get(key)
        if program is None:
            program = _programs.put(key, jax.jit(functools.partial(function, self, spec)))
        return program(
            *(self.constant(a, None) if isinstance(a, np.ndarray) else a for a in operands)
        )

    def dtype(self, dtype: DType) -> Any:
        return canonical(dtype)

    def matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")

    def erfc(self, array: Array) -> Array:
        return jax.lax.erfc(array)

    def detach(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def is_concrete(self, array: Array) -> bool:
        return not isinstance(array, Tracer)

    def own(self, array: Array) -> Array:
        return array


# Constants are left uncommitted, so that they follow the operands to their devices.
LIBRARY = _Library(jnp, None)
