// One convolution, as a matrix product for each group:
//
//     y[filter, pixel] = bias[filter] + sum over terms of w[filter, term] * x[term, pixel]
//
// A pixel is a batch item and a window; a term is a channel and a tap. The transpose and the
// weight gradient take this form too, on views that the launcher chooses.
//
// Where there are few results, the terms are split into ranges. y then holds each range's sums, one
// after another, and `finish` adds those up in order.
//
// Defined by the launcher: RANK, MODE, In, Weight, Acc and Out. Weight is Acc, or Half if In is.
#include "index.cuh"

struct Product {
    // In `pixels` the batch item takes the channel's place, so either can come first or last.
    Lattice<RANK> pixels, terms;
    Divisor pixel_count, filters, groups, splits;  // `filters` is per group
    Index term_count, split_terms, results;
    WindowAxis axes[RANK];
    Steps<RANK> x, w, y;  // w's item, and y's channel, is the filter
    Index x_group, w_group, y_group;
    Index w_window[RANK], bias_filter, bias_window[RANK];  // only local_conv varies by window

    INLINE Index target(const Site<RANK>& pixel) const {
        return y.plane(pixel.channel, 0) + y.within(pixel);
    }
    INLINE Index row(Index split, Index group, Index filter) const {
        return split * results + group * y_group + filter * y.channel;
    }
};

// `bias` may be null.
INLINE void write_result(const Product& p, Index split, Index group, Index filter,
                         const Site<RANK>& pixel, Acc sum, const Acc* bias, Out* y) {
    if (bias) {
        Index offset = (group * p.filters.value + filter) * p.bias_filter;
#pragma unroll
        for (int a = 0; a < RANK; ++a) offset += pixel.at[a] * p.bias_window[a];
        sum = sum + bias[offset];
    }
    y[p.target(pixel) + p.row(split, group, filter)] = convert<Out>(sum);
}
