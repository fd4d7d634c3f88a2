// How a block's threads share a tile of sums, and how they multiply a slab of terms into it.
//
// A warp's lanes stand 4 down the filters and 8 across the pixels. A thread keeps THREAD_FILTERS by
// THREAD_PIXELS sums. They come in runs of up to 16 bytes, and adjacent lanes take adjacent runs.
//
// Defined by the launcher: THREADS, WARPS_DOWN, THREAD_FILTERS and THREAD_PIXELS.

constexpr int LANES_DOWN = 4, LANES_ACROSS = 8;
constexpr int FILTERS = WARPS_DOWN * LANES_DOWN * THREAD_FILTERS;
constexpr int PIXELS = THREADS / 32 / WARPS_DOWN * LANES_ACROSS * THREAD_PIXELS;
constexpr int VECTOR = 16 / sizeof(Acc);
constexpr int FILTER_RUN = THREAD_FILTERS < VECTOR ? THREAD_FILTERS : VECTOR;
constexpr int PIXEL_RUN = THREAD_PIXELS < VECTOR ? THREAD_PIXELS : VECTOR;

// A word of shared memory holds one term, or two of float16, as the tensor cores take them.
INLINE Acc word_of(const Acc (&cells)[1]) { return cells[0]; }
INLINE unsigned word_of(const Half (&cells)[2]) {
    return cells[0].bits | (unsigned)cells[1].bits << 16;
}
constexpr int WORD_TERMS = sizeof(Acc) / sizeof(Weight);
using Cells = Weight[WORD_TERMS];
using Word = decltype(word_of(Cells{}));

// A slab's rows are terms. Each is one vector too long, so that they start in different banks.
constexpr int ROWS = 8, DEPTH = ROWS * WORD_TERMS;
constexpr int W_PITCH = FILTERS + VECTOR, X_PITCH = PIXELS + VECTOR;
struct alignas(16) Slab {
    Word w[ROWS * W_PITCH], x[ROWS * X_PITCH];
};

using Sums = Acc[THREAD_FILTERS][THREAD_PIXELS];

// A thread's place in the tile.
struct Seat {
    unsigned lane, warp, down, across;

    INLINE Seat() : lane(threadIdx.x % 32), warp(threadIdx.x / 32) {
        if constexpr (WORD_TERMS == 2) {
            down = lane % 4, across = lane / 8 + (lane & 4);
        } else {
            // A 16-byte load takes two cycles, not four, if lanes 1 or 2 apart share an address.
            down = (lane >> 1 & 1) | (lane >> 3 & 2), across = (lane & 1) | (lane >> 1 & 6);
        }
    }
    INLINE unsigned warp_filter() const { return warp % WARPS_DOWN * LANES_DOWN * THREAD_FILTERS; }
    // The columns of a slab that go with the thread's m-th filter and n-th pixel.
    INLINE unsigned filter(int m) const {
        return warp_filter() + (m / FILTER_RUN * LANES_DOWN + down) * FILTER_RUN + m % FILTER_RUN;
    }
    INLINE unsigned pixel(int n) const {
        return warp / WARPS_DOWN * LANES_ACROSS * THREAD_PIXELS +
               (n / PIXEL_RUN * LANES_ACROSS + across) * PIXEL_RUN + n % PIXEL_RUN;
    }
    // The first words of a slab that the thread multiplies.
    INLINE const Word* weights(const Slab& slab) const {
        return slab.w + (WORD_TERMS == 2 ? down * W_PITCH + warp_filter() + 4 * across : filter(0));
    }
    INLINE const Word* cells(const Slab& slab) const {
        return slab.x + (WORD_TERMS == 2 ? down * X_PITCH : 0) + pixel(0);
    }
};

#ifdef __CUDACC__
// A warp adds a product of 16 x 8 by 8 x 8 to 16 x 8 sums. Lane 4g + t gives words t of rows g and
// g + 8 and of column g, and holds the sums of those rows in columns 2t and 2t + 1.
INLINE void mma_m16n8k8(float& c0, float& c1, float& c2, float& c3, unsigned a0, unsigned a1,
                        unsigned b) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
        : "r"(a0), "r"(a1), "r"(b));
}
#endif

// On the tensor cores. The instruction's rows are pixels and its columns filters. Lane 4g + t loads
// run g / 2 + g % 2 * 4 of each from row t, and so sums for runs t and t + 4 of the filters.
template <int N>
INLINE void multiply(const unsigned* weights, const unsigned* cells, float (&sums)[8][N]) {
#pragma unroll
    for (int row = 0; row < ROWS; row += 4) {
        const auto w = vector_at<4>(weights + row * W_PITCH);
#pragma unroll
        for (int run = 0; run < N; run += 4) {
            const auto x = vector_at<4>(cells + row * X_PITCH + run * LANES_ACROSS);
#pragma unroll
            for (int n = run; n < run + 4; n += 2)
#pragma unroll
                for (int m = 0; m < 4; ++m)
                    mma_m16n8k8(sums[m][n], sums[m + 4][n], sums[m][n + 1], sums[m + 4][n + 1],
                                x.at[n - run], x.at[n - run + 1], w.at[m]);
        }
    }
}

// A thread's factors for one term.
struct Factors {
    Vector<Acc, FILTER_RUN> w[THREAD_FILTERS / FILTER_RUN];
    Vector<Acc, PIXEL_RUN> x[THREAD_PIXELS / PIXEL_RUN];

    INLINE Factors(const Acc* weights, const Acc* cells) {
#pragma unroll
        for (int m = 0; m < THREAD_FILTERS; m += FILTER_RUN)
            w[m / FILTER_RUN] = vector_at<FILTER_RUN>(weights + m * LANES_DOWN);
#pragma unroll
        for (int n = 0; n < THREAD_PIXELS; n += PIXEL_RUN)
            x[n / PIXEL_RUN] = vector_at<PIXEL_RUN>(cells + n * LANES_ACROSS);
    }
    INLINE void add_to(Sums& sums) const {
#pragma unroll
        for (int m = 0; m < THREAD_FILTERS; ++m)
#pragma unroll
            for (int n = 0; n < THREAD_PIXELS; ++n)
                sums[m][n] = multiply_add(w[m / FILTER_RUN].at[m % FILTER_RUN],
                                          x[n / PIXEL_RUN].at[n % PIXEL_RUN], sums[m][n]);
    }
};

// By fused multiply-add, in the order of the terms. Factors are loaded one term ahead.
INLINE void multiply(const Acc* weights, const Acc* cells, Sums& sums) {
    Factors factors(weights, cells);
#pragma unroll
    for (int row = 1; row < ROWS; ++row) {
        if (row > 1) __syncwarp();  // only keeps ptxas from loading further ahead and spilling
        const Factors next(weights + row * W_PITCH, cells + row * X_PITCH);
        factors.add_to(sums);
        factors = next;
    }
    factors.add_to(sums);
}
