"""Which threads a call runs on, and that none is started, kept or slowed without need."""

import importlib.util
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from api_calls import NAMES, call_of
from processes import OPENMP, linux, run_python
from strategies import assert_same

import convkit as ck
from convkit._ops.info import configuration

THREADS = """
        import os, time
        import numpy as np, convkit as ck
        def threads():
            return set(os.listdir("/proc/self/task"))
"""
POLICIES = [{}, {"OMP_WAIT_POLICY": "passive"}]  # our own workers, and OpenMP's


def test_importing_leaves_the_spin_of_openmp_alone():
    def settings(code):
        printed = run_python(code, OMP_DISPLAY_ENV="verbose")
        return [line for line in printed.splitlines() if "SPIN" in line or "WAIT" in line]

    ours = settings("import convkit")
    if configuration()["compiler"].startswith("gcc") and OPENMP:
        assert ours == settings("import ctypes; ctypes.CDLL('libgomp.so.1')") != []
    else:
        assert not any("GOMP_SPINCOUNT" in line for line in ours)


@linux
@pytest.mark.parametrize("policy", POLICIES)
def test_a_warm_pass_starts_no_thread(policy):
    code = f"""{THREADS}
        w = np.ones((16, 16, 3, 3), "f4")
        def one_pass():
            seen = set()
            for side in (200, 40, 120, 60, 8):
                x = np.ones((1, 16, side, side), "f4")
                for call in (ck.conv, ck.max_pool, ck.im2col):
                    call(x, w if call is ck.conv else 3)
                    seen |= threads()
            return seen
        before = threads()
        with ck.config(threads=32):
            first = one_pass()
            print(len(first - before) > 2, one_pass() <= first, threads() == first)
    """
    assert run_python(code, **policy).split() == ["True", "True", "True"]


@linux
def test_workers_sleep_between_calls_and_end_with_their_caller():
    code = f"""{THREADS}
        import threading
        def states(names):
            stats = (open(f"/proc/self/task/{{name}}/stat").read() for name in names)
            return {{stat.rpartition(")")[2].split()[0] for stat in stats}}
        def soon(condition):
            return any(condition() or time.sleep(0.01) for _ in range(3000))
        def work():
            known = threads()
            with ck.config(threads=3):
                ck.im2col(np.ones((600, 600)), (3, 3))
            workers = threads() - known
            print(len(workers), soon(lambda: states(workers) <= {{"S"}}))
        before = threads()
        caller = threading.Thread(target=work)
        caller.start(), caller.join()
        print(soon(lambda: threads() == before))
    """
    assert run_python(code).split() == ["2", "True", "True"]


@linux
@pytest.mark.slow
def test_tensors_run_on_the_threads_of_torch_and_arrays_on_our_own():
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs torch")
    code = f"""{THREADS}
        import threading, torch
        torch.set_num_threads(3)
        x = torch.ones(2**22).exp().reshape(1, 16, 512, 512)
        with ck.config(threads=3):
            before = threads()
            ck.max_pool(x, 2), ck.pad(x, 0, out=torch.empty_like(x))
            print(len(threads() - before))
            ck.max_pool(x.numpy(), 2)
            print(len(threads() - before))
        torch.set_num_threads(1)
        def serve():
            before = threads()
            ck.max_pool(x, 2)
            print(len(threads() - before))
        threading.Thread(target=serve).start()
    """
    assert run_python(code).split() == ["0", "2", "0"]


def test_importing_leaves_the_gil_as_it_was():
    code = """
        import sys
        enabled = getattr(sys, "_is_gil_enabled", lambda: True)
        before = enabled()
        import convkit
        print(enabled() == before)
    """
    assert run_python(code) == "True"


def test_caches_may_be_cleared_while_other_threads_call(threaded):
    calls = [call_of(name, "f4", batch=7) for name in NAMES]
    x, w, _ = call_of("conv", "f4", batch=9).arrays.values()
    prepared, done = ck.PreparedConv(w), threading.Event()
    calls.append(lambda: prepared(x))
    calls += [lambda n=n: ck.correlate(np.arange(n), [1, -2]) for n in range(300, 320)]
    wanted = [call() for call in calls]

    def work(threads):
        with ck.config(threads=threads):
            return [call() for call in calls * 3]

    def clear():
        while not done.wait(1e-4):
            ck.clear_caches()

    with ThreadPoolExecutor(4) as pool:
        clearing = pool.submit(clear)
        try:
            results = list(pool.map(work, (1, 2, 3)))
        finally:
            done.set()
        clearing.result()
    for result in results:
        for got, want in zip(result, wanted * 3, strict=True):
            assert_same(got, want)


def test_threads_may_change_one_tensor_shape():
    shape = ck.TensorShape(2, 3)

    def work(_):
        for _ in range(5000):
            shape.shift_right(1).remove_dimension(0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert shape == ck.TensorShape(2, 3)
