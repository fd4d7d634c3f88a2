"""The one kind of cache: bounded, dropping what was least recently used.

Threads share a cache without a lock, so a fork or a signal handler can never find one held. Each
step is a single operation on a dict, and the worst that a race does is to compute a value twice.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from operator import attrgetter
from weakref import ref

cnp.import_array()

cdef extern from * nogil:
    int RELAXED "__ATOMIC_RELAXED"
    uint64_t add_atomically "__atomic_add_fetch"(uint64_t* total, uint64_t added, int order)

cdef enum:
    RESULTS = 512  # that a `Cached` function remembers
    CALLS = 4096  # that all the `Memo`s remember together
    DROPPED_SHARE = 8  # a full cache drops an eighth, so that it is seldom sorted
    LARGEST_ARRAY = 64  # whose cells may be part of a key
    DEEPEST = 4  # nesting of the lists and tuples in a key

cdef object UNCACHEABLE = object()
cdef object TRUE = object()
cdef object FALSE = object()
cdef object last_use = attrgetter("used")
cdef set living = set()  # a weak reference to every cache
cdef object forget = living.discard


@cython.final
cdef class Entry:
    cdef object key, value
    cdef readonly uint64_t used


@cython.final
cdef class Cache:
    """Holds at most `capacity` values, none of which is None."""

    cdef dict entries
    cdef Py_ssize_t capacity
    cdef uint64_t clock
    cdef object __weakref__

    def __cinit__(self, Py_ssize_t capacity):
        self.entries, self.capacity = {}, capacity
        living.add(ref(self, forget))

    cpdef get(self, key):
        cdef Entry entry = <Entry>self.entries.get(key)
        if entry is None:
            return None
        entry.used = add_atomically(&self.clock, 1, RELAXED)
        return entry.value

    cpdef put(self, key, value):
        cdef Entry old, entry = Entry.__new__(Entry)
        cdef Py_ssize_t kept = self.capacity - self.capacity // DROPPED_SHARE
        entry.key, entry.value, entry.used = key, value, add_atomically(&self.clock, 1, RELAXED)
        self.entries[key] = entry
        if len(self.entries) > self.capacity:
            for old in sorted(self.entries.copy().values(), key=last_use)[:-kept]:
                self.entries.pop(old.key, None)
        return value

    def pop(self, key):
        cdef Entry entry = <Entry>self.entries.pop(key, None)
        return None if entry is None else entry.value

    def clear(self):
        self.entries.clear()

    def __len__(self):
        return len(self.entries)

    def __reduce__(self):
        return Cache, (self.capacity,)


def clear_all():
    for reference in living.copy():
        if (cache := reference()) is not None:
            cache.clear()


cdef class Cached:
    """Wrap a pure function of hashable, positional arguments, and remember its recent results."""

    cdef object function
    cdef Cache results

    def __init__(self, function):
        self.function, self.results = function, Cache(RESULTS)

    def __call__(self, *args):
        found = self.results.get(args)
        return self.results.put(args, self.function(*args)) if found is None else found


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


cdef Cache calls = Cache(CALLS)


cdef class Memo:
    """`Cached` for a user's arguments. It takes lists, and never confuses 1, 1.0 and True."""

    cdef object function

    def __init__(self, function):
        self.function = function

    def __call__(self, *args):
        key = freeze(args, 0)
        if key is UNCACHEABLE:
            return self.function(*args)
        key = self, key
        found = calls.get(key)
        return calls.put(key, self.function(*args)) if found is None else found
