"""How sums become a result. `_ext/core/finish.pxd` carries it out."""

from convkit._args.dtypes import DType
from convkit._backends.cpu.numbers import code_of
from convkit._ext.core.cache import Cached
from convkit._ext.core.staging import cell_code

_SATURATED = 32  # as in _ext/kernels/types.h


@Cached
def plan_finish(arithmetic: DType, result: DType, saturate: bool = False) -> dict[str, int]:
    """For sums of one type, and a result of another; or of its parts, if it is complex."""
    if saturate:
        return {
            "type": cell_code(arithmetic),
            "code": cell_code(result) + _SATURATED,
            "in_place": False,
        }
    return {
        "type": cell_code(arithmetic),
        "code": code_of(result, arithmetic),
        "in_place": is_plain(arithmetic, result),
    }


def is_plain(arithmetic: DType, result: DType) -> bool:
    """Whether the result's cells can hold the sums while they are added up."""
    return code_of(result, arithmetic) == cell_code(arithmetic)
