"""A pytest plugin that ends a worker whose GPU is lost, so that xdist starts a sound one.

After a fault such as a bad address, CUDA refuses every later call of the process. And nothing but
the end of the process stops a kernel that hangs.
"""

import faulthandler
import os
import signal
import sys

import cupy
import pytest


def pytest_addoption(parser):
    parser.addoption("--patience", type=float, default=120, help="seconds that one test may take")


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # an interrupt ends it at once, and the controller reports
        signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    patience = item.config.getoption("patience")
    faulthandler.dump_traceback_later(patience, file=sys.__stderr__, exit=True)
    try:
        result = yield
        cupy.cuda.Device().synchronize()  # a fault belongs to the test that launched the kernel
        return result
    finally:
        faulthandler.cancel_dump_traceback_later()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    try:
        cupy.cuda.Device().synchronize()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        print(f"The GPU is lost to this worker: {error}", file=sys.__stderr__, flush=True)
        os._exit(1)
    return (yield)
