from convkit._ext.lowering.gather cimport Gather


# Carry out all of `g` into a C-contiguous target, on up to `threads` threads (0 for automatic).
# This sets the loops' `to_step`. Returns the status of `run_tasks_nogil`.
cdef int gather_all(Gather* g, char* to, int threads, bint interruptible) noexcept nogil
