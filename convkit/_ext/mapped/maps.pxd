# What the builder of CNTK's maps shares with the kernels that read them.

from convkit._ext.core.counting cimport ceil_div, int128

cdef enum:
    MAX_RANK = 9  # _args.mapped.MAX_AXES

# The fields of geometry._mapped_axis.MappedAxis, in its order.
cdef struct MappedAxis:
    Py_ssize_t size, kernel, stride, dilation, low, high, windows, maps, groups
    bint shared


cdef inline MappedAxis read_axis(axis):
    cdef MappedAxis a
    a.size, a.kernel, a.stride, a.dilation, a.low, a.high = axis[:6]
    a.windows, a.maps, a.groups, a.shared = axis[6:]
    return a


cdef inline Py_ssize_t group_of(const MappedAxis* axis, Py_ssize_t map) noexcept nogil:
    return 0 if axis.groups == 1 else <Py_ssize_t>(<int128>map * axis.groups // axis.maps)


cdef inline Py_ssize_t first_map(const MappedAxis* axis, Py_ssize_t group) noexcept nogil:
    """The first map that reads `group` or a later one."""
    if axis.groups == 1:
        return group * axis.maps
    return <Py_ssize_t>((<int128>group * axis.maps + axis.groups - 1) // axis.groups)


cdef inline Py_ssize_t taps_before(
    const MappedAxis* axis, Py_ssize_t start, Py_ssize_t cell
) noexcept nogil:
    """How many taps of the window whose first is at `start` fall before `cell`."""
    if cell > start + (axis.kernel - 1) * axis.dilation:
        return axis.kernel
    return ceil_div(cell - start, axis.dilation)


cdef inline Py_ssize_t window_start(
    const MappedAxis* axis, Py_ssize_t group, Py_ssize_t window
) noexcept nogil:
    return window * axis.stride + group * axis.kernel * axis.dilation - axis.low
