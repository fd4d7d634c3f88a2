"""torch layers that run on convkit's kernels. Importing this imports torch."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as _error:
    if _error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "convkit.nn needs torch. Run `pip install torch`.", name="torch"
    ) from None

from convkit.nn._convert import convert
from convkit.nn._layers import Conv, ConvTranspose

__all__ = ["Conv", "ConvTranspose", "convert"]
