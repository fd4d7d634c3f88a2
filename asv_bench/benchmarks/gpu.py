"""Time of the same calls on CuPy arrays. Without a GPU these are skipped."""

from functools import partial

import numpy as np

from convkit._backends.cuda import device

from . import functions


class _OnDevice:
    """A time includes the launch, and the wait for the stream to finish."""

    param_names = ("name",)

    def setup(self, name):
        if device.describe().startswith("none"):
            raise NotImplementedError("There is no GPU.")  # asv's way to skip
        import cupy

        def moved(value):
            return cupy.asarray(value) if isinstance(value, np.ndarray) else value

        call = self.on_host(name)
        self.call = partial(call.func, *map(moved, call.args), **call.keywords)
        self.stream = cupy.cuda.get_current_stream()
        self.time_call(name)  # compiles the kernels

    def time_call(self, name):
        self.call()
        self.stream.synchronize()


class Rows(_OnDevice):
    params = functions.Rows.params

    def on_host(self, name):
        row = functions.ROWS[name]
        return row.call(row.operands())


class Prepared(_OnDevice):
    params = functions.Prepared.params

    def on_host(self, name):
        row = functions.ROWS[name]
        return row.prepared_call(row.operands())


class Others(_OnDevice):
    params = (list(functions.OTHERS),)

    def on_host(self, name):
        return functions.OTHERS[name]()
