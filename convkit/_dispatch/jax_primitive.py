"""One JAX primitive for every call of the kernels. Its rules come from the table's adjoints.

It is lowered to a custom call for one CPU, and to portable code for anything else.
"""

import contextlib
import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import jet
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from convkit._args.basic import Array
from convkit._backends.operations import PAD, Adjoint, Split
from convkit._backends.specs import PadSpec
from convkit._config import chosen_threads
from convkit._dispatch import jax_ffi, jax_host
from convkit._dispatch.derivatives import rules, specs
from convkit._dispatch.derivatives.calls import Call
from convkit._dispatch.jax_library import LIBRARY, canonical

_primitive = Primitive("convkit")
_primitive.multiple_results = True


class _Bound(NamedTuple):
    """The primitive's one parameter."""

    call: Call
    given: tuple[bool, ...]  # for each operand, whether it is not None
    threads: int  # as `config` chose them when the call was traced

    def __repr__(self) -> str:
        return repr(self.call)

    def spread(self, arrays: Sequence[Any]) -> list[Any]:
        """An item for each operand, from one for each that is given."""
        items = iter(arrays)
        return [next(items) if there else None for there in self.given]

    def portable(self, *arrays: Array) -> list[Array]:
        return self.listed(self.call.portable(LIBRARY, self.spread(arrays)))

    def listed(self, result: Any) -> list[Any]:
        return list(result) if self.call.has_indices else [result]


class _Engine:
    library = LIBRARY

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads

    def takes(self, operands: Sequence[Array]) -> bool:
        """Not beside a mesh, whose axes the primitive ignores; nor with symbolic sizes."""
        if not jax.sharding.get_abstract_mesh().empty:
            return False
        return all(
            a.dtype in jax_host.READABLE
            and all(type(n) is int for n in a.shape)
            and (type(a) is np.ndarray or not _is_explicitly_sharded(a))
            for a in operands
        )

    def run(self, call: Call, *operands: Array) -> Array:
        arrays = [a for a in operands if a is not None]
        if not self.takes(arrays):
            return call.portable(LIBRARY, operands)
        threads = chosen_threads.get() if self.threads is None else self.threads
        bound = _Bound(call, tuple(a is not None for a in operands), threads)
        results = _primitive.bind(*arrays, call=bound)
        return tuple(results) if call.has_indices else results[0]


def _is_explicitly_sharded(array: Array) -> bool:
    kind = jax.typeof(array)
    return bool(kind.sharding.mesh.explicit_axes or kind.sharding.mesh.manual_axes)


def _evaluate(*arrays: Array, call: _Bound) -> list[Array]:
    """Outside `jit`, as under a bare `grad`."""
    with jax.transfer_guard("allow"):  # Nothing leaves its device.
        arrays = tuple(map(jnp.asarray, arrays))
        views = jax_host.host_views(call.spread(arrays))
        placed = [a for a in arrays if a.committed] or arrays[:1]
        if views is None or any(a.device != placed[0].device for a in placed):
            return call.portable(*arrays)
        jax_host.fastest().release()
        results = call.listed(call.call.on_host(views))
        return [jax_host.put(result, placed[0]) for result in results]


def _result_types(*_: Any, call: _Bound) -> list[Any]:
    spec = call.call.spec
    values = jax.core.ShapedArray(spec.shape, call.call.result_type(LIBRARY))
    indices = jax.core.ShapedArray(spec.shape, canonical(np.dtype(np.int64)))
    return [values, indices] if call.call.has_indices else [values]


def _as_function_of(
    bound: _Bound, arrays: Sequence[Any], moved: Sequence[int]
) -> Callable[..., Any]:
    """The portable code's values, from the arrays that are `moved`."""

    def function(*new: Array) -> Array:
        replaced = dict(zip(moved, new))
        return bound.portable(*(replaced.get(i, a) for i, a in enumerate(arrays)))[0]

    return function


def _positions(bound: _Bound) -> list[int]:
    """Of each array, among the operands."""
    return [position for position, there in enumerate(bound.given) if there]


def _jvp(arrays: Sequence[Array], tangents: Sequence[Any], *, call: _Bound) -> Any:
    positions = _positions(call)
    adjoints = {
        i: rules.adjoint_of(call.call, positions[i])
        for i, d in enumerate(tangents)
        if type(d) is not ad.Zero and d.dtype != jax.dtypes.float0
    }
    moved = [i for i, adjoint in adjoints.items() if adjoint is not Adjoint.ZERO]
    results = _primitive.bind(*arrays, call=call)
    changes = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if None in adjoints.values():
        primals, directions = [arrays[i] for i in moved], [tangents[i] for i in moved]
        changes[0] = jax.jvp(_as_function_of(call, arrays, moved), primals, directions)[1]
    elif moved:
        tangent = functools.partial(
            rules.tangent, _Engine(call.threads), call.call, call.spread(arrays)
        )
        changes[0] = functools.reduce(
            operator.add, (tangent(positions[i], tangents[i]) for i in moved)
        )
    return results, changes


def _transpose(cotangents: Sequence[Any], *arrays: Any, call: _Bound) -> list[Any]:
    positions, dy = _positions(call), cotangents[0]
    moved = [i for i, a in enumerate(arrays) if ad.is_undefined_primal(a)]
    if type(dy) is ad.Zero:
        return [None] * len(arrays)
    known = [
        jax.ShapeDtypeStruct(a.aval.shape, a.aval.dtype) if i in moved else jnp.asarray(a)
        for i, a in enumerate(arrays)
    ]
    if any(rules.adjoint_of(call.call, positions[i]) in (None, Adjoint.ZERO) for i in moved):
        function = _as_function_of(call, known, moved)
        found = jax.linear_transpose(function, *(known[i] for i in moved))(dy)
    else:
        engine, operands = _Engine(call.threads), call.spread(known)
        found = [rules.transpose(engine, call.call, operands, positions[i], dy) for i in moved]
    return list(map(dict(zip(moved, found)).get, range(len(arrays))))


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, call: _Bound) -> Any:
    """Images get one more batch axis. Anything else takes a call for each item."""
    operation, spec, narrow = call.call
    mapped = {
        i: jnp.moveaxis(a, at, 0) for i, (a, at) in enumerate(zip(arrays, axes)) if at is not None
    }
    count, images = next(iter(mapped.values())).shape[0], len(operation.data)
    if not (ENGINE.takes(arrays) and count):
        results = jax.vmap(call.portable, tuple(axes))(*arrays)
    elif max(mapped) < images and operation.split is not Split.SUM:
        wider = [mapped.get(i, a) for i, a in enumerate(arrays)]
        for i in set(range(images)) - set(mapped):
            wider[i] = jnp.broadcast_to(arrays[i], (count, *arrays[i].shape))
        whole = Call(operation, specs.batched(spec, count), narrow)
        results = call.listed(_Engine(call.threads).run(whole, *call.spread(wider)))
    else:

        def one(items: dict[int, Array]) -> list[Array]:
            return _primitive.bind(*(items.get(i, a) for i, a in enumerate(arrays)), call=call)

        results = jax.lax.map(one, mapped)
    return results, [0] * len(results)


def _lower_portable(context: Any, *values: Any, call: _Bound) -> Any:
    return mlir.lower_fun(call.portable, multiple_results=True)(context, *values)


def _lower_for_cpu(context: Any, *values: Any, call: _Bound) -> Any:
    """`jax.export` refuses a custom call, and one would lose the sharding of its result."""
    module = context.module_context
    one_device = getattr(module.axis_context, "num_devices", None) == 1
    if not one_device or getattr(module.lowering_parameters, "for_export", True):
        return _lower_portable(context, *values, call=call)
    return jax.ffi.ffi_lowering(jax_ffi.TARGET)(context, *values, call=jax_ffi.attribute(*call))


def _taylor(arrays: Sequence[Array], series: Sequence[Any], *, call: _Bound) -> Any:
    return jet.jet(call.portable, arrays, series, factorial_scaled=False)


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, _lower_portable)
mlir.register_lowering(_primitive, _lower_for_cpu, platform="cpu")
jet.jet_rules[_primitive] = _taylor
with contextlib.suppress(ImportError, AttributeError):  # Without it, only the check is lost.
    _checks = importlib.import_module("jax._src.checkify")
    _checks.error_checks[_primitive] = functools.partial(_checks.nan_error_check, _primitive)

ENGINE = _Engine()


def works() -> bool:
    """Whether every rule does its part in a small trial, with this version of JAX."""
    zero = np.zeros((), np.float32)
    fields: dict[str, Any] = {"pads": ((1, 0),), "mode": "constant", "fills": ((zero, zero),)}
    call = Call(PAD, PadSpec(shape=(3,), final_shape=(3,), dtype=zero.dtype, **fields), False)

    def trial() -> bool:
        slope = jax.vmap(jax.grad(lambda x: (ENGINE.run(call, x) ** 2).sum()))
        x = jax.device_put(np.array([[1, 2]], np.float32), jax.local_devices(backend="cpu")[0])
        return jax.device_get(jax.jit(slope)(x)).tolist() == [[2, 4]]

    with ThreadPoolExecutor(1) as elsewhere:  # than in the caller's trace
        return elsewhere.submit(trial).result()
