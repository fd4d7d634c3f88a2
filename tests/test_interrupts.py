"""A signal reaches a call while it runs, from every driver, and the next call is right.

Nothing is timed. Each long call would take many minutes, so a test ends only if it is cut short.
"""

import contextlib
import signal

import numpy as np
import pytest
from machines import planning
from processes import run_python
from strategies import assert_same

import convkit as ck
from convkit import reference


def ones(*shape, dtype="f4"):
    return np.broadcast_to(np.ones((), dtype), shape)


def mapped(name, *operands):
    g = ck.ConvolveGeometry((500_000,), (250_000,))
    shapes = {"x": (16, *g.input_shape), "y": (16, *g.output_shape), "w": (1, *g.kernel_shape)}
    return getattr(ck.mapped, name)(*(ones(*shapes[letter]) for letter in operands), g)


HUGE = 10**13
ENDLESS = {
    "direct": lambda: ck.conv(ones(1, 64, 3000, 3000), ones(4, 64, 200, 200)),
    "one plane": lambda: ck.correlate(
        ones(20_000, 20_000), ones(2000, 2000), stride=4, algorithm="direct"
    ),
    "int64": lambda: ck.correlate(np.full(2 * 10**6, 2**60), np.arange(10**6), algorithm="direct"),
    "fft": lambda: ck.correlate(ones(HUGE), ones(10**4), stride=10**5, algorithm="fft"),
    "separable": lambda: ck.correlate_separable(ones(10**6, 10**6), ones(2, 999), stride=999),
    "variance": lambda: ck.var_pool(ones(10**6, 10**6), (999, 999)),
    "median": lambda: ck.median_pool(ones(10**6, 10**6), (999, 999)),
    "transposed": lambda: ck.conv_transpose(ones(1, 64, 2000, 2000), ones(64, 4, 200, 200)),
    "weights": lambda: ck.conv_grad_weight(ones(1, 1, HUGE), ones(1, 1, HUGE + 2), (3,)),
    "winograd weights": lambda: ck.conv_grad_weight(
        ones(1, 32, HUGE), ones(1, 32, HUGE + 2), (3,), algorithm="winograd"
    ),
    "col2im": lambda: ck.col2im(ones(1, 2 * 10**6, 2 * 10**6), (1, 4 * 10**6 - 1), (2 * 10**6,)),
    "pool": lambda: ck.max_pool(ones(10**7, 10**6), (10**4, 10**3)),
    "global pool": lambda: ck.avg_pool(ones(HUGE), HUGE),
    "pool gradient": lambda: ck.max_pool_grad(ones(10**7 + 1), ones(2 * 10**7), 10**7, stride=1),
    "average gradient": lambda: ck.avg_pool_grad(ones(10**7 + 1), (2 * 10**7,), 10**7, stride=1),
    "unpool": lambda: ck.max_unpool(ones(HUGE), ones(HUGE, dtype="i8"), (2,), spatial_ndim=1),
    "mapped": lambda: mapped("conv", "x", "w"),
    "mapped gradient": lambda: mapped("conv_grad_input", "y", "w"),
    "mapped weights": lambda: mapped("conv_grad_weight", "y", "x"),
    "mapped pool": lambda: mapped("max_pool", "x"),
}


@contextlib.contextmanager
def signalled(handler, seconds, again=0):
    """Call `handler` after so much of the process's own time, and then at the interval `again`."""
    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, again)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@contextlib.contextmanager
def ctrl_c_after(seconds):
    # Python drops an exception from a handler that runs within a callback of the garbage collector.
    with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler, seconds, 30):
        yield


def check_a_call():
    x = np.arange(4 * 30 * 30, dtype="f4").reshape(4, 30, 30) % 7
    w = x[None, :, :3, :3]
    assert_same(ck.conv(x, w), reference.conv(x, w))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_ends_an_endless_call(no_grain, name, threads):
    with ck.config(threads=threads):
        with ctrl_c_after(0.15):
            ENDLESS[name]()
        check_a_call()


# These are bounded by their results, so `out` shows that they stopped early.
BOUNDED = {
    "im2col": lambda out: ck.im2col(ones(len(out), dtype="u1"), 1, out=out[None]),
    "pad": lambda out: ck.pad(ones(2, dtype="u1"), (0, len(out) - 2), "wrap", out=out),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_ctrl_c_leaves_a_copy_unfinished(name):
    out = np.zeros(2**27, "u1")
    with ck.config(threads=1), planning(copy_box_bytes=8, copy_run_bytes=1), ctrl_c_after(0.02):
        BOUNDED[name](out)
    assert (out[0], out[-1]) == (1, 0)


def test_ctrl_c_leaves_winograd_unfinished():
    x, w, out = ones(1, 2048, 10**6 + 2), ones(64, 2048, 3), np.zeros((1, 64, 10**6), "f4")
    with ck.config(threads=2), ctrl_c_after(0.15):
        ck.conv(x, w, algorithm="winograd", out=out)
    assert out[0, -1, -1] == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_a_handler_may_call_convkit_and_let_the_call_go_on(no_grain, threads):
    rng, midway = np.random.default_rng(0), []
    x, w = rng.integers(1, 4, (32, 100, 100)).astype("f4"), np.ones((32, 32, 15, 15), "f4")

    def handler(*_):
        midway.append(out[0, 0, 0] > 0 and out[-1, -1, -1] == 0)
        check_a_call()

    with ck.config(threads=threads):
        while not any(midway):  # on a longer call, until a handler has run in the middle of one
            x = np.concatenate([x, x], 2)
            want = ck.conv(x, w)
            out = np.zeros_like(want)
            with signalled(handler, 0.02):
                ck.conv(x, w, out=out)
            assert_same(out, want)


def test_ctrl_c_reaches_a_team_of_openmp():
    code = """
        import signal, numpy as np, convkit as ck
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with ck.config(threads=3):
            try:
                ck.avg_pool(np.broadcast_to(1.0, 10**13), 10**13)
            except KeyboardInterrupt:
                print(ck.avg_pool(np.ones(10**6), 10**6))
    """
    assert run_python(code, OMP_WAIT_POLICY="passive") == "[1.]"


def test_a_child_that_a_handler_forks_does_not_wait_for_lost_threads():
    code = """
        import os, signal, numpy as np, convkit as ck
        def fork(*_):
            if os.fork():
                print(os.wait()[1], flush=True)
                os._exit(0)
        signal.signal(signal.SIGALRM, fork)
        signal.setitimer(signal.ITIMER_REAL, 1)
        try:
            with ck.config(threads=3):
                ck.avg_pool(np.broadcast_to(1.0, 10**13), 10**13)
        except RuntimeError as error:
            print("forked" in str(error), ck.avg_pool(np.ones(10**6), 10**6), flush=True)
    """
    assert run_python(code, PYTHONWARNINGS="ignore").split() == ["True", "[1.]", "0"]
