"""Fixtures and settings that all tests share."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings
from machines import planning

from convkit import config
from convkit._ext.core import runtime

# With torch and JAX loaded, the collector's usual pace takes a tenth of the tests' time.
gc.set_threshold(30_000)

settings.register_profile(
    "convkit",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[
        HealthCheck.too_slow,
        # The fixtures below set one state for all of a test's examples, as intended.
        HealthCheck.function_scoped_fixture,
    ],
)
settings.load_profile("convkit")


@pytest.fixture(params=runtime.instruction_sets())
def instruction_set(request):
    """Run the test once on each instruction set that this processor has."""
    previous = runtime.instruction_set()
    runtime.set_instruction_set(request.param)
    yield request.param
    runtime.set_instruction_set(previous)


@pytest.fixture
def no_grain():
    """Let even the smallest call use as many threads as `convkit.config` allows."""
    with planning(thread_cycles=0):
        yield


@pytest.fixture
def threaded(no_grain):
    """Split even the smallest call among three threads."""
    with config(threads=3):
        yield


def pytest_collection_modifyitems(items):
    """CONVKIT_MOST_EXAMPLES shortens the Hypothesis tests, for emulators and sanitizers."""
    most = int(os.environ.get("CONVKIT_MOST_EXAMPLES", "0"))
    for test in {getattr(item, "function", None) for item in items} if most else ():
        own = getattr(test, "_hypothesis_internal_use_settings", None)
        if own and own.max_examples > most:
            test._hypothesis_internal_use_settings = settings(own, max_examples=most)


def _refuse_skip(report):
    """Under CONVKIT_NO_SKIPS=1, which CI sets, a skip is a failure."""
    strict = os.environ.get("CONVKIT_NO_SKIPS") == "1"
    if strict and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CONVKIT_NO_SKIPS=1 allows no skip. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
