"""Generated calls, large enough to reach every path of the CPU's pad, im2col and col2im."""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from guarded import guarded
from hypothesis import strategies as st
from machines import planning

import convkit as ck
from convkit._ext.core import runtime

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
ORDERS = ("CFO", "OCF", "OFC")
LAYOUTS = ("channels_first", "channels_last")
# Every size of cell that has a path of its own, and some that do not.
OPAQUE_DTYPES = ("u1", "f2", "f4", "f4", ">f4", "f8", "c16", "V3", "V6", "V12", "V40", "V600")
STORAGES = ("end", "start", "fortran", "reversed", "spaced", "unaligned", "broadcast")


class Case(NamedTuple):
    shape: tuple
    kernel: tuple
    options: dict


def random_case(rng, rank, most_cells=60_000):
    """Rows may be several vectors long, and pads may crop or be wider than the axis."""
    while True:
        longest = [(150, 20, 7, 4, 3)[rank - 1]] * (rank - 1) + [rng.choice([9, 40, 150])]
        spatial = tuple(int(rng.integers(1, n + 1)) for n in longest)
        kernel = tuple(int(rng.choice([1, 2, 3, 3, 3, 5, 7, 17])) for _ in spatial)
        amounts = [[0], [1], [0, 1, 2, 3], [-2, -1, 0, 1, 2, 6, 11]][rng.integers(4)]
        window = {
            "stride": tuple(rng.choice([1, 1, 1, 1, 2, 2, 3, 4, 9, k]).item() for k in kernel),
            "dilation": tuple(rng.choice([1, 1, 1, 1, 1, 2, 3, 6], rank).tolist()),
            "padding": tuple(map(tuple, rng.choice(amounts, (rank, 2)).tolist())),
            "ceil_mode": bool(rng.integers(4) == 0),
        }
        try:
            g = ck.Geometry(spatial, kernel, **window)
        except ValueError:
            continue
        batch = [(), (1,), (3,), (2, 1, 2, 2)][rng.integers(4)]
        channels = int(rng.choice([1, 1, 2, 3, 4, 9, 20, 70]))
        per_plane = max(math.prod(kernel + g.output_shape), math.prod(spatial))
        if math.prod(batch) * channels * per_plane > most_cells:
            continue
        has_cells = all(n + min(a, 0) + min(b, 0) > 0 for n, (a, b) in zip(spatial, g.pads))
        mode = MODES[rng.integers(5)] if has_cells and rng.integers(3) else "constant"
        layout, order = LAYOUTS[rng.integers(2)], ORDERS[rng.integers(3)]
        image = (*spatial, channels) if layout == "channels_last" else (channels, *spatial)
        options = {**window, "layout": layout, "order": order, "padding_mode": mode}
        return Case((*batch, *image), kernel, options)


seeds = st.integers(0, 2**32 - 1)
cases = st.builds(
    lambda seed, rank: random_case(np.random.default_rng(seed), rank),
    seeds,
    st.sampled_from([1, 2, 2, 2, 3, 4, 5]),
)
storages = st.sampled_from(("end", "start", *STORAGES))


def random_bits(rng, shape, dtype):
    dtype = np.dtype(dtype)
    return np.frombuffer(rng.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def stored(array, storage):
    """`array` with other strides, beside a guard page. Broadcasting changes its values."""
    if storage == "fortran":
        return guarded(array.T).T
    if storage == "reversed":
        return np.flip(guarded(np.flip(array)))
    if storage == "spaced":
        return guarded(np.stack([array, array], -1).astype(array.dtype))[..., 1]
    if storage == "unaligned":
        block = guarded(np.frombuffer(array.tobytes() + b"\0", np.uint8))
        return np.ndarray(array.shape, array.dtype, block)
    if storage == "broadcast":
        return np.broadcast_to(guarded(array[..., :1]), array.shape)
    return guarded(array, storage)


def same_bits(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert got.tobytes() == want.tobytes(), np.argwhere(got != want)[:5]


class Machine(NamedTuple):
    instruction_set: str
    threads: int = 1
    box_bytes: int = 0  # small boxes cut a small array as the usual ones cut a large
    stream: bool = False

    @contextlib.contextmanager
    def applied(self):
        with contextlib.ExitStack() as stack:
            stack.callback(runtime.set_instruction_set, runtime.instruction_set())
            stack.enter_context(ck.config(threads=self.threads))
            runtime.set_instruction_set(self.instruction_set)
            changes = {"stream_bytes": 1} if self.stream else {}
            if size := self.box_bytes:
                names = ("copy_box", "copy_plane", "taps_first", "windows_first")
                changes |= {f"{name}_bytes": size for name in names}
                changes["copy_run_bytes"] = size // 16
            stack.enter_context(planning(thread_cycles=0, **changes))
            yield


machines = st.builds(
    Machine,
    st.sampled_from(runtime.instruction_sets()[::-1]),
    st.sampled_from([1, 1, 1, 2]),
    st.sampled_from([0, 0, 200, 3000]),
    st.sampled_from([False, False, True]),
)
