"""A test case, and the reference's answer to it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from convkit import reference
from convkit._args.dtypes import NDArray
from convkit.testing._operands import Operand


@dataclass
class Case:
    """The arguments of one call, by name. Each array is an `Operand`."""

    function: str
    positional: dict[str, Any]
    keywords: dict[str, Any]
    terms: int  # in the longest sum, at most
    effort: float  # about how many microseconds the reference takes
    prepaid: bool = False  # It took the reference to build the case.

    def arguments(self, array: Callable[[Operand], NDArray]) -> dict[str, Any]:
        """Every argument, with `array` of each operand. One that stands twice is made once."""
        made = functools.cache(array)

        def argument(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(argument, value))
            return made(value) if isinstance(value, Operand) else value

        return {key: argument(value) for key, value in (self.positional | self.keywords).items()}

    def reference(self, arguments: dict[str, Any] | None = None, **changes: Any) -> Any:
        """The reference's answer to this case, or to other `arguments` of the same names."""
        given = {**(arguments or self.arguments(lambda operand: operand.values)), **changes}
        if given.get("out") is not None:
            given["out"] = given["out"].copy()
        return getattr(reference, self.function)(**given)

    @functools.cached_property
    def answer(self) -> tuple[NDArray, ...]:
        """The result, and any indices."""
        result = self.reference()
        return result if isinstance(result, tuple) else (result,)
