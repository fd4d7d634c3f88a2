# The task loop and the choice of instruction set, shared by every driver.

from convkit._ext.kernels.cellwise cimport ck_cellwise
from convkit._ext.kernels.circuit cimport ck_circuits
from convkit._ext.kernels.histogram cimport ck_histograms
from convkit._ext.kernels.ranks cimport ck_ranks
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.kernels.norm cimport ck_norms
from convkit._ext.kernels.panel cimport ck_panels
from convkit._ext.kernels.planes cimport ck_planes
from convkit._ext.kernels.pool cimport ck_poolers
from convkit._ext.kernels.overlap cimport ck_overlap
from convkit._ext.kernels.rows cimport ck_rows
from convkit._ext.kernels.product cimport ck_products
from convkit._ext.kernels.strips cimport ck_strips
from convkit._ext.kernels.winograd cimport ck_winograd

# What the drivers know of the machine. `_backends/cpu/machine.py` sets and explains the fields.
cdef struct Tuning:
    double thread_cycles, spin_seconds, bytes_per_cycle
    Py_ssize_t tasks_a_thread, copy_tasks_a_thread
    Py_ssize_t copy_box_bytes, copy_plane_bytes, copy_run_bytes, long_run_bytes, stream_bytes

cdef const Tuning* tuning() noexcept nogil

# The threads of one call.
cdef struct Team:
    int threads  # that its work is worth
    int limit    # that it may use
    bint interruptible

# For about `cycles` of one core's work. `requested` is 0 for automatic.
cdef Team team_for(int requested, double cycles) noexcept nogil

# The tasks to make of so many boxes, when each takes a share of consecutive ones.
cdef Py_ssize_t task_count(Team team, Py_ssize_t boxes) noexcept nogil

# One unit of parallel work. `scratch` is 64-byte aligned and private to the running thread. Its
# first word is zero for that thread's first task, and nothing else is cleared. Tasks run in any
# order, so each must own the outputs that it writes.
ctypedef void (*task_fn)(void* job, Py_ssize_t task, char* scratch) noexcept nogil

# Run tasks 0..count-1 without the GIL. Raises MemoryError, or what a signal's handler raised.
cdef int run_tasks(
    task_fn function, void* job, Py_ssize_t count, Team team, size_t scratch_bytes
) except -1

# The same, for a caller that has no GIL. Returns 0, or a status for `raise_for`.
cdef int run_tasks_nogil(
    task_fn function, void* job, Py_ssize_t count, Team team, size_t scratch_bytes
) noexcept nogil
cdef int raise_for(int status) except -1

# Whether the call has been given up, as by Ctrl-C; once so, it stays so. A task asks between
# boxes, and within one that can be long, and then returns as soon as it safely can.
cdef bint interrupted() noexcept nogil

# From a task, call `function` with the GIL. It returns 0, and keeps any exception to itself.
ctypedef int (*python_fn)(void* data) noexcept
cdef void with_python(python_fn function, void* data) noexcept nogil
# For a call that arrives on a thread of another library's pool, such as XLA's.
ctypedef void* (*guest_fn)(void* data) noexcept nogil
cdef void* run_as_guest(guest_fn function, void* data) noexcept nogil

# Kernel tables of the current instruction set. `type` is CK_F32, CK_F64 or CK_I64; for
# movers, circuits and cellwise kernels it may be CK_U32, CK_U16 or CK_U8 too.
cdef const ck_products* products(int type) noexcept nogil
# Those for rows of so many cells: AVX2's in place of AVX-512's, if they would hold a whole row.
cdef const ck_planes* plane_kernels(int type, Py_ssize_t cells) noexcept nogil
cdef const ck_strips* strip_kernels(int type) noexcept nogil
cdef const ck_winograd* winograd_kernels(int type) noexcept nogil
cdef const ck_movers* movers(int type) noexcept nogil
cdef const ck_norms* norms(int type) noexcept nogil
cdef const ck_panels* panel_kernels(int type) noexcept nogil
cdef const ck_poolers* poolers(int type) noexcept nogil
cdef const ck_overlap* overlap_kernels(int type) noexcept nogil
cdef const ck_rows* row_kernels() noexcept nogil
cdef const ck_circuits* circuits(int type) noexcept nogil
cdef const ck_cellwise* cellwise_kernels(int type) noexcept nogil
cdef const ck_histograms* histogram_kernels() noexcept nogil
cdef const ck_ranks* rank_kernels() noexcept nogil
