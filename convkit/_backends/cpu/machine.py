"""Everything that the planners and the drivers assume about the machine.

The sizes of the caches are read, and the kernels state their own widths. The other figures suit a
core with two multiply-add units. They choose between plans, and no result depends on them for
being right.
"""

from dataclasses import asdict, dataclass

from convkit._ext.core import cache, runtime

CACHE_LINE = runtime.CACHE_LINE
_L1, _L2, _L3 = map(runtime.cache_bytes, (1, 2, 3))

# Cycles, in the estimates that rank the convolutions' methods.
FMA = 0.5  # for each vector, with both units busy
FMA_LATENCY = 4  # until a sum can take its next term
INSTRUCTION = 0.3  # of any kind, where they are too many for the multiply-adds to set the pace
CALL = 25  # of a kernel, or of a tile within one
PACK = 0.6  # for each weight that is transposed
FIRST_FETCH = 200  # until the prefetcher follows a new range of memory
# Bytes a cycle: to read through an array that lies in the second-level cache, or in the third.
L2_READ, L3_READ = 64, 20
# Bytes for each extra cycle, once a task's data outgrows the first-level cache, or the second.
L1_SPILL, L2_SPILL = 96, 24


@dataclass(frozen=True)
class Machine:
    """Tests shrink these, so that a small array is cut as a large one would be."""

    l1: int = _L1
    l2: int = _L2
    l3: int = min(_L3, 24 << 20)  # a larger one has many other cores to serve
    bytes_per_cycle: float = 6  # that one core copies, between the last cache and memory

    # Threads.
    thread_cycles: float = 50e3  # of the shortest call that is worth a second thread
    spin_seconds: float = 2e-3  # that a worker stays awake: enough for a NumPy call between ours
    tasks_a_thread: int = 8  # so that one that starts late or runs slow holds up no call
    copy_tasks_a_thread: int = 4  # fewer, so that threads seldom fault on the same huge page
    # Where the cut decides the order of sums it cannot follow the threads, and aims at a number
    # of tasks: enough for the cores of most machines, if each is still worth so many cycles.
    enough_tasks: int = 32
    task_cycles: float = 200e3
    # A weight gradient is cut into shares of its windows, each of which needs its own copy of it.
    weight_tasks: int = 64  # more, since its other cut, over filters and channels, repeats work
    shrinking_tasks: int = 16  # to reach these, boxes shrink even if that slows one thread
    share_ratio: int = 12  # a share's sums take at least this many times as long as storing them
    shares_bytes: int = 4 << 20  # of all the copies, which count in a training step's peak memory

    # Convolutions.
    box_cycles: float = 1500  # to find a box, list its offsets and start staging it
    search_cycles: float = 50e3  # a call that costs less does not repay a search for its box
    scratch: int = 12 << 20  # for a plan; it leaves room under the promised 32 MiB for the tables
    ahead_bytes: int = _L2 // 2  # of the next box: more would push this one out of the cache
    chunk_terms: int = 1 << 14  # staged at a time, which bounds the table of their offsets
    partial_terms: int = 256  # added in a row before they join a total; rounding grows with this
    temporary_bytes: int = 8 << 20  # of an intermediate array, which should stay in the last cache
    spare_bytes: int = 8 << 10  # between the passes of a Winograd transform, in the first cache

    # Pools: bytes of the cells that a box reads. A thread's scratch is about twelve times that.
    small_pool_bytes: int = min(_L2 // 5, 128 << 10)  # so that every pass stays in the cache
    large_pool_bytes: int = min(_L2 // 2, 1 << 20)  # allowed, so that boxes share few cells
    most_pool_bytes: int = 1 << 20  # which keeps the promise on scratch
    pool_chunk_bytes: int = min(_L1, 64 << 10)  # of a window that is too large for one box
    pool_sum_bytes: int = 6 << 20  # of the box of a gradient that a thread sums at a time
    prefetch_bytes: int = 1 << 20  # a smaller input is likely to be in the caches already
    long_row: int = 1024  # cells that make the cost of starting a row negligible

    # Filters.
    spill: float = 0.14  # of their time, for each doubling of scratch past its share of a cache
    band_bytes: int = _L1 // 2  # staged at a time, so that the next pass finds them in the cache
    longest_box_cycles: float = 3e8  # so that Ctrl-C is seen in time
    transform_cells: range = range(1 << 17, 900_000)  # of a box of FFT blocks, if the window allows

    # `pad` and `im2col`.
    copy_box_bytes: int = max(64 << 10, min(_L2 // 2, 256 << 10))  # to stay in the second cache
    copy_plane_bytes: int = 128 << 10  # of result, when a staged box takes several whole planes
    copy_run_bytes: int = 4 << 10  # the least that a box should write in one place: a page
    long_run_bytes: int = 512  # read this fast from anywhere, so longer runs are not staged
    # Bypassing the caches doubles the time of a result that would have stayed in them.
    stream_bytes: int = min(_L3, 32 << 20)

    # `col2im`: bytes of a box of sums.
    taps_first_bytes: int = 24 << 10  # each tap sweeps it all, so it should stay in the first cache
    windows_first_bytes: int = 192 << 10  # swept once, so the second will do

    # Results.
    aligned_bytes: int = 32 << 10  # a smaller one gains less from a cache line than that costs
    # glibc recycles smaller blocks itself, and a larger one is too much to keep.
    leased_bytes: range = range(32 << 20, 256 << 20)

    # Use this method, or this many Winograd points on each axis, in place of the cheapest. Pools
    # and filters that either would serve take "programs", and under any other name the kernels.
    method: str | None = None
    points: int | None = None


current = Machine()


def use(machine: Machine) -> None:
    """Plan for `machine` from now on, in the whole process. No call may be running."""
    global current
    current = machine
    runtime.tune(asdict(machine))
    cache.clear_all()


use(current)
