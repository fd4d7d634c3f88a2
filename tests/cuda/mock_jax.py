"""Make convkit take JAX's host arrays for arrays on the mock's first GPU."""

import cupy
import jax
import mock_kernels
import numpy as np

from convkit._dispatch import jax_route


def _borrowed(array):
    """As on a card, JAX's array lies in CuPy's memory, and holds it. No stream waits."""
    if not array.size:
        return jax.numpy.zeros(array.shape, array.dtype)
    cells = mock_kernels.host_array(array.data.ptr, array.shape, array.dtype, array.strides)
    cells.base.owner = array
    return jax.dlpack.from_dlpack(cells, copy=False)


def install(patch):
    patch.setattr(jax_route, "_host_views", lambda operands: None)
    patch.setattr(jax_route, "_reaches_cupy", lambda array: True)
    patch.setattr(jax.numpy, "from_dlpack", _borrowed)
    patch.setattr(cupy, "from_dlpack", lambda array: cupy.asarray(np.from_dlpack(array)))
