"""A handler for XLA's custom calls, which hands their buffers to Python as NumPy arrays."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t
from posix.unistd cimport usleep

from convkit._ext.core.runtime cimport run_as_guest

import numpy as np

from convkit._args.dtypes import BFLOAT16

cnp.import_array()

cdef extern from "core/xla.h" nogil:
    int CK_XLA_CANCELLED, CK_XLA_INTERNAL
    ctypedef struct ck_xla_buffer:
        int type
        void* data
        int64_t rank
        int64_t* shape
    ctypedef struct ck_xla_buffers:
        int64_t count
        ck_xla_buffer** items
    ctypedef struct ck_xla_text:
        const char* start
        size_t length
    ctypedef struct ck_xla_attributes:
        ck_xla_text** values
    ctypedef struct ck_xla_frame:
        ck_xla_buffers operands, results
        ck_xla_attributes attributes
    void* ck_xla_error(const ck_xla_frame*, int code, const char* message)
    bint ck_xla_answer_query(const ck_xla_frame*)

cdef extern from * nogil:
    int IN_ORDER "__ATOMIC_SEQ_CST"
    int add_atomically "__atomic_add_fetch"(int* total, int added, int order)

cdef extern from "numpy/arrayobject.h":
    object view_of "PyArray_NewFromDescr"(
        type, cnp.dtype, int, const cnp.npy_intp*, const cnp.npy_intp*, void*, int, void*
    )

cdef extern from "Python.h":
    int Py_AddPendingCall(int (*function)(void*) except -1, void* data)

cdef enum:
    CLOSED = 1 << 30

# By XLA's numbers.
cdef dict TYPES = {
    **dict(enumerate(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()), 1)),
    15: np.dtype("c8"), 16: BFLOAT16, 18: np.dtype("c16"),
}
cdef object server = None
cdef int running = 0  # calls, plus CLOSED once Python is about to shut down


cdef list views(const ck_xla_buffers* buffers, int flags):
    cdef const ck_xla_buffer* buffer
    cdef int64_t i
    cdef list arrays = []
    for i in range(buffers.count):
        buffer = buffers.items[i]
        dtype = TYPES[buffer.type]
        Py_INCREF(dtype)  # NumPy takes a reference over.
        arrays.append(
            view_of(
                cnp.ndarray, dtype, <int>buffer.rank, <cnp.npy_intp*>buffer.shape, NULL,
                buffer.data, flags, NULL,
            )
        )
    return arrays


cdef int raise_later(void* given) except -1:
    error = <object>given
    Py_DECREF(error)
    raise error


cdef void* serve(void* given) noexcept with gil:
    """On the main thread a signal's handler may raise, and XLA would make that an error of its own.
    So a call that fails is tried again. If it then works, the exception waits for XLA to return."""
    cdef const ck_xla_frame* frame = <ck_xla_frame*>given
    cdef const ck_xla_text* text = frame.attributes.values[0]
    first = None
    while True:
        try:
            server(
                text.start[:text.length],
                views(&frame.operands, 0),
                views(&frame.results, cnp.NPY_ARRAY_WRITEABLE),
            )
            break
        except BaseException as error:
            if first is not None or isinstance(error, MemoryError):
                message = f"{type(error).__name__}: {error}".encode(errors="replace")
                return ck_xla_error(frame, CK_XLA_INTERNAL, message)
            first = error
    if first is not None:
        first.__traceback__ = None  # Its frames hold XLA's buffers.
        Py_INCREF(first)
        Py_AddPendingCall(raise_later, <void*>first)
    return NULL


cdef void* handle(ck_xla_frame* frame) noexcept nogil:
    cdef void* error
    if ck_xla_answer_query(frame):
        return NULL
    if add_atomically(&running, 1, IN_ORDER) & CLOSED:
        error = ck_xla_error(frame, CK_XLA_CANCELLED, "Python is shutting down.")
    else:
        error = run_as_guest(serve, frame)
    add_atomically(&running, -1, IN_ORDER)
    return error


def handler(function):
    """A capsule for XLA. It calls `function(text, operands, results)`, where `text` is the custom
    call's one attribute. The arrays last only as long as that call."""
    global server
    server = function
    return PyCapsule_New(<void*>handle, NULL, NULL)


def close():
    """Wait for the calls that are running, and refuse later ones. A thread of XLA's that asked for
    the GIL while Python shuts down would never return."""
    add_atomically(&running, CLOSED, IN_ORDER)
    with nogil:
        while add_atomically(&running, 0, IN_ORDER) != CLOSED:
            usleep(1000)
