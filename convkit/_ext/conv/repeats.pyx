"""A prepared layer's calls, for inputs that differ from an earlier one only in their cells.

Between the layers of a network the interpreter is out of the caches, and a small layer would spend
a quarter of its time in finding its plan again.
"""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize

from convkit._ext.core.pages cimport allocate
from convkit._ext.core.staging cimport MAX_AXES

from weakref import ref

from convkit._ext.core.cache import Cache

cnp.import_array()


@cython.final
cdef class Repeat:
    """`result` has the arguments of `allocate`. `run` is a driver's, planned for `threads`."""

    cdef tuple shape, ending
    cdef cnp.dtype dtype, x_dtype
    cdef Py_ssize_t size
    cdef bint leased
    cdef object run, problem, w, bias, fill, cycles, threads

    def __init__(self, tuple result, run, problem, tuple matrices, fill, ending, cycles, threads):
        self.shape, self.dtype, self.size, self.leased = result
        self.run, self.problem, self.fill, self.ending = run, problem, fill, ending
        self.cycles, self.threads = cycles, threads
        # The layer's store of packed weights decides how long they live.
        self.w, self.bias = [None if matrix is None else ref(matrix) for matrix in matrices]


cdef bytes key_of(cnp.ndarray x):
    cdef cnp.npy_intp words[2 * MAX_AXES + 1]
    cdef int a
    words[0] = <cnp.npy_intp>cnp.PyArray_DESCR(x)
    for a in range(x.ndim):
        words[2 * a + 1], words[2 * a + 2] = x.shape[a], x.strides[a]
    return PyBytes_FromStringAndSize(<char*>words, (2 * x.ndim + 1) * sizeof(cnp.npy_intp))


cdef bint lies_alike(object other, cnp.ndarray y) except -1:
    return (
        type(other) is cnp.ndarray
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>other)
        and cnp.PyArray_SAMESHAPE(<cnp.ndarray>other, y)
        and (<cnp.ndarray>other).descr == y.descr
    )


@cython.final
cdef class Repeats:
    """Holds up to `capacity` of them, each for one shape, strides and type of x."""

    cdef object known, find

    def __init__(self, Py_ssize_t capacity):
        self.known = Cache(capacity)
        self.find = self.known.get

    def put(self, cnp.ndarray x not None, Repeat repeat not None):
        if x.ndim <= MAX_AXES:
            repeat.x_dtype = x.descr  # whose address is in the key
            self.known.put(key_of(x), repeat)

    def call(self, x, add, requested):
        """The result, or None if the call must go the long way."""
        if type(x) is not cnp.ndarray or (<cnp.ndarray>x).ndim > MAX_AXES:
            return None
        key = key_of(<cnp.ndarray>x)
        cdef Repeat repeat = self.find(key)
        if repeat is None:
            return None
        w, bias = repeat.w(), None if repeat.bias is None else repeat.bias()
        if w is None or (bias is None and repeat.bias is not None):
            return None
        y, ending = allocate(repeat.shape, repeat.dtype, repeat.size, repeat.leased), repeat.ending
        if add is not None:
            if not lies_alike(add, y):
                return None
            ending = ending[0], add
        threads = repeat.run(
            repeat.problem, x, w, bias, repeat.fill, y, ending, requested, repeat.cycles
        )
        if threads != repeat.threads:  # Any plan gives the same bits, but another would be faster.
            self.known.pop(key)
        return y
