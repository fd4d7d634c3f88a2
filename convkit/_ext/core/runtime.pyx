"""Threads, scratch memory, result allocation and the choice of instruction set."""

cimport numpy as cnp
from cython.parallel cimport parallel, prange

cnp.import_array()

cdef extern from "core/platform.h" nogil:
    int CK_OPENMP
    const char* CK_COMPILER
    const char* CK_ISA_NAMES
    int omp_get_max_threads()
    int omp_get_num_procs()
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)
    int ck_run_on_new_threads(task_fn, void*, Py_ssize_t, int, size_t)
    double ck_seconds()
    int ck_best_isa()
    long ck_cache_bytes(int level)
    int ck_create_arenas()
    char* ck_scratch(size_t size)

cdef extern from "kernels/tables.h" nogil:
    const ck_products* ck_products_of[3][3]
    const ck_strips* ck_strips_of[3][3]
    const ck_winograd* ck_winograd_of[3][3]
    const ck_movers* ck_movers_of[3][3]
    const ck_norms* ck_norms_of[3][3]
    const ck_panels* ck_panels_of[3][3]
    const ck_poolers* ck_poolers_of[3][3]
    const ck_overlap* ck_overlap_of[3][3]
    const ck_rows* ck_rows_of[3]

# Waking a sleeping worker costs about this many cycles, so each thread must get more.
cdef double grain = 150e3
# Calls that are fewer seconds apart leave no time for BLAS to run between them.
cdef double LONG_PAUSE = 5e-4
cdef int MOST_THREADS = 1024

cdef int isa = ck_best_isa()
cdef int cpu_quota = 0
cdef bint in_forked_child = False
cdef bint workers_spin_long = False
cdef double last_end = 0  # only a hint, so threads may race on it


cdef void after_fork() noexcept nogil:
    global in_forked_child
    in_forked_child = True


if ck_create_arenas() or pthread_atfork(NULL, NULL, after_fork):
    raise MemoryError("convkit could not set up its per-thread storage.")


cdef int team_size(int requested, double cycles) noexcept nogil:
    cdef int threads = requested
    if cycles < 2 * grain or in_forked_child or not CK_OPENMP:
        return 1
    if threads == 0:
        threads = min(omp_get_max_threads(), omp_get_num_procs())
        if cpu_quota:
            threads = min(threads, cpu_quota)
    if threads * grain > cycles:
        threads = <int>(cycles / grain)
    return min(threads, MOST_THREADS)


cdef int run_tasks(
    task_fn function, void* job, Py_ssize_t count, int threads, size_t scratch_bytes
) noexcept nogil:
    cdef Py_ssize_t task
    cdef Py_ssize_t missed = 0
    cdef char* scratch
    if threads <= 1 or count <= 1:
        scratch = ck_scratch(scratch_bytes)
        if scratch == NULL:
            return -1
        for task in range(count):
            function(job, task, scratch)
        return 0
    threads = <int>min(<Py_ssize_t>threads, count)
    with parallel(num_threads=threads):
        scratch = ck_scratch(scratch_bytes)
        for task in prange(count, schedule="dynamic"):
            if scratch == NULL:
                missed += 1
            else:
                function(job, task, scratch)
    return -1 if missed else 0


cdef int run_tasks_before_blas(
    task_fn function, void* job, Py_ssize_t count, int threads, size_t scratch_bytes
) noexcept nogil:
    global last_end
    cdef int status
    if threads <= 1 or not workers_spin_long:
        return run_tasks(function, job, count, threads, scratch_bytes)
    if ck_seconds() - last_end > LONG_PAUSE:
        status = ck_run_on_new_threads(function, job, count, threads, scratch_bytes)
    else:
        status = run_tasks(function, job, count, threads, scratch_bytes)
    last_end = ck_seconds()
    return status


cdef const ck_products* products(int type) noexcept nogil:
    return ck_products_of[isa][type]


cdef const ck_strips* strip_kernels(int type) noexcept nogil:
    return ck_strips_of[isa][type]


cdef const ck_winograd* winograd_kernels(int type) noexcept nogil:
    return ck_winograd_of[isa][type]


cdef const ck_movers* movers(int type) noexcept nogil:
    return ck_movers_of[isa][type]


cdef const ck_norms* norms(int type) noexcept nogil:
    return ck_norms_of[isa][type]


cdef const ck_panels* panel_kernels(int type) noexcept nogil:
    return ck_panels_of[isa][type]


cdef const ck_poolers* poolers(int type) noexcept nogil:
    return ck_poolers_of[isa][type]


cdef const ck_overlap* overlap_kernels(int type) noexcept nogil:
    return ck_overlap_of[isa][type]


cdef const ck_rows* row_kernels() noexcept nogil:
    return ck_rows_of[isa]


def describe_process(int quota, bint forked, bint long_spin):
    """Record what the loader found out."""
    global cpu_quota, in_forked_child, workers_spin_long
    cpu_quota = quota
    in_forked_child |= forked
    workers_spin_long = long_spin


def thread_count(int requested, double cycles=1e18):
    """Threads that a call of about `cycles` would use; by default, a large one."""
    return team_size(requested, cycles)


def set_grain(double cycles):
    """Set the least work worth a thread, and return the old value. Tests use 0."""
    global grain
    previous, grain = grain, cycles
    return previous


def instruction_sets():
    """Names of the instruction sets that this processor can run, best last."""
    return tuple(CK_ISA_NAMES.decode().split()[:ck_best_isa() + 1])


def instruction_set():
    return CK_ISA_NAMES.decode().split()[isa]


def isa_index():
    return isa


def set_instruction_set(str name):
    """Switch the whole process. Not to be called while a kernel runs."""
    global isa
    names = instruction_sets()
    if name not in names:
        raise ValueError(f"This processor cannot run {name!r}. Choose from {names}.")
    isa = names.index(name)


def cache_bytes(int level):
    """Data cache size at level 1, 2 or 3; a modest guess where the system is silent."""
    # Linux knows the part that one core reaches. The C library may give a whole socket's.
    try:
        with open(f"/sys/devices/system/cpu/cpu0/cache/index{(0, 2, 3)[level - 1]}/size") as file:
            size = int(file.read().strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        size = ck_cache_bytes(level)
    return size or (32 << 10, 512 << 10, 8 << 20)[level - 1]


def build_info():
    return {"compiler": CK_COMPILER.decode(), "openmp": CK_OPENMP}


def address(cnp.ndarray array not None):
    return <size_t>cnp.PyArray_DATA(array)
