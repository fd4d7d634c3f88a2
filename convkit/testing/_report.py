"""The message for a failing case, with a script that fails as the case did."""

import textwrap
from typing import Any

from convkit.testing._cases import Case
from convkit.testing._judge import Fault
from convkit.testing._operands import Operand, literal
from convkit.testing._request import LAYERS

# What a prepared layer takes when it is called. It is made from the other arguments.
CALL_ARGUMENTS = ("x", "out", "add")


def _script(name: str, case: Case, fault: Fault) -> str:
    lines = ["import numpy as np", "import convkit as ck", ""]
    names: dict[Operand, str] = {}

    def text(value: Any, key: str) -> str:
        if isinstance(value, tuple) and any(isinstance(each, Operand) for each in value):
            held = [text(each, f"{key}_{index}") for index, each in enumerate(value)]
            lines.append(f"{key} = ({', '.join(held)},)")
            return key
        if not isinstance(value, Operand):
            return literal(value)
        if value not in names:
            names[value] = key
            lines.append(f"{key} = {value.code()}")
            lines.extend([f"{key} = {value.view.format(a=key)}"] if value.view else [])
        elif names[value] != key:
            lines.append(f"{key} = {names[value]}")
        return key

    written = {key: text(value, key) for key, value in case.positional.items()}
    written |= {key: f"{key}={text(value, key)}" for key, value in case.keywords.items()}
    call = ", ".join(written.values())
    lines.append(
        f"want = ck.reference.{case.function}({call.replace('out=out', 'out=out.copy()')})"
    )
    if name in LAYERS:
        made = ", ".join(written[key] for key in written if key not in CALL_ARGUMENTS)
        called = ", ".join(written[key] for key in written if key in CALL_ARGUMENTS)
        lines += [f"layer = candidate({made})", "layer(np.ones_like(x))", f"got = layer({called})"]
    else:
        lines.append(f"got = candidate({call})")
    return "\n".join([*lines, fault.test]).rstrip()


def report(name: str, case: Case, fault: Fault) -> str:
    return (
        f"The candidate for {name} is wrong. {fault.reason}\n"
        "The smallest failing case found, with your function as `candidate`:\n\n"
        + textwrap.indent(_script(name, case, fault), "    ")
    )
