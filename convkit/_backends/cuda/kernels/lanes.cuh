// The sweep that the pools and the adjoints share. A thread takes one spatial site in LANES
// channels at once, which spreads the index arithmetic and keeps several loads in flight.
#include "index.cuh"

#define FOR_LANES(j) _Pragma("unroll") for (int j = 0; j < LANES; ++j)

struct Sweep {
    Lattice<RANK> sites;  // its channels are those of the first lane
    Index total, channels, lane_gap;

    INLINE bool has(const Site<RANK>& site, int lane) const {
        return site.channel + lane * lane_gap < channels;
    }
    // Where a lane's plane starts. A lane past the last channel repeats the first, so that only
    // stores need a test.
    INLINE Index plane(const Steps<RANK>& steps, const Site<RANK>& site, int lane) const {
        return steps.plane(site.item, site.channel + (has(site, lane) ? lane * lane_gap : 0));
    }
};
