// Index arithmetic. Every struct holds only words of Index's width, so none has padding, and
// plan.py packs the same fields in the same order.
//
// The launcher defines Index and Unsigned, and makes them wide enough for every position, offset
// and count in the call, with a factor of two to spare.

// Division of a non-negative Index by multiplication (Granlund and Montgomery's method).
struct Divisor {
    Index value;
    Unsigned magic, shift;

    INLINE Index quotient(Index n) const {
        Unsigned high;
        if constexpr (sizeof(Index) == 4) high = __umulhi(n, magic);
        else high = __umul64hi(n, magic);
        return (high + n) >> shift;
    }
    INLINE Index remainder(Index n) const { return n - quotient(n) * value; }
    // Split the lowest digit off n.
    INLINE Index pop(Index& n) const {
        Index rest = quotient(n), digit = n - rest * value;
        n = rest;
        return digit;
    }
};

// Moves a pointer into global memory. That takes two instructions, where the compiler would work
// out each address afresh in three or four.
template <class T> INLINE void advance(T*& cell, int64 cells) {
    cell += cells;
#ifdef __CUDACC__
    char* bytes = (char*)cell;  // NVRTC 13.0 fails on some other types
    asm("" : "+l"(bytes));
    __builtin_assume(__isGlobal(bytes));
    cell = (T*)bytes;
#endif
}

template <class T, int N> struct alignas(N * sizeof(T)) Vector {
    T at[N];
};
// The N values from `first` on, in one load.
template <int N, class T> INLINE Vector<T, N> vector_at(const T* first) {
    return *reinterpret_cast<const Vector<T, N>*>(first);
}

// An argument that is indexed at run time, and so must be read where it lies.
#ifdef __CUDACC__
#define IN_PLACE const __grid_constant__
#else
#define IN_PLACE const
#endif

template <int N> struct Site {
    Index item, channel, at[N];
};

// Numbers the sites of an array in C order. The channel comes last if `inner` counts it, and
// after the item if `outer` does; the other is 1.
template <int N> struct Lattice {
    Divisor inner, size[N], outer;

    INLINE Site<N> locate(Index i) const {
        Site<N> site;
        site.channel = inner.pop(i);
#pragma unroll
        for (int a = N - 1; a >= 0; --a) site.at[a] = size[a].pop(i);
        site.channel += outer.pop(i);
        site.item = i;
        return site;
    }
};

// Where an array keeps its sites, counted in cells from its pointer.
template <int N> struct Steps {
    Index origin, item, channel, at[N];

    INLINE Index plane(Index n, Index c) const { return origin + n * item + c * channel; }
    INLINE Index within(const Site<N>& site) const {
        Index offset = 0;
#pragma unroll
        for (int a = 0; a < N; ++a) offset += site.at[a] * at[a];
        return offset;
    }
    INLINE Index of(const Site<N>& site) const {
        return plane(site.item, site.channel) + within(site);
    }
};

enum : int { CONSTANT, EDGE, REFLECT, SYMMETRIC, WRAP };

// A padded axis. Cropping leaves `count` cells from `first` on, and these have positions 0 to
// count - 1. The padding reaches from position -lead up to `end`, and the overhang lies beyond.
struct Extent {
    Index lead, first, count, end;
    Divisor period;  // of the mirroring and wrapping modes

    INLINE bool holds(Index position) const { return (Unsigned)position < (Unsigned)count; }

    // The cell that a position copies, or -1 for fill.
    INLINE Index fold(Index position, int mode) const {
        if (holds(position)) return first + position;
        if (mode == CONSTANT || position >= end) return -1;
        if (mode == EDGE) return first + (position < 0 ? 0 : count - 1);
        Index r = phase(position);
        return first + (r < count ? r : mirror(r, mode));
    }
    INLINE Index phase(Index position) const {
        Index r = period.remainder(position < 0 ? -1 - position : position);
        return position < 0 ? period.value - 1 - r : r;
    }
    INLINE Index mirror(Index r, int mode) const { return period.value - r - (mode == SYMMETRIC); }
};

// `count` evenly spaced numbers, from `first` on.
struct Run {
    Index first, count, step;
};

struct WindowAxis {
    Extent extent;
    Index kernel, windows;
    Divisor stride, dilation;

    INLINE Index position(Index window, Index tap) const {
        return window * stride.value + tap * dilation.value - extent.lead;
    }

    // The positions of a window's taps that lie from `begin` up to `end`.
    INLINE Run taps(Index window, Index begin, Index end) const {
        Index start = position(window, 0);
        Index skipped = start < begin ? dilation.quotient(begin - start - 1) + 1 : 0;
        Index stop = start < end ? least(kernel, dilation.quotient(end - start - 1) + 1) : 0;
        if (stop <= skipped) return {0, 0, 0};
        return {start + skipped * dilation.value, stop - skipped, dilation.value};
    }
};

// A grid-stride loop: `i` takes each value below `total` in exactly one team of threads.
#define FOR_EACH(i, total, team)                                            \
    for (Index i = ((Index)blockIdx.x * blockDim.x + threadIdx.x) / (team); \
         i < (total); i += (Index)gridDim.x * blockDim.x / (team))
