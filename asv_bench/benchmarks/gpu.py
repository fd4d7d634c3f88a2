"""Time of the same calls on CuPy arrays. Without a GPU these are skipped."""

from functools import partial

import numpy as np

from convkit._backends.cuda import device

from . import functions, upstream


class _OnDevice:
    """The calls of the benchmark `_on_host`. A time includes the wait for the stream."""

    param_names = ("name",)

    def setup(self, *params):
        if device.describe().startswith("none"):
            raise NotImplementedError("There is no GPU.")  # asv's way to skip
        import cupy

        def moved(value):
            return cupy.asarray(value) if isinstance(value, np.ndarray) else value

        host = self._on_host()
        host.setup(*params)
        self.call = partial(host.call.func, *map(moved, host.call.args), **host.call.keywords)
        self.stream = cupy.cuda.get_current_stream()
        self.time_call()  # compiles the kernels

    def time_call(self, *params):
        self.call()
        self.stream.synchronize()


class Rows(_OnDevice):
    _on_host = functions.Rows
    params = _on_host.params


class Prepared(_OnDevice):
    _on_host = functions.Prepared
    params = _on_host.params


class Others(_OnDevice):
    _on_host = functions.Others
    params = (list(functions.OTHERS),)


class Mapped(_OnDevice):
    _on_host = upstream.Mapped
    params, param_names = _on_host.params, _on_host.param_names
