# Walks along an axis as padding extends it.

from convkit._ext.core.counting cimport ceil_div

cdef enum:  # in the order of _args.padding.MODES
    CONSTANT, EDGE, REFLECT, SYMMETRIC, WRAP

# An axis as padding extends it. Position 0 is its first cell, so the low padding is negative.
cdef struct Padded:
    Py_ssize_t first, stop  # the cells that cropping leaves
    Py_ssize_t end          # from here on lies the overhang, which is fill in every mode


cdef inline Padded padded_axis(Py_ssize_t size, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    return Padded(max(-low, 0), size + min(high, 0), size + high)


# Positions that copy the cells `cell`, `cell + pitch`, ..., or that are fill if `cell` is -1.
cdef struct Stretch:
    Py_ssize_t count, cell, pitch


cdef inline Stretch stretch_at(
    const Padded* axis, int mode, Py_ssize_t position, Py_ssize_t pitch, Py_ssize_t most
) noexcept nogil:
    """The longest stretch that starts `position`, `position + pitch`, ..., up to `most`."""
    cdef Py_ssize_t n = axis.stop - axis.first, i = position - axis.first, lap, laps
    if 0 <= i < n:
        return Stretch(min(most, ceil_div(n - i, pitch)), position, pitch)
    if i < 0 and (mode == CONSTANT or mode == EDGE or n <= 1):
        most = min(most, ceil_div(-i, pitch))
    if mode == CONSTANT or n <= 0 or position >= axis.end:
        return Stretch(most, -1, 0)
    if i > 0:
        most = min(most, ceil_div(axis.end - position, pitch))
    if mode == EDGE or n == 1:
        return Stretch(most, axis.first if i < 0 else axis.stop - 1, 0)
    lap = n - (mode == REFLECT)
    laps = i // lap - (i % lap < 0)
    i = i % lap + (lap if i % lap < 0 else 0)
    most = min(most, ceil_div(lap - i, pitch))
    if mode == WRAP or laps % 2 == 0:
        return Stretch(most, axis.first + i, pitch)
    return Stretch(most, axis.stop - 1 - i, -pitch)
