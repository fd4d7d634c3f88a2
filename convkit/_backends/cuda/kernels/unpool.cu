// max_unpool, in two launches over planes of one axis. First each value claims its cell, and the
// latest claim stays; an integer maximum does not depend on the order of the threads. Then each
// cell fetches the value that claimed it.
//
// The launcher has checked the indices, and zeroed the claims. It defines In.
#include "index.cuh"

struct Plan {
    Lattice<1> sites;  // of the values when claiming, and of the result when fetching
    Index total;
    Steps<1> values, indices, result;  // the claims are laid out as the result is
};

KERNEL __launch_bounds__(256, 1)
claim(Plan p, const int64* __restrict__ indices, Unsigned* claims) {
    FOR_EACH(i, p.total, 1) {
        Site<1> site = p.sites.locate(i);
        Unsigned ticket = site.at[0] + 1;
        site.at[0] = indices[p.indices.of(site)];
        if (site.at[0] >= 0) atomicMax(claims + p.result.of(site), ticket);
    }
}

KERNEL __launch_bounds__(256, 1)
fetch(Plan p, const In* __restrict__ values, const Unsigned* __restrict__ claims,
      In* __restrict__ result) {
    FOR_EACH(i, p.total, 1) {
        Site<1> site = p.sites.locate(i);
        site.at[0] = (Index)claims[i] - 1;
        In value = {};
        if (site.at[0] >= 0) value = values[p.values.of(site)];
        result[i] = value;
    }
}
