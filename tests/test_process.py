"""Threads, forks, imports and settings: how convkit lives in a process with others."""

import asyncio
import importlib.util
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from api_calls import NAMES, call_of
from processes import OPENMP, linux, run_python
from strategies import assert_same

import convkit as ck
from convkit._ops.info import configuration


def settings():
    return ck.backend_of([1]), int(configuration()["threads"])


def test_importing_loads_no_framework_and_leaves_the_environment_alone():
    code = """
        import os, sys
        import numpy
        modules, environment = set(sys.modules), dict(os.environ)
        import convkit as ck
        ck.max_pool([1, 2], 2), ck.conventions, ck.testing, ck.plot
        assert dict(os.environ) == environment
        loaded = {name.partition(".")[0] for name in set(sys.modules) - modules}
        print(*sorted(n for n in loaded - sys.stdlib_module_names if "cython" not in n))
    """
    assert set(run_python(code).split()) - {"numpy"} == {"array_api_compat", "convkit"}


@pytest.mark.slow
@pytest.mark.parametrize("order", ["torch, convkit", "convkit, torch"])
def test_torch_may_be_imported_before_or_after(order):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs torch")
    code = f"""
        import {order}
        x, w = torch.ones(4, 16, 64, 64), torch.ones(16, 16, 3, 3)
        for _ in range(3):
            ours = convkit.conv(x, w, algorithm="direct")
            print(torch.equal(ours, torch.conv2d(x, w)))
    """
    assert run_python(code).split() == ["True"] * 3


@linux
@pytest.mark.parametrize(
    ("variables", "prelude"),
    [
        ({"OMP_NUM_THREADS": "1"}, ""),
        ({}, "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"),
    ],
    ids=["OMP_NUM_THREADS", "affinity"],
)
def test_a_limit_of_one_thread_starts_no_worker_until_config_asks(variables, prelude):
    code = f"""
        import os
        import numpy as np, convkit as ck
        {prelude}
        def started(shape):
            before = len(os.listdir("/proc/self/task"))
            ck.im2col(np.ones(shape), (3, 3))
            return len(os.listdir("/proc/self/task")) - before
        print(started((600, 600)))
        with ck.config(threads=3):
            print(started((8, 8)), started((600, 600)))
    """
    assert run_python(code, **variables).split() == ["0", "0", "2"]


@pytest.mark.skipif(not OPENMP, reason="threadpoolctl reaches convkit through OpenMP")
def test_threadpoolctl_sets_the_limit():
    before = settings()
    with threadpoolctl.threadpool_limits(1, "openmp"):
        assert settings() == ("cpu", 1)
    assert settings() == before


FORK = """
    import os, signal
    import numpy as np
    def work():
        import convkit as ck
        with ck.config(threads=2):
            x = np.ones((1, 8, 200, 200), "f4")
            return ck.max_pool(ck.conv(x, x[..., :3, :3]), 2).sum() + ck.im2col(x, 2).sum()
    {parent}
    if os.fork() == 0:
        signal.alarm(120)
        os._exit(int(work() != 72 * 99**2 + 32 * 199**2))
    print(os.wait()[1])
"""


def test_a_forked_child_works_after_the_parent_used_threads():
    assert run_python(FORK.format(parent="work()"), PYTHONWARNINGS="ignore") == "0"


@pytest.mark.slow
def test_a_forked_child_may_import_convkit_after_torch_used_threads():
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs torch")
    parent = "import torch; torch.set_num_threads(2); torch.ones(2**22).exp()"
    assert run_python(FORK.format(parent=parent), PYTHONWARNINGS="ignore") == "0"


def test_calls_from_several_threads_do_not_disturb_each_other(no_grain):
    # No call is made beforehand, so the threads also race to fill the caches.
    calls = [call_of(name, dtype, batch=7) for name in NAMES for dtype in ("f4", "i2")]
    x, w, _ = call_of("conv", "f4", batch=9).arrays.values()
    prepared, barrier = ck.PreparedConv(w), threading.Barrier(4, timeout=300)

    def work(threads):
        with ck.config(threads=threads):
            barrier.wait()
            return [*(prepared(x[:n]) for n in range(9)), *(call() for call in calls)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, (1, 1, 2, 2)))
    wanted = [*(ck.conv(x[:n], w) for n in range(9)), *(call() for call in calls)]
    for result in results:
        for got, want in zip(result, wanted, strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("name", NAMES)
def test_calls_release_the_gil(name):
    # With switching off, this thread can only wake while the other is inside a call.
    call, calling, woke = call_of(name, "f4", batch=500), threading.Event(), threading.Event()
    call()

    def work():
        calling.set()
        for _ in range(5000):
            call()
            if woke.is_set():
                return True
        return False

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        with ThreadPoolExecutor(1) as pool:
            released = pool.submit(work)
            calling.wait()
            woke.set()
            assert released.result()
    finally:
        sys.setswitchinterval(interval)


def test_config_nests_and_is_undone_by_an_error():
    automatic = settings()
    with ck.config(backend="Portable", threads=np.int8(5)):
        with ck.config():
            assert settings() == automatic
        with pytest.raises(ZeroDivisionError), ck.config(threads=7):
            assert settings() == ("cpu", 7)
            raise ZeroDivisionError
        assert settings() == ("portable", 5)
    assert settings() == automatic


def test_config_holds_for_one_thread_or_task():
    with ThreadPoolExecutor(1) as pool:
        automatic = pool.submit(settings).result()
        with ck.config(backend="portable", threads=5):
            assert pool.submit(settings).result() == automatic

    async def task(threads):
        with ck.config(threads=threads):
            await asyncio.sleep(0)
            return settings()[1]

    async def both():
        return await asyncio.gather(task(3), task(4))

    assert asyncio.run(both()) == [3, 4]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"threads": 0}, ValueError),
        ({"threads": 2.0}, TypeError),
        ({"threads": True}, TypeError),
        ({"backend": "gpu"}, ValueError),
        ({"backend": np}, TypeError),
    ],
)
def test_bad_settings_are_refused_at_once(options, error):
    with pytest.raises(error, match=next(iter(options))):
        ck.config(**options)


def test_show_config_names_the_build(capsys, instruction_set):
    ck.show_config()
    facts = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert {"compiler", "OpenMP", "threads", "GPU"} <= set(facts)
    assert facts["instruction set"].split()[0] == instruction_set
    assert facts["convkit"].strip() == ck.__version__
