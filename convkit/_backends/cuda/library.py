"""CuPy for the portable code, which serves whatever has no kernel here."""

import importlib
from collections.abc import Callable
from typing import Any

from convkit._args.basic import Array
from convkit._backends.cuda.device import load_cupy
from convkit._backends.cuda.gather import aligned
from convkit._backends.portable.library import NumpyLike
from convkit._backends.specs import Spec


class CupyLibrary(NumpyLike):
    """On the current GPU."""

    def __init__(self) -> None:
        xp = importlib.import_module("array_api_compat.cupy")
        super().__init__(xp, load_cupy().cuda.Device())

    def call(self, function: Callable[..., Array], spec: Spec, operands: tuple[Any, ...]) -> Array:
        # CuPy's own kernels fault on unaligned cells.
        loadable = tuple(None if array is None else aligned(array) for array in operands)
        return super().call(function, spec, loadable)
