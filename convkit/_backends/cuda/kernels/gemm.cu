// Dense convolution as an implicit matrix product. The column matrix is never built: a block owns a
// tile of filters by pixels, and gathers x and w into shared memory one slab of terms at a time.
// There are two slabs, so the next is fetched while this one is multiplied.
//
// Defined by the launcher: BLOCKS, the number that must fit a processor; and CARRY, the terms after
// which sums are carried, or 0 for never.
#include "product.cuh"
#include "tile.cuh"
#include "fetch.cuh"

// Terms that are decoded at a time.
constexpr int ROUND = CARRY > 0 && CARRY < 256 ? CARRY : 256;

// Which results lie in aligned runs of VECTOR in y.
enum : int { NO_RUNS, PIXEL_RUNS, FILTER_RUNS };

struct Plan {
    Product product;
    Margins margins;
    Divisor filter_tiles, pixel_tiles;
    Index runs;
    Index zero;  // an index that the compiler cannot know keeps an array out of registers
};

// A tile's filters. Their offset in y, like a pixel's, is negative past the last.
struct Filters {
    alignas(16) Index w[FILTERS], y[FILTERS];
    alignas(16) Acc bias[FILTERS];
};

// The high halves of a thread's compensated sums. In registers they would halve the threads that
// fit a processor. So they lie in local memory, and are touched once in CARRY terms.
struct Carried {
    static constexpr int RUNS = THREAD_PIXELS / PIXEL_RUN, COUNT = THREAD_FILTERS * RUNS;
    using Run = Vector<Acc, PIXEL_RUN>;
    Run* high;

    INLINE void clear() const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) high[i] = {};
    }
    INLINE void take_from(Sums& sums) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            Run run = high[i];
#pragma unroll
            for (int n = 0; n < PIXEL_RUN; ++n) compensate(run.at[n], low(sums, i, n));
            high[i] = run;
        }
    }
    INLINE void add_to(Sums& sums) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            const Run run = high[i];
#pragma unroll
            for (int n = 0; n < PIXEL_RUN; ++n) low(sums, i, n) = run.at[n] + low(sums, i, n);
        }
    }
    static INLINE Acc& low(Sums& sums, int i, int n) {
        return sums[i / RUNS][i % RUNS * PIXEL_RUN + n];
    }
};

// Write a thread's results in vectors of DOWN filters or of ACROSS pixels.
template <int DOWN, int ACROSS>
INLINE void write_sums(const Sums& sums, const Seat& seat, const Filters& filters,
                       const Parts<PIXELS>& pixels, Out* y) {
#pragma unroll
    for (int m = 0; m < THREAD_FILTERS; m += DOWN) {
        const Index row = filters.y[seat.filter(m)];
#pragma unroll
        for (int n = 0; n < THREAD_PIXELS; n += ACROSS) {
            const Index column = pixels.other[seat.pixel(n)];
            Vector<Out, DOWN * ACROSS> results;
#pragma unroll
            for (int i = 0; i < DOWN * ACROSS; ++i)
                results.at[i] = convert<Out>(sums[m + i % DOWN][n + i % ACROSS]);
            if ((row | column) >= 0)
                reinterpret_cast<decltype(results)&>(y[row + column]) = results;
        }
    }
}

// x and w are not restricted: ptxas would move such loads past the barrier, close to their use.
KERNEL __launch_bounds__(THREADS, BLOCKS)
gemm(Plan plan, const In* x, const Weight* w, const Acc* bias, Out* y, Acc fill) {
    __shared__ struct {
        Slab slabs[2];
        Filters filters;
        Parts<PIXELS> pixels;
        Parts<ROUND + DEPTH> terms;
    } shared;
    auto& slabs = shared.slabs;
    auto& filters = shared.filters;
    auto& pixels = shared.pixels;
    auto& terms = shared.terms;
    const Product& p = plan.product;
    const Seat seat;
    const Weight padding = convert<Weight>(fill);
    const int runs = (uint64)y % (VECTOR * sizeof(Out)) == 0 ? (int)plan.runs : NO_RUNS;

    Index split = blockIdx.x;
    const Index first_filter = plan.filter_tiles.pop(split) * FILTERS;
    const Index first_pixel = plan.pixel_tiles.pop(split) * PIXELS;
    const Index group = p.groups.pop(split);
    const Index begin = split * p.split_terms, end = least(begin + p.split_terms, p.term_count);
    // Only the first slab can be short of terms, so the main loop tests for none.
    const unsigned missing = (Unsigned)(begin - end) % DEPTH;
    const Index first_term = begin - missing;

    // Filters, pixels and terms that do not exist repeat the nearest that does.
    if (const unsigned i = threadIdx.x; i < FILTERS) {
        const Index number = first_filter + i, filter = least(number, p.filters.value - 1);
        filters.w[i] = group * p.w_group + filter * p.w.item;
        filters.y[i] = number == filter ? p.row(split, group, filter) : -1;
        filters.bias[i] = bias ? bias[group * p.filters.value + filter] : Acc{};
    }
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < PIXELS; i += THREADS) {
        // Without vectors, stores coalesce only if adjacent lanes own adjacent pixels.
        const unsigned j = i % (PIXEL_RUN * LANES_ACROSS);
        const unsigned dealt = i - j + j % PIXEL_RUN * LANES_ACROSS + j / PIXEL_RUN;
        const Index number = first_pixel + (runs == NO_RUNS ? dealt : i);
        const Site<RANK> pixel = p.pixels.locate(least(number, p.pixel_count.value - 1));
        const Index plane = group * p.x_group + p.x.plane(pixel.channel, 0);
        pixels.enter(i, p, plan.margins, plane, pixel.at, true);
        pixels.other[i] = number < p.pixel_count.value ? p.target(pixel) : -1;
    }
    // A round's terms, and the first slab of the next.
    auto decode = [&](Index start) {
        const unsigned count = least<Index>(ROUND, end - start) + DEPTH;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < count; i += THREADS) {
            const Site<RANK> term = p.terms.locate(most(begin, least(start + (Index)i, end - 1)));
            terms.enter(i, p, plan.margins, term.channel * p.x.channel, term.at, false);
            terms.other[i] = p.w.of(term);
        }
        __syncthreads();
    };

    Share<FILTERS, true> next_w(slabs[0].w);
    Share<PIXELS, ALONG_TERMS> next_x(slabs[0].x);
    auto fetch = [&](unsigned slab) {
        next_x.fetch([&](unsigned pixel, unsigned term) {
            term += slab * DEPTH;
            return column_cell(p, plan.margins, x, padding, pixels, pixel, terms, term);
        });
        next_w.fetch([&](unsigned filter, unsigned term) {
            return w[filters.w[filter] + terms.other[slab * DEPTH + term]];
        });
    };
    decode(first_term);
    fetch(0);
    next_x.clear_before(missing);
    next_w.clear_before(missing);

    Sums sums = {};
    Carried::Run memory[Carried::COUNT];
    const Carried carried = {memory + plan.zero};
    const bool is_long = CARRY > 0 && end - first_term > CARRY;
    if (is_long) carried.clear();
    const Word *weights = seat.weights(slabs[0]), *cells = seat.cells(slabs[0]);
    int to_other = sizeof(Slab) / sizeof(Word);
    for (Index start = first_term;;) {
        unsigned left = (unsigned)least<Index>(ROUND, end - start) / DEPTH;
#pragma unroll 1
        for (unsigned slab = 1; left > 0; ++slab, --left) {
            next_x.store();
            next_w.store();
            fetch(slab);
            __syncthreads();
            multiply(weights, cells, sums);
            next_w.target += to_other, next_x.target += to_other;
            weights += to_other, cells += to_other;
            to_other = -to_other;
        }
        start += ROUND;
        if (start >= end) break;
        if (CARRY > 0 && ((start - first_term) & (CARRY - 1)) == 0) carried.take_from(sums);
        decode(start);
    }
    if (is_long) carried.add_to(sums);

#pragma unroll
    for (int m = 0; m < THREAD_FILTERS; ++m)
#pragma unroll
        for (int n = 0; n < THREAD_PIXELS; ++n)
            sums[m][n] = sums[m][n] + filters.bias[seat.filter(m)];
    if (runs == PIXEL_RUNS) write_sums<1, PIXEL_RUN>(sums, seat, filters, pixels, y);
    else if (runs == FILTER_RUNS) write_sums<FILTER_RUN, 1>(sums, seat, filters, pixels, y);
    else write_sums<1, 1>(sums, seat, filters, pixels, y);
}
