"""`correlate`."""

from convkit._args.dtypes import NDArray
from convkit._backends.cpu.conv.forward import conv
from convkit._backends.operations import CORRELATE
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.protocol import run_portable
from convkit._backends.specs import FilterSpec


def correlate(spec: FilterSpec, x: NDArray, w: NDArray, out: NDArray | None = None) -> NDArray:
    if layer := spec.as_conv():
        return conv(layer, x, w[None, None], None, None, out)
    return run_portable(NumpyLibrary, CORRELATE, spec, x, w, out=out)
