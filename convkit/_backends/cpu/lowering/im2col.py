"""`pad` and `im2col`. They move bytes, so one plan serves any strides and instruction set."""

from convkit._args.dtypes import NDArray
from convkit._args.padding import MODES
from convkit._backends.cpu.memory import empty
from convkit._backends.specs import Im2colSpec, PadSpec
from convkit._config import chosen_threads
from convkit._ext.lowering.im2col import plan_im2col, plan_pad

_ORDERS = ("CFO", "OCF", "OFC")  # as numbered in _ext/lowering/im2col.pxd


def pad(spec: PadSpec, x: NDArray, out: NDArray | None = None) -> NDArray:
    if out is None:
        out = empty(spec.shape, spec.dtype)
    if not out.nbytes:
        return out
    plan = spec.plans.get("cpu")
    if plan is None:
        fills = [(before.tobytes(), after.tobytes()) for before, after in spec.fills]
        plan = spec.plans.put("cpu", plan_pad(x.shape, spec.pads, MODES.index(spec.mode), fills))
    plan.run(x, out, chosen_threads.get())
    return out


def im2col(spec: Im2colSpec, x: NDArray, out: NDArray | None = None) -> NDArray:
    if out is None:
        out = empty(spec.shape, spec.dtype)
    if not out.nbytes:
        return out
    plan = spec.plans.get("cpu")
    if plan is None:
        plan = plan_im2col(
            spec.batch,
            spec.channels,
            spec.channels_last,
            spec.geometry._axes,
            _ORDERS.index(spec.order),
            MODES.index(spec.mode),
            spec.fill.tobytes(),
        )
        spec.plans.put("cpu", plan)
    plan.run(x, out, chosen_threads.get())
    return out
