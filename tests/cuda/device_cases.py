"""What the device checks share. They run on a card, or on the mock of one."""

import contextlib
import re
from importlib import resources
from typing import NamedTuple

import cupy
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds
from strategies import LAYOUTS, WindowCase, in_form, small_integers

import convkit as ck
from convkit._backends.cuda import launch

BOUNDS = {2: 1e-3, 4: 1e-5, 8: 1e-13}


class Profile(NamedTuple):
    """What a kernel is specialised for. Few profiles mean few compiles; the rest is random."""

    rank: int
    dtype: str
    wide: bool
    mode: str

    def __str__(self):
        return f"{self.rank}d-{self.dtype}-{64 if self.wide else 32}bit-{self.mode}"


PROFILES = (
    Profile(2, "f4", False, "constant"),
    Profile(1, "i2", True, "reflect"),
    Profile(3, "f2", True, "constant"),
    Profile(2, "c16", True, "wrap"),
    Profile(1, "c8", False, "symmetric"),
    Profile(4, "f8", False, "edge"),
)


def kernel_names():
    """Every kernel in the backend's sources."""
    files = (resources.files("convkit._backends.cuda") / "kernels").iterdir()
    pattern = r"KERNEL\s+__launch_bounds__\(.*?\)\s+(\w+)\("
    return {name for file in files for name in re.findall(pattern, file.read_text())}


@contextlib.contextmanager
def launching(wide=False, most_blocks=launch.MOST_BLOCKS):
    """Force 64-bit indices, or grids so small that kernels must loop."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "MOST_BLOCKS", most_blocks)
        if wide:
            patch.setattr(launch, "NARROW_LIMIT", 0)
        ck.clear_caches()
        try:
            yield
        finally:
            ck.clear_caches()


@contextlib.contextmanager
def recorded_launches():
    """Yields a list that gets the name of each kernel that is launched."""
    names, call = [], launch.Launch.__call__

    def recorded(self, *arguments):
        names.append(self.kernel.name)
        call(self, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch.Launch, "__call__", recorded)
        yield names


def rounds(profile, count):
    """Yield seeded generators under a profile's index width; every third with a tiny grid."""
    for number in range(count):
        with launching(profile.wide, 2 if number % 3 == 2 else launch.MOST_BLOCKS):
            yield np.random.default_rng([number, profile.rank, profile.wide])


def pick(rng, *options):
    return options[rng.integers(len(options))]


def random_case(rng, rank, *, channels=None, rows=None, **options):
    """A window that fits. `rows` fixes (kernel, stride, dilation) on the last axis but one."""
    taps, slack = {1: (7, 90), 2: (4, 14), 3: (3, 4)}.get(rank, (2, 2))
    axes = []
    for axis in range(rank):
        k, s, d = (int(rng.integers(1, most + 1)) for most in (taps, 3, 3))
        if rows and axis == rank - 2:
            k, s, d = rows
        low, high = rng.integers(-2, taps + 1, 2).tolist()
        least = max(d * (k - 1) + 1 - low - high, 1 - min(low, 0) - min(high, 0))
        axes.append((least + int(rng.integers(slack + 1)), k, s, d, (low, high)))
    spatial, kernel, stride, dilation, padding = zip(*axes)
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    window |= {"layout": pick(rng, *LAYOUTS), **options}
    batch = pick(rng, (1,), (2,), (), (2, 2) if rank < 3 else (1, 2))
    return WindowCase(batch, channels or pick(rng, 1, 2, 3, 5), spatial, kernel, window)


def values(rng, shape, dtype):
    """Small integers, in one of several layouts of memory."""
    form = pick(rng, "plain", "plain", "fortran", "reversed", "strided")
    return in_form(small_integers(rng, shape, dtype), form)


def upload(array):
    """A device array with the values, the strides and the alignment of a NumPy array."""
    if array.size == 0:
        return cupy.empty(array.shape, array.dtype)
    low, high = byte_bounds(array)
    start = array.ctypes.data - low + low % 16
    block = np.zeros(high - low + low % 16, np.uint8)
    stored = (..., *(slice(None if stride else 1) for stride in array.strides))  # not its repeats
    np.ndarray(array.shape, array.dtype, block, start, array.strides)[stored] = array[stored]
    memory = cupy.asarray(block).data + start
    return cupy.ndarray(array.shape, array.dtype, memory, array.strides)


def assert_close(got, want, exact=False):
    """Within the accuracy bound, with NaNs and infinities in the same cells."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if exact or want.dtype.kind in "biu":
        return np.testing.assert_array_equal(got, want)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    got, bound = got[finite].astype(complex), BOUNDS[want.real.dtype.itemsize]
    scale = np.abs(want[finite]).max(initial=0).astype(float) or 1
    want = want[finite].astype(complex)
    assert np.linalg.norm((got - want) / scale) <= bound * np.linalg.norm(want / scale)


def agree(name, *arguments, exact=False, **options):
    """Call a function on device arrays, and hold it to the reference. Returns the latter."""

    def moved(value):
        return upload(value) if isinstance(value, np.ndarray) else value

    ours, theirs = ck, ck.reference
    for part in name.split("."):
        ours, theirs = getattr(ours, part), getattr(theirs, part)
    with np.errstate(all="ignore"):
        want = theirs(*arguments, **options)
    got = ours(*map(moved, arguments), **{key: moved(value) for key, value in options.items()})
    for result, expected in zip(*((r if isinstance(r, tuple) else (r,)) for r in (got, want))):
        assert isinstance(result, cupy.ndarray)
        assert_close(result.get(), expected, exact)
    return want
