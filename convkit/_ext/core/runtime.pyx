"""The task loop, its threads, and the choice of instruction set. See runtime.pxd."""

from libc.math cimport sqrt

from convkit._ext.core.scratch cimport LINE_BYTES

from threading import main_thread

from convkit._ext.core.cache import clear_all

CACHE_LINE = LINE_BYTES

cdef extern from "core/platform.h" nogil:
    const char* CK_COMPILER
    const char* CK_ISA_NAMES
    int ck_best_isa()
    long ck_cache_bytes(int level)

cdef extern from "core/teams.h" nogil:
    ctypedef struct ck_thread:
        pass
    ctypedef void (*ck_parallel)(void (*)(void*), void*, unsigned, unsigned) noexcept nogil
    ctypedef struct ck_openmp:
        ck_parallel parallel
        int (*team_size)() noexcept nogil
    ck_openmp ck_borrowed
    void ck_linked_openmp(void (*)(void*), void*, unsigned, unsigned) noexcept nogil
    int CK_OPENMP, CK_NO_MEMORY
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_proc_bind()
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)
    int ck_create_thread_key()
    void ck_forget_workers()
    ck_thread* ck_this_thread()
    bint ck_is_interrupted(ck_thread*)
    void ck_with_python(ck_thread*, python_fn, void*)
    void* ck_run_as_guest(guest_fn, void*)
    int ck_run(task_fn, void*, Py_ssize_t, size_t, int, ck_parallel, int, double, bint)

cdef extern from "Python.h" nogil:
    unsigned long PyThread_get_thread_ident()

cdef extern from "kernels/tables.h" nogil:
    const ck_products* ck_products_of[3][3]
    const ck_planes* ck_planes_of[3][3]
    const ck_strips* ck_strips_of[3][3]
    const ck_winograd* ck_winograd_of[3][3]
    const ck_movers* ck_movers_of[3][10]
    const ck_norms* ck_norms_of[3][3]
    const ck_panels* ck_panels_of[3][3]
    const ck_poolers* ck_poolers_of[3][3]
    const ck_overlap* ck_overlap_of[3][3]
    const ck_rows* ck_rows_of[3]
    const ck_circuits* ck_circuits_of[3][10]
    const ck_cellwise* ck_cellwise_of[3][10]
    const ck_histograms* ck_histograms_of[3]
    const ck_ranks* ck_ranks_of[3]

cdef int MOST_THREADS = 1024

cdef Tuning tuned
cdef int isa = ck_best_isa()
cdef int cpu_quota = 0, cores = omp_get_num_procs()
cdef bint in_forked_child = False
cdef bint openmp_is_safe = True, openmp_was_chosen = False
cdef unsigned long main_ident = main_thread().ident


cdef void after_fork() noexcept nogil:
    global in_forked_child, main_ident
    in_forked_child, main_ident = True, PyThread_get_thread_ident()
    ck_forget_workers()


if ck_create_thread_key() or pthread_atfork(NULL, NULL, after_fork):
    raise MemoryError("convkit could not set up its per-thread storage.")


cdef const Tuning* tuning() noexcept nogil:
    return &tuned


cdef Team team_for(int requested, double cycles) noexcept nogil:
    cdef int limit = requested
    if cycles < tuned.thread_cycles or in_forked_child:
        return Team(1, 1, True)
    if limit == 0:
        limit = min(omp_get_max_threads(), omp_get_num_procs())
        if ck_borrowed.parallel != NULL:
            limit = min(limit, ck_borrowed.team_size())
        if cpu_quota:
            limit = min(limit, cpu_quota)
    limit = min(limit, MOST_THREADS)
    if cycles >= 3 * limit * tuned.thread_cycles:
        return Team(limit, limit, True)
    # Workers that sleep are woken one after another, so a short call is worth few of them.
    cycles /= tuned.thread_cycles
    return Team(min(limit, <int>max(2 * sqrt(cycles), cycles / 3)), limit, True)


cdef Py_ssize_t task_count(Team team, Py_ssize_t boxes) noexcept nogil:
    return 1 if team.threads == 1 else min(boxes, team.threads * tuned.tasks_a_thread)


cdef int run_tasks_nogil(
    task_fn function, void* job, Py_ssize_t count, Team team, size_t scratch_bytes
) noexcept nogil:
    cdef int threads = <int>min(<Py_ssize_t>team.threads, count)
    cdef ck_parallel openmp = NULL
    # Another library's team serves only at its own size, or it would be rebuilt at every turn.
    if threads > 1 and openmp_is_safe:
        if ck_borrowed.parallel != NULL and team.limit == ck_borrowed.team_size():
            openmp = ck_borrowed.parallel
        elif openmp_was_chosen:
            openmp = ck_linked_openmp
    return ck_run(
        function, job, count, scratch_bytes, threads, openmp, team.limit,
        tuned.spin_seconds if threads <= cores else 0,
        team.interruptible and PyThread_get_thread_ident() == main_ident,
    )


cdef int raise_for(int status) except -1:
    if status == CK_NO_MEMORY:
        raise MemoryError("convkit could not allocate its scratch memory.")
    return -1 if status else 0  # a signal's handler has set its exception


cdef int run_tasks(
    task_fn function, void* job, Py_ssize_t count, Team team, size_t scratch_bytes
) except -1:
    cdef int status
    with nogil:
        status = run_tasks_nogil(function, job, count, team, scratch_bytes)
    return raise_for(status)


cdef bint interrupted() noexcept nogil:
    return ck_is_interrupted(ck_this_thread())


cdef void with_python(python_fn function, void* data) noexcept nogil:
    ck_with_python(ck_this_thread(), function, data)


cdef void* run_as_guest(guest_fn function, void* data) noexcept nogil:
    return ck_run_as_guest(function, data)


cdef const ck_products* products(int type) noexcept nogil:
    return ck_products_of[isa][type]


cdef const ck_planes* plane_kernels(int type, Py_ssize_t cells) noexcept nogil:
    cdef bint narrower = isa == 2 and cells <= ck_planes_of[1][type].lanes
    return ck_planes_of[isa - narrower][type]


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


cdef const ck_circuits* circuits(int type) noexcept nogil:
    return ck_circuits_of[isa][type]


cdef const ck_cellwise* cellwise_kernels(int type) noexcept nogil:
    return ck_cellwise_of[isa][type]


cdef const ck_histograms* histogram_kernels() noexcept nogil:
    return ck_histograms_of[isa]


cdef const ck_ranks* rank_kernels() noexcept nogil:
    return ck_ranks_of[isa]


def describe_process(int quota, bint forked, bint openmp_chosen):
    """Record what the loader found out."""
    global cpu_quota, openmp_is_safe, openmp_was_chosen
    cpu_quota, openmp_is_safe = quota, not forked
    # Under a binding, our own workers would all inherit the one core of their caller.
    openmp_was_chosen = CK_OPENMP and (openmp_chosen or omp_get_proc_bind())


def tune(Tuning values):
    global tuned
    tuned = values


def thread_count(int requested, double cycles=1e18):
    """Threads that a call of about `cycles` would use; by default, a large one."""
    return team_for(requested, cycles).threads


ctypedef int (*size_fn)() noexcept nogil


cdef class BorrowedTeam:
    """The threads of another library, which are awake while that library is in use.

    It takes the addresses of `GOMP_parallel` and `omp_get_max_threads` in that library's OpenMP,
    which need not be ours.
    """

    cdef ck_openmp openmp

    def __init__(self, size_t parallel, size_t team_size):
        self.openmp = ck_openmp(<ck_parallel><void*>parallel, <size_fn><void*>team_size)

    def __call__(self, function, /, *args, **keywords):
        global ck_borrowed
        cdef ck_openmp previous = ck_borrowed
        ck_borrowed = self.openmp
        try:
            return function(*args, **keywords)
        finally:
            ck_borrowed = previous


def instruction_sets():
    """Names of the instruction sets that this processor can run, best last."""
    return tuple(CK_ISA_NAMES.decode().split()[:ck_best_isa() + 1])


def instruction_set():
    return CK_ISA_NAMES.decode().split()[isa]


def set_instruction_set(str name):
    """Switch the whole process. Not to be called while a kernel runs."""
    global isa
    names = instruction_sets()
    if name not in names:
        raise ValueError(f"This processor cannot run {name!r}. Choose from {names}.")
    isa = names.index(name)
    clear_all()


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
