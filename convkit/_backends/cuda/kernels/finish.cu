// Add up the partial sums of a split product, in the order of their ranges.
#include "product.cuh"

constexpr int BATCH = 8;  // ranges whose loads are under way together

struct Plan {
    Product product;
    Divisor inner;  // the filters of all groups if they come last in `partials`, and else 1
};

KERNEL __launch_bounds__(256, 1)
finish(Plan plan, const Acc* __restrict__ partials, const Acc* __restrict__ bias,
       Out* __restrict__ y) {
    const Product& p = plan.product;
    FOR_EACH(i, p.results, 1) {
        Sum<Acc, true> sum;
#pragma unroll 1
        for (Index split = 0; split < p.splits.value; split += BATCH) {
            Acc batch = {};
#pragma unroll
            for (int n = 0; n < BATCH; ++n) {
                const Index range = split + n;
                batch = batch + (range < p.splits.value ? partials[range * p.results + i] : Acc{});
            }
            sum.add(batch);
        }
        Index outer = i, group = plan.inner.pop(outer);
        const Site<RANK> pixel = p.pixels.locate(p.pixel_count.pop(outer));
        group += outer;
        const Index filter = p.filters.pop(group);
        write_result(p, 0, group, filter, pixel, sum.value(), bias, y);
    }
}
