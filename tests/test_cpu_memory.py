"""Large results reuse the memory of one that was dropped, and never of one still in use."""

import numpy as np

import convkit as ck

MIB = 1 << 20


def large(value, size=33 * MIB):
    return ck.pad(np.zeros(1, "u1"), (0, size - 1), constant_values=value)


def test_a_dropped_result_lends_its_memory_to_the_next():
    address = large(1, 40 * MIB).ctypes.data
    result = large(2)
    assert result.ctypes.data == address
    assert address % 64 == 0
    assert result.flags.writeable
    assert result[1:].min() == result[1:].max() == 2


def test_any_view_keeps_a_result_to_itself():
    views = [large(1)[5:], memoryview(large(2))[5:], np.from_dlpack(large(3))[5:]]
    large(4)
    large(5)
    for value, view in enumerate(views, 1):
        assert np.min(view) == np.max(view) == value
