"""Time and peak memory of whole training steps on convkit's kernels."""

import importlib.util

from .step_rows import CHANNELS_LAST, PLAIN

_ROWS = {row.name: row for row in PLAIN + CHANNELS_LAST}


class Steps:
    """Peak memory is the whole process's, with the framework."""

    params, param_names = (list(_ROWS),), ("name",)
    timeout = 300

    def setup(self, name):
        row = _ROWS[name]
        for module in ("jax",) if row.model == "jax" else ("torch", "convkit.nn"):
            if importlib.util.find_spec(module) is None:
                raise NotImplementedError(f"There is no {module}.")  # asv's way to skip
        self.run = row.step("convkit").run
        self.run()  # compiles, plans, and makes the optimiser's state

    def time_step(self, name):
        self.run()

    def peakmem_step(self, name):
        self.run()
