// Add up the partial sums of a split product, in the order of their ranges.
#include "product.cuh"

KERNEL __launch_bounds__(256, 1)
finish(Product p, const Acc* __restrict__ partials, const Acc* __restrict__ bias,
       Out* __restrict__ y) {
    Index results = p.partial(1, 0, 0, 0);
    FOR_EACH(i, results, 1) {
        Sum<Acc, true> sum;
        for (Index split = 0; split < p.splits.value; ++split)
            sum.add(partials[split * results + i]);
        Index group = i;
        Index pixel = p.pixel_count.pop(group), filter = p.filters.pop(group);
        write_result(p, group, filter, p.pixels.locate(pixel), sum.value(), bias, y);
    }
}
