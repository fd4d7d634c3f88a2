"""The text of `PreparedConv.explain`."""

import math

from convkit._args.dtypes import DType
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv import choice, operands
from convkit._backends.cpu.conv.method import Method
from convkit._backends.cpu.conv.problem import BODY, Image, forward_problem, typical
from convkit._backends.cpu.conv.winograd import WinogradMethod
from convkit._backends.cpu.memory import dense_steps
from convkit._backends.cpu.numbers import FLOAT32
from convkit._backends.specs import ConvSpec
from convkit._config import chosen_threads
from convkit._ext.core import runtime


def _title(method: Method) -> str:
    return method.name if isinstance(method, WinogradMethod) else f"direct, on {method.name}"


def explain_conv(spec: ConvSpec, x_dtype: DType, w_dtype: DType) -> str:
    heading = f"Input {spec.image_shape} of {x_dtype}, result {spec.shape} of {spec.dtype}."
    if not math.prod(spec.shape) * spec.channels:
        return f"{heading}\nThere is nothing to multiply, so no kernel runs."
    exact = spec.dtype.kind not in "fc"
    terms = spec.channels // spec.groups * math.prod(spec.geometry.kernel_size)
    dtype = FLOAT32 if exact else operands.float_arithmetic(spec.dtype, terms)
    x = Image.of(spec, dense_steps(spec.image_shape, x_dtype.itemsize), x_dtype)
    y = Image.of(spec, dense_steps(spec.shape, spec.dtype.itemsize), spec.dtype)
    problem, algorithm = (
        typical(forward_problem(spec, x, y, dtype)),
        choice.algorithm_of(spec, x_dtype, w_dtype),
    )
    method = choice.choose(problem, True, algorithm)
    threads = runtime.thread_count(chosen_threads.get(), method.work)
    box = method.choice(threads).box

    fast = choice.winograd_methods(problem, True, algorithm)
    lines = [heading, f"Algorithm: {_title(method)}."]
    if spec.algorithm == "winograd" and isinstance(method, WinogradMethod):
        lines.append("Why: algorithm='winograd' was asked for, and this tile costs least.")
    else:
        lines.append("Why: it costs least. Estimated cycles:")
        methods = fast + choice.direct_methods(problem, True)
        for other in sorted(methods, key=lambda other: other.choice().cycles):
            cycles = other.choice().cycles
            figure = f"{cycles:,.0f}" if cycles < math.inf else "too large"
            lines.append(f"  {figure:>15}  {_title(other)}")
    obstacle = (
        "integer sums must be exact"
        if algorithm != spec.algorithm
        else choice.why_not_winograd(problem, algorithm, in_pieces=True)
    )
    if not obstacle and not fast:
        obstacle = "so many pieces of the kernel would round too much, or take too much room"
    if not obstacle and algorithm == "winograd" and not isinstance(method, WinogradMethod):
        obstacle = "the channels of one tile do not fit in the scratch"
    if obstacle:
        lines.append(f"Not Winograd, because {obstacle}.")
    widening = ", or wider if the values need it" if exact else ""
    lines += [
        f"Kernels: {runtime.instruction_set()}, summing in {dtype}{widening}.",
        f"Tasks: up to {math.prod(box[BODY:-1]):,} windows by {box[-1]:,} filters, in "
        f"{method.plan(threads).scratch_bytes / 1024:,.0f} KiB of scratch, for a second-level "
        f"cache of {machine.current.l2 // 1024:,} KiB.",
        f"Threads: {threads}.",
    ]
    return "\n".join(lines)
