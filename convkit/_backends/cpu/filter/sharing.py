"""Equal calls share their programs, even if each has a spec of its own, as Dask's blocks do."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from convkit._backends.specs import WindowSpec
from convkit._ext.core.cache import Cache

_Plan = TypeVar("_Plan")
_plans = Cache(128)


def frozen(value: Any) -> Hashable:
    """An array as a key; anything else as it is."""
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def shared_plan(spec: WindowSpec, key: Hashable, make: Callable[[], _Plan | None]) -> _Plan | None:
    """What `make` gives for this spec and `key`."""
    found = spec.plans.get(key)
    if found is None:
        fields = (getattr(spec, field.name) for field in dataclasses.fields(spec) if field.init)
        whole = (key, spec.geometry._axes, *map(frozen, fields))
        found = spec.plans.put(key, _plans.get(whole) or _plans.put(whole, (make(),)))
    return found[0]
