// Dense convolution as an implicit matrix product. The column matrix is never built: a block
// gathers it from x one slab of DEPTH terms at a time, into shared memory.
//
// A block of 8 x 16 threads owns a tile of filters by pixels, and a thread keeps THREAD_FILTERS by
// THREAD_PIXELS of its sums in registers. The next slab is fetched while this one is multiplied.
// Indices are decoded once into two shared tables, so a fetch only adds and compares.
// The arithmetic is plain fused multiply-add in Acc; tensor cores are not used.
//
// Defined by the launcher: THREAD_FILTERS, THREAD_PIXELS, and ALONG_TERMS, which says that
// adjacent terms, not adjacent pixels, are adjacent in x.
#include "product.cuh"

constexpr int THREADS = 128, DEPTH = 8;
constexpr int FILTERS = 8 * THREAD_FILTERS, PIXELS = 16 * THREAD_PIXELS;
constexpr int X_FETCHES = PIXELS * DEPTH / THREADS;
constexpr int W_FETCHES = (FILTERS * DEPTH + THREADS - 1) / THREADS;
// Cells in one 16-byte load. Rows of a slab are longer by as many, to spread stores over the banks.
constexpr int VECTOR = 16 / sizeof(Acc);

// What a pixel or a term adds to the offset in x, and to the position on each axis. Offsets wrap
// while they point into the padding. `other` is a pixel's offset in y, or a term's in w.
struct alignas(16) Part {
    Unsigned offset;
    Index other, position[RANK];
};

INLINE Part pixel_part(const Product& p, Index group, Index number) {
    Site<RANK> pixel = p.pixels.locate(number);
    Part part = {(Unsigned)(group * p.x_group + p.x.plane(pixel.channel, 0)), p.target(pixel), {}};
#pragma unroll
    for (int a = 0; a < RANK; ++a) {
        part.position[a] = p.axes[a].position(pixel.at[a], 0);
        if constexpr (MODE == CONSTANT)
            part.offset += (Unsigned)(part.position[a] + p.axes[a].extent.first) * p.x.at[a];
    }
    return part;
}

INLINE Part term_part(const Product& p, Index number) {
    Site<RANK> term = p.terms.locate(number);
    Part part = {(Unsigned)(term.channel * p.x.channel), p.w.of(term), {}};
#pragma unroll
    for (int a = 0; a < RANK; ++a) {
        part.position[a] = term.at[a] * p.axes[a].dilation.value;
        if constexpr (MODE == CONSTANT) part.offset += (Unsigned)part.position[a] * p.x.at[a];
    }
    return part;
}

// One cell of the column matrix; zero if it is not `wanted`.
INLINE Acc column_cell(const Product& p, const In* x, Part pixel, Part term, bool wanted, Acc fill) {
    Unsigned offset = pixel.offset + term.offset;
    bool inside = wanted;
#pragma unroll
    for (int a = 0; a < RANK; ++a) {
        Index position = pixel.position[a] + term.position[a];
        if constexpr (MODE == CONSTANT) inside &= p.axes[a].extent.holds(position);
        else offset += (Unsigned)p.axes[a].extent.fold(position, MODE) * p.x.at[a];
    }
    Acc cell = wanted ? fill : Acc{};
    if (inside) cell = convert<Acc>(x[(Index)offset]);
    return cell;
}

// The cell of a slab that a thread fetches n-th, counting along the terms or across them.
struct Slot {
    int term, column;
};
INLINE Slot along(int n) {
    return {(int)(threadIdx.x % DEPTH), (int)(threadIdx.x / DEPTH) + n * (THREADS / DEPTH)};
}
INLINE Slot x_slot(int n) {
    if constexpr (ALONG_TERMS) return along(n);
    int first = PIXELS == THREADS ? 0 : threadIdx.x / PIXELS;
    return {first + n * (THREADS / PIXELS), (int)(threadIdx.x % PIXELS)};
}

// The n-th of a thread's COUNT columns, when SHARERS threads divide a row of a slab. They come in
// vectors, and adjacent threads take adjacent vectors.
template <int COUNT, int SHARERS> INLINE int owned(int sharer, int n) {
    constexpr int WIDTH = COUNT < VECTOR ? COUNT : VECTOR;
    return (n / WIDTH * SHARERS + sharer) * WIDTH + n % WIDTH;
}

struct Plan {
    Product product;
    Divisor filter_tiles, pixel_tiles;
    Index tile_count;
};

KERNEL __launch_bounds__(THREADS, 2)
gemm(Plan plan, const In* __restrict__ x, const Acc* __restrict__ w, const Acc* __restrict__ bias,
     Out* __restrict__ y, Acc* __restrict__ partials, Acc fill) {
    struct alignas(16) Slab {
        Acc w[DEPTH][FILTERS + VECTOR], x[DEPTH][PIXELS + VECTOR];
    };
    __shared__ Slab slabs[2];
    __shared__ Part pixels[PIXELS], terms[THREADS];
    const Product& p = plan.product;
    const int thread = threadIdx.x, down = thread / 16, across = thread % 16;

    for (Index tile = blockIdx.x; tile < plan.tile_count; tile += gridDim.x) {
        Index split = tile;
        const Index first_filter = plan.filter_tiles.pop(split) * FILTERS;
        const Index first_pixel = plan.pixel_tiles.pop(split) * PIXELS;
        const Index group = p.groups.pop(split);
        const Index begin = split * p.split_terms, end = least(begin + p.split_terms, p.term_count);

        // Pixels and filters past the last repeat it, and are not written.
        __syncthreads();
        if (thread < PIXELS)
            pixels[thread] = pixel_part(p, group, least(first_pixel + thread, p.pixel_count.value - 1));
        Index rows[W_FETCHES];
#pragma unroll
        for (int n = 0; n < W_FETCHES; ++n) {
            Index filter = least(first_filter + along(n).column, p.filters.value - 1);
            rows[n] = group * p.w_group + filter * p.w.item;
        }

        Sum<Acc, true> sums[THREAD_FILTERS][THREAD_PIXELS];
        for (Index start = begin; start < end; start += THREADS) {
            // The last barrier of the previous round came after its last use of `terms`.
            const int count = least<Index>(THREADS, end - start);
            terms[thread] = term_part(p, least(start + thread, end - 1));
            __syncthreads();

            Acc next_w[W_FETCHES], next_x[X_FETCHES];
            auto fetch = [&](int k) {
#pragma unroll
                for (int n = 0; n < W_FETCHES; ++n) {
                    int term = k + along(n).term;
                    next_w[n] = {};
                    if (term < count) next_w[n] = w[rows[n] + terms[term].other];
                }
#pragma unroll
                for (int n = 0; n < X_FETCHES; ++n) {
                    int term = k + x_slot(n).term;
                    next_x[n] =
                        column_cell(p, x, pixels[x_slot(n).column], terms[term], term < count, fill);
                }
            };
            fetch(0);
#pragma unroll 1
            for (int k = 0; k < count; k += DEPTH) {
                // The slabs alternate, so one barrier a step is enough.
                Slab& slab = slabs[k / DEPTH % 2];
#pragma unroll
                for (int n = 0; n < W_FETCHES; ++n)
                    if (Slot s = along(n); s.column < FILTERS) slab.w[s.term][s.column] = next_w[n];
#pragma unroll
                for (int n = 0; n < X_FETCHES; ++n) slab.x[x_slot(n).term][x_slot(n).column] = next_x[n];
                __syncthreads();
                if (k + DEPTH < count) fetch(k + DEPTH);
#pragma unroll
                for (int t = 0; t < DEPTH; ++t) {
                    Acc cells[THREAD_PIXELS];
#pragma unroll
                    for (int n = 0; n < THREAD_PIXELS; ++n)
                        cells[n] = slab.x[t][owned<THREAD_PIXELS, 16>(across, n)];
#pragma unroll
                    for (int m = 0; m < THREAD_FILTERS; ++m) {
                        Acc weight = slab.w[t][owned<THREAD_FILTERS, 8>(down, m)];
#pragma unroll
                        for (int n = 0; n < THREAD_PIXELS; ++n) sums[m][n].add_product(weight, cells[n]);
                    }
                }
            }
#pragma unroll
            for (int m = 0; m < THREAD_FILTERS; ++m)
#pragma unroll
                for (int n = 0; n < THREAD_PIXELS; ++n) sums[m][n].carry();
        }

#pragma unroll
        for (int m = 0; m < THREAD_FILTERS; ++m) {
            Index filter = first_filter + owned<THREAD_FILTERS, 8>(down, m);
            if (filter >= p.filters.value) continue;
            Acc shift = {};
            if (bias) shift = bias[group * p.filters.value + filter];
            Index row = partials ? p.partial(split, group, filter, first_pixel)
                                 : group * p.y_group + filter * p.y.channel;
#pragma unroll
            for (int n = 0; n < THREAD_PIXELS; ++n) {
                int column = owned<THREAD_PIXELS, 16>(across, n);
                if (first_pixel + column >= p.pixel_count.value) continue;
                if (partials) partials[row + column] = sums[m][n].value();
                else y[row + pixels[column].other] = convert<Out>(sums[m][n].value() + shift);
            }
        }
    }
}
