"""A pytest plugin that can take CuPy's pool away, so that a sanitizer sees the ends of arrays."""

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--no-memory-pool",
        action="store_true",
        help="give each array an allocation of its own, whose ends a sanitizer can guard",
    )


@pytest.fixture(scope="session", autouse=True)
def chosen_allocator(request):
    if request.config.getoption("no_memory_pool"):
        import cupy

        cupy.cuda.set_allocator(None)
