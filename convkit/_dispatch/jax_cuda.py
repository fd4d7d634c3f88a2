"""JAX's buffers on a GPU as CuPy arrays, and back. This has not run on a GPU.

JAX computes in a stream that it shows to no one, and lets go of a buffer as soon as its own work
on it is queued. So a call waits for its kernels, and its result is copied into JAX's memory.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import Tracer

from convkit._args.basic import Array
from convkit._backends.cuda.device import dense, load_cupy, wait
from convkit._dispatch.jax_library import canonical


@contextlib.contextmanager
def _allocating() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise MemoryError(str(error)) from error
        raise


def device_views(operands: Sequence[Array], device: Any) -> list[Array] | None:
    """The operands, with a CuPy view for each JAX array; or None within a trace.

    bfloat16 is widened to float32. DLPack makes CuPy's current stream wait until they are ready.
    """
    views = []
    with _allocating():
        for operand in operands:
            if isinstance(operand, jax.Array):
                operand = jax.device_put(operand, device)
                if operand.dtype == jnp.bfloat16:
                    operand = operand.astype(jnp.float32)
                if isinstance(operand, Tracer):
                    return None
                operand = load_cupy().from_dlpack(operand)
            views.append(operand)
    return views


def put(result: Array, narrow: str | None) -> Any:
    """A result on the current GPU as JAX's array: of JAX's width, or of the type `narrow`."""
    result = dense(result, canonical(result.dtype))
    # JAX finds a layout from the strides, even from those of axes with one cell.
    result = load_cupy().ndarray(result.shape, result.dtype, result.data)
    wait()
    with _allocating():
        return jax.block_until_ready(jnp.array(jnp.from_dlpack(result), narrow, copy=True))
