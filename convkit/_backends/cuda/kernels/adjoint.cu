// col2im and the gradients of the pools, as gathers: each cell of the image finds the taps that
// read it and sums their values in a fixed order. There are no atomics, so results repeat.
//
// Defined by the launcher: RANK, LANES, KIND, MODE, LONG, In, Acc, its Real part, and Out.
#include "lanes.cuh"

enum : int { TOTAL, MEAN, MAX_GRADIENT, AVERAGE_GRADIENT };

struct Reader {
    WindowAxis axis;
    Index window_gap, tap_gap;  // a window this much earlier meets the cell this many taps later
    Index tap_step;             // in the columns; zero for a pool's dy, which has no taps
    Index weight_step, flat_step;
};

struct Plan {
    Sweep sweep;
    Steps<RANK> columns, image;  // the columns' `at` steps from window to window
    Reader readers[RANK];
    Index accumulate, include_pad;
};

// One tap of one window.
struct Tap {
    Index offset, weight;  // in a plane of the columns, and in the weights
    Index window_size;     // what an average divides by
};

// The positions that copy a cell form at most two runs: its repeats, and its mirror images.
INLINE Run copies(const Extent& extent, Index cell, bool mirrored) {
    Index r = cell - extent.first;
    if (!extent.holds(r)) return {0, 0, 0};
    if constexpr (MODE == CONSTANT) return {r, 1, 0};
    if constexpr (MODE == EDGE) {
        Index first = r == 0 ? -extent.lead : r;
        return {first, (r == extent.count - 1 ? extent.end : r + 1) - first, 1};
    }
    if (mirrored) {
        r = extent.mirror(r, MODE);
        if (r < extent.count || r >= extent.period.value) return {0, 0, 0};
    }
    Index first = extent.period.remainder(r + extent.lead) - extent.lead;
    Index count = first < extent.end ? extent.period.quotient(extent.end - 1 - first) + 1 : 0;
    return {first, count, extent.period.value};
}

// Call visit(window, tap) for each tap that lands on a position.
template <class Visit> INLINE void each_landing(const Reader& reader, Index position, Visit visit) {
    const WindowAxis& axis = reader.axis;
    Index from_start = position + axis.extent.lead;
    Index window = least(axis.windows - 1, axis.stride.quotient(from_start));
    Index gap = from_start - window * axis.stride.value;
    Index tap = axis.dilation.quotient(gap);
    // Step back to the last window that has a tap here. Without dilation this is it already.
#pragma unroll 1
    while (tap * axis.dilation.value != gap) {
        if (--window < 0 || tap >= axis.kernel) return;
        gap += axis.stride.value;
        tap = axis.dilation.quotient(gap);
    }
#pragma unroll 1
    for (; window >= 0 && tap < axis.kernel; window -= reader.window_gap, tap += reader.tap_gap)
        visit(window, tap);
}

// Call visit(tap) for each tap that reads a site, directly or through the padding.
template <int A, class Visit>
INLINE void each_tap(const Plan& p, const Site<RANK>& site, Tap outer, Visit visit) {
    if constexpr (A == RANK) {
        visit(outer);
    } else {
        const Reader& reader = p.readers[A];
        const Extent& extent = reader.axis.extent;
        auto descend = [&](Index window, Index tap) {
            Tap inner = outer;
            inner.offset += window * p.columns.at[A] + tap * reader.tap_step;
            inner.weight += tap * reader.weight_step;
            if constexpr (KIND == AVERAGE_GRADIENT) {
                Index begin = p.include_pad ? -extent.lead : 0;
                Index end = p.include_pad ? extent.end : extent.count;
                inner.window_size *= reader.axis.taps(window, begin, end).count;
            }
            each_tap<A + 1>(p, site, inner, visit);
        };
#pragma unroll 1
        for (int side = 0; side <= (MODE == REFLECT || MODE == SYMMETRIC); ++side) {
            Run run = copies(extent, site.at[A], side);
#pragma unroll 1
            for (Index n = 0; n < run.count; ++n)
                each_landing(reader, run.first + n * run.step, descend);
        }
    }
}

template <class T> INLINE bool equal(T a, T b) { return a == b; }
template <class R> INLINE bool equal(Complex<R> a, Complex<R> b) {
    return a.re == b.re && a.im == b.im;
}

// `extra` is null or holds the weights of a mean; for MAX_GRADIENT it holds the winners, laid out
// as dy is. `fill` is the mean of a cell without weight. A `divisor` of zero means a count.
KERNEL __launch_bounds__(256, 1)
adjoint(Plan p, const In* __restrict__ columns, const void* __restrict__ extra,
        Out* __restrict__ image, Out fill, Real divisor) {
    FOR_EACH(i, p.sweep.total, 1) {
        Site<RANK> site = p.sweep.sites.locate(i);
        Index planes[LANES], flat = 0;
        FOR_LANES(j) planes[j] = p.sweep.plane(p.columns, site, j);
#pragma unroll
        for (int a = 0; a < RANK; ++a) flat += site.at[a] * p.readers[a].flat_step;

        Sum<Acc, LONG> sums[LANES];
        // The mean of equal values is that value, which a sum and a division would round.
        Sum<Real, LONG> weight_sum;
        In firsts[LANES] = {};
        bool varies[LANES] = {}, started = false;

        each_tap<0>(p, site, {0, 0, 1}, [&](Tap tap) {
            Real weight = KIND == MEAN && extra ? ((const Real*)extra)[tap.weight] : 1;
            FOR_LANES(j) {
                In cell = columns[planes[j] + tap.offset];
                Acc value = convert<Acc>(cell);
                if constexpr (KIND == MEAN) {
                    if (!started) firsts[j] = cell;
                    varies[j] |= !equal(value, convert<Acc>(firsts[j]));
                    value = value * weight;
                } else if constexpr (KIND == MAX_GRADIENT) {
                    if (((const int64*)extra)[planes[j] + tap.offset] != flat) value = {};
                } else if constexpr (KIND == AVERAGE_GRADIENT) {
                    value = value / (divisor != 0 ? divisor : (Real)tap.window_size);
                }
                sums[j].add(value);
            }
            weight_sum.add(weight);
            started = true;
        });

        FOR_LANES(j) {
            if (!p.sweep.has(site, j)) continue;
            Out& target = image[p.sweep.plane(p.image, site, j) + p.image.within(site)];
            if constexpr (KIND == MEAN) {
                if (weight_sum.value() == 0) target = fill;
                else if (!varies[j]) target = convert<Out>(firsts[j]);
                else target = convert<Out>(sums[j].value() / weight_sum.value());
            } else {
                if (p.accumulate) sums[j].add(convert<Acc>(target));
                target = convert<Out>(sums[j].value());
            }
        }
    }
}
