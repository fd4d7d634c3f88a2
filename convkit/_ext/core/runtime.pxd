# Threads, scratch memory and the choice of instruction set, shared by every driver.

from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.kernels.norm cimport ck_norms
from convkit._ext.kernels.panel cimport ck_panels
from convkit._ext.kernels.pool cimport ck_poolers
from convkit._ext.kernels.overlap cimport ck_overlap
from convkit._ext.kernels.rows cimport ck_rows
from convkit._ext.kernels.product cimport ck_products
from convkit._ext.kernels.strips cimport ck_strips
from convkit._ext.kernels.winograd cimport ck_winograd

# One unit of parallel work. `scratch` is 64-byte aligned, private to the running thread
# and not cleared. Tasks run in any order, so each must own the outputs that it writes.
ctypedef void (*task_fn)(void* job, Py_ssize_t task, char* scratch) noexcept nogil

# Threads to use for about `cycles` of one core's work. `requested` is 0 for automatic.
cdef int team_size(int requested, double cycles) noexcept nogil

# Run tasks 0..count-1. Returns -1 if scratch could not be allocated, else 0.
cdef int run_tasks(
    task_fn function, void* job, Py_ssize_t count, int threads, size_t scratch_bytes
) noexcept nogil

# The same, for work that a BLAS call is likely to follow. If another library loaded OpenMP first,
# its idle workers spin for milliseconds and would starve that call, so passing threads stand in.
cdef int run_tasks_before_blas(
    task_fn function, void* job, Py_ssize_t count, int threads, size_t scratch_bytes
) noexcept nogil

# Kernel tables of the current instruction set. `type` is CK_F32, CK_F64 or CK_I64.
cdef const ck_products* products(int type) noexcept nogil
cdef const ck_strips* strip_kernels(int type) noexcept nogil
cdef const ck_winograd* winograd_kernels(int type) noexcept nogil
cdef const ck_movers* movers(int type) noexcept nogil
cdef const ck_norms* norms(int type) noexcept nogil
cdef const ck_panels* panel_kernels(int type) noexcept nogil
cdef const ck_poolers* poolers(int type) noexcept nogil
cdef const ck_overlap* overlap_kernels(int type) noexcept nogil
cdef const ck_rows* row_kernels() noexcept nogil
