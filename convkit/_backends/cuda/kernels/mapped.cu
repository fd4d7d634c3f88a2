// convkit.mapped. The windows are worked out from the geometry's axes, so no map is uploaded.
//
// A thread takes one output cell of one batch item. The gradients for x add to their cells with
// atomics, in a zeroed array of Acc, so their last bits may differ from run to run. For the
// gradient of w, a warp gathers each weight.
//
// Defined by the launcher: RANK, KIND, TEAM, In (x), Acc (w and dy), its Real part, and Out.
#include "index.cuh"
#include "order.cuh"

enum : int { CONV, MAX, AVERAGE, CONV_GRADIENT, MAX_GRADIENT, AVERAGE_GRADIENT, WEIGHT_GRADIENT };

struct MappedAxis {
    WindowAxis whole;  // with the taps of all groups
    Divisor windows, maps;
    Index kernel, groups, shared;
    Index x_step, y_step, kernel_step;  // the last is in weights, for a digit of the kernel number
};

struct Plan {
    // For WEIGHT_GRADIENT, `cells` numbers the kernels, and `uses` the batch items and the windows
    // that share a kernel.
    Lattice<RANK> cells, taps, uses;
    Divisor tap_count;
    Index total, use_count, x_item, y_item, include_pad;
    MappedAxis axes[RANK];
};

// The window of one output cell.
struct Window {
    Index plane, weights = 0, start[RANK];
    Index cells = 1;  // what an average divides by

    INLINE Window(const Plan& p, const Site<RANK>& output) : plane(output.item * p.x_item) {
#pragma unroll
        for (int a = 0; a < RANK; ++a) {
            const MappedAxis& axis = p.axes[a];
            const Extent& extent = axis.whole.extent;
            Index map = output.at[a], window = axis.windows.pop(map);
            weights += (axis.shared ? map : output.at[a]) * axis.kernel_step;
            Index skipped = axis.maps.quotient(map * axis.groups) * axis.kernel;
            start[a] = axis.whole.position(window, skipped);

            // Count this group's taps as those of a window that starts where they do.
            WindowAxis group = axis.whole;
            group.kernel = axis.kernel, group.extent.lead = -start[a];
            cells *= p.include_pad ? group.taps(0, -extent.lead, extent.end).count
                                   : group.taps(0, 0, extent.count).count;
        }
    }

    // The offset in x of the cell under a tap, or -1.
    INLINE Index cell(const Plan& p, Index tap_number) const {
        Site<RANK> tap = p.taps.locate(tap_number);
        Index offset = plane;
#pragma unroll
        for (int a = 0; a < RANK; ++a) {
            const WindowAxis& axis = p.axes[a].whole;
            Index cell = axis.extent.fold(start[a] + tap.at[a] * axis.dilation.value, CONSTANT);
            if (cell < 0) return -1;
            offset += cell * p.axes[a].x_step;
        }
        return offset;
    }

    // Call visit(offset in x, offset in w) for each tap on the input, in C order.
    template <class Visit> INLINE void each(const Plan& p, Visit visit) const {
        for (Index t = 0; t < p.tap_count.value; ++t)
            if (Index offset = cell(p, t); offset >= 0) visit(offset, weights + t);
    }

    template <class T> INLINE Index winner(const Plan& p, const T* x) const {
        Index best = -1;
        each(p, [&](Index offset, Index) {
            if (best < 0 || key_of(x[offset]) > key_of(x[best])) best = offset;
        });
        return best;
    }
};

template <class T> INLINE void add_to(T* cell, T value) { atomicAdd(cell, value); }
template <class R> INLINE void add_to(Complex<R>* cell, Complex<R> value) {
    atomicAdd(&cell->re, value.re);
    atomicAdd(&cell->im, value.im);
}

template <class X, class A, class Y>
INLINE void gather_weight(const Plan& p, Index i, const X* x, const A* dy, Y* result) {
    Index kernel_number = i, tap = p.tap_count.pop(kernel_number);
    Site<RANK> kernel = p.cells.locate(kernel_number);
    Sum<A, true> sum;
    for (Index use = threadIdx.x % TEAM; use < p.use_count; use += TEAM) {
        Site<RANK> output = p.uses.locate(use);
        Index row = output.item * p.y_item;
#pragma unroll
        for (int a = 0; a < RANK; ++a) {
            output.at[a] += kernel.at[a] * p.uses.size[a].value;
            row += output.at[a] * p.axes[a].y_step;
        }
        Index cell = Window(p, output).cell(p, tap);
        if (cell >= 0) sum.add_product(dy[row], convert<A>(x[cell]));
        sum.carry();
    }
    A total = team_sum<TEAM>(sum.value());
    if (threadIdx.x % TEAM == 0) result[i] = convert<Y>(total);
}

// This is a template so that only the branch for KIND has to make sense for the types.
template <class X, class A, class Y>
INLINE void compute(const Plan& p, Index i, const X* x, const A* w, const A* dy, Y* result, X lowest) {
    Window window(p, p.cells.locate(i));
    Real count = most<Index>(window.cells, 1);
    Sum<A, true> sum;
    if constexpr (KIND == WEIGHT_GRADIENT) {
        gather_weight(p, i, x, dy, result);
    } else if constexpr (KIND == CONV) {
        window.each(p, [&](Index cell, Index weight) {
            sum.add_product(convert<A>(x[cell]), w[weight]);
            sum.carry();
        });
        result[i] = convert<Y>(sum.value());
    } else if constexpr (KIND == MAX) {
        Index cell = window.winner(p, x);
        result[i] = cell < 0 ? lowest : x[cell];
    } else if constexpr (KIND == AVERAGE) {
        window.each(p, [&](Index cell, Index) { sum.add(convert<A>(x[cell])); });
        result[i] = convert<Y>(average(sum.value(), count, [&](Real scale) {
            Sum<A, true> scaled;
            window.each(p, [&](Index cell, Index) { scaled.add(convert<A>(x[cell]) * scale); });
            return scaled.value();
        }));
    } else if constexpr (KIND == CONV_GRADIENT) {
        window.each(p, [&](Index cell, Index weight) {
            add_to(result + cell, multiply_add(dy[i], w[weight], A{}));
        });
    } else if constexpr (KIND == MAX_GRADIENT) {
        if (Index cell = window.winner(p, x); cell >= 0) add_to(result + cell, dy[i]);
    } else {
        window.each(p, [&](Index cell, Index) { add_to(result + cell, dy[i] / count); });
    }
}

// All arrays are C-contiguous. Those that KIND does not read are null.
KERNEL __launch_bounds__(256, 1)
mapped(Plan p, const In* __restrict__ x, const Acc* __restrict__ w, const Acc* __restrict__ dy,
       Out* result, In lowest) {
    FOR_EACH(i, p.total, TEAM) compute(p, i, x, w, dy, result, lowest);
}
