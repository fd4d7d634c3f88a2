"""How sums become a result. `_ext/core/finish.pxd` carries it out."""

from convkit._args.dtypes import DType
from convkit._backends.cpu.numbers import code_of
from convkit._ext.core.cache import Cached
from convkit._ext.core.staging import cell_code


@Cached
def plan_finish(arithmetic: DType, result: DType) -> dict[str, int]:
    """For sums of one type, and a result of another; or of its parts, if it is complex."""
    return {
        "type": cell_code(arithmetic),
        "code": code_of(result, arithmetic),
        "in_place": is_plain(arithmetic, result),
    }


def is_plain(arithmetic: DType, result: DType) -> bool:
    """Whether the result's cells can hold the sums while they are added up."""
    return code_of(result, arithmetic) == cell_code(arithmetic)
