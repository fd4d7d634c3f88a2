"""How much memory a call takes, as far as Python and NumPy allocate it."""

import tracemalloc

MIB = 2**20


def traced(call):
    """The result of `call()`, and the most bytes that it held at once."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
