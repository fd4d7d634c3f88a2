"""Plan for another machine, on which a small array takes the paths of a large one."""

import contextlib
import dataclasses

from convkit._backends.cpu import machine


@contextlib.contextmanager
def planning(**changes):
    previous = machine.current
    machine.use(dataclasses.replace(previous, **changes))
    try:
        yield
    finally:
        machine.use(previous)
