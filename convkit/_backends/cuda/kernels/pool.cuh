// The windows of the forward pools, fixed or adaptive.
//
// A team takes a window: one thread, or a warp where windows are large and would otherwise be
// read with gaps. Defined by the launcher: RANK, LANES, TEAM, ADAPTIVE and In.
#include "lanes.cuh"

struct Plan {
    Sweep sweep;
    Steps<RANK> x, y;
    Index flat[RANK];  // the steps of a C-contiguous plane, for the indices
    WindowAxis axes[RANK];  // if ADAPTIVE, `stride` is the number of bins
    Index include_pad;
};

// The cells of x that one window holds.
struct Window {
    Run cells[RANK];

    INLINE Window(const Plan& p, const Site<RANK>& site) {
#pragma unroll
        for (int a = 0; a < RANK; ++a) {
            const WindowAxis& axis = p.axes[a];
            if constexpr (ADAPTIVE) {
                Index n = axis.extent.count, first = axis.stride.quotient(site.at[a] * n);
                cells[a] = {first, axis.stride.quotient((site.at[a] + 1) * n - 1) + 1 - first, 1};
            } else {
                cells[a] = axis.taps(site.at[a], 0, axis.extent.count);
                cells[a].first += axis.extent.first;
            }
        }
    }

    INLINE Index size() const {
        Index size = 1;
#pragma unroll
        for (int a = 0; a < RANK; ++a) size *= cells[a].count;
        return size;
    }

    // Call visit(offset in x's plane, flat index) for this thread's cells, in C order.
    template <int A = 0, class Visit>
    INLINE void each(const Plan& p, Visit visit, Index offset = 0, Index flat = 0) const {
        if constexpr (TEAM > 1) {
            for (Index t = threadIdx.x % TEAM, stop = size(); t < stop; t += TEAM) {
                Unsigned rest = t;
                offset = flat = 0;
#pragma unroll
                for (int a = RANK - 1; a >= 0; --a) {
                    Index digit = a > 0 ? rest % cells[a].count : rest;
                    if (a > 0) rest /= cells[a].count;
                    Index cell = cells[a].first + digit * cells[a].step;
                    offset += cell * p.x.at[a];
                    flat += cell * p.flat[a];
                }
                visit(offset, flat);
            }
        } else if constexpr (A == RANK) {
            visit(offset, flat);
        } else {
#pragma unroll 1
            for (Index t = 0; t < cells[A].count; ++t) {
                Index cell = cells[A].first + t * cells[A].step;
                each<A + 1>(p, visit, offset + cell * p.x.at[A], flat + cell * p.flat[A]);
            }
        }
    }
};
