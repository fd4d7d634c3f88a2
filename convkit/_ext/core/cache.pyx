"""A cache for argument resolution that never confuses 1, 1.0 and True."""

cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

cnp.import_array()

cdef object UNCACHEABLE = object()
cdef object TRUE = object()
cdef object FALSE = object()
cdef Py_ssize_t CAPACITY = 512
cdef Py_ssize_t LARGEST_ARRAY = 64
cdef int DEEPEST = 4


cdef uint64_t bits_of(double number) noexcept:
    cdef uint64_t bits
    memcpy(&bits, &number, sizeof(bits))
    return bits


cdef object freeze(object value, int depth):
    """A key that is equal only for values of the same type and bits."""
    cdef list parts
    cdef bint changed
    kind = type(value)
    if kind is int or kind is str or value is None or isinstance(value, (cnp.dtype, type)):
        return value
    if kind is bool:
        return TRUE if value else FALSE
    if (kind is list or isinstance(value, tuple)) and depth < DEEPEST:
        parts = []
        changed = kind is not tuple  # a subclass, such as torch.Size, counts as its items
        for item in value:
            part = freeze(item, depth + 1)
            if part is UNCACHEABLE:
                return UNCACHEABLE
            changed |= part is not item
            parts.append(part)
        if kind is list:
            parts.append(UNCACHEABLE)
        return tuple(parts) if changed else value
    if kind is float:
        return (UNCACHEABLE, bits_of(value))
    if (
        (kind is cnp.ndarray or isinstance(value, cnp.generic))
        and value.size <= LARGEST_ARRAY
        and value.dtype.kind in "biufc"
    ):
        return (UNCACHEABLE, value.dtype, value.shape, value.tobytes())
    return UNCACHEABLE


cdef class Memo:
    """Wrap a pure function of positional arguments, and remember its recent results."""

    cdef object function
    cdef dict results

    def __init__(self, function):
        self.function = function
        self.results = {}

    def __call__(self, *args):
        key = freeze(args, 0)
        if key is UNCACHEABLE:
            return self.function(*args)
        result = self.results.get(key)
        if result is None:
            result = self.function(*args)
            if len(self.results) >= CAPACITY:
                self.results.clear()
            self.results[key] = result
        return result
