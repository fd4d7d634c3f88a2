#include "histogram.h"

#include <string.h>

#include "compiler.h"

/* Bin i counts the cells in bins 0 to i. */
typedef uint8_t column_bins __attribute__((vector_size(16), may_alias));
typedef int16_t window_bins __attribute__((vector_size(32)));

#define FROM_BIN(b) \
    {0 >= b, 1 >= b, 2 >= b, 3 >= b, 4 >= b, 5 >= b, 6 >= b, 7 >= b, \
     8 >= b, 9 >= b, 10 >= b, 11 >= b, 12 >= b, 13 >= b, 14 >= b, 15 >= b}
#define FOUR_BINS(b) FROM_BIN(b), FROM_BIN(b + 1), FROM_BIN(b + 2), FROM_BIN(b + 3)
static const column_bins one_cell[16] = {FOUR_BINS(0), FOUR_BINS(4), FOUR_BINS(8), FOUR_BINS(12)};

/* These are macros because a vector wider than the registers may not be passed by value. */
#ifdef __AVX2__
#define WIDENED(bins) ((window_bins)_mm256_cvtepu8_epi16((__m128i)(bins)))
#else
#define WIDENED(bins) __builtin_convertvector(bins, window_bins)
#endif

/* The first bin that counts more than `rank` cells. The last one does. */
INLINE int bin_of(const window_bins *bins, int rank) {
#ifdef __AVX2__
    const __m256i more = _mm256_cmpgt_epi16((__m256i)*bins, _mm256_set1_epi16((short)rank));
    return __builtin_ctz((unsigned)_mm256_movemask_epi8(more)) / 2;
#else
    int16_t count = 0;
    for (int i = 0; i < 16; i++) count += ((const int16_t *)bins)[i] <= (int16_t)rank;
    return count;
#endif
}

/* A column's fine bins come first, a vector for each coarse bin. */
#define BINS(column, level) columns[(column) * 17 + (level)]
#define COARSE 16

static void select_in_row(uint8_t *restrict to, const column_bins *restrict columns, ck_int count,
                          ck_int width, int rank) {
    /* Fine bins are brought up to date only when a window's cell falls among them. */
    window_bins coarse = {0}, fine[16];
    ck_int fine_at[16];
    struct { int16_t before[16]; window_bins bins; } seen = {{0}};
    for (int bin = 0; bin < 16; bin++) fine_at[bin] = -width;
    for (ck_int c = 0; c < width - 1; c++) coarse += WIDENED(BINS(c, COARSE));
    for (ck_int c = 0; c < count; c++) {
        seen.bins = coarse += WIDENED(BINS(c + width - 1, COARSE));
        const int bin = bin_of(&coarse, rank);
        int16_t below;
        memcpy(&below, (const char *)&seen + sizeof seen.before + 2 * (bin - 1), sizeof below);
        coarse -= WIDENED(BINS(c, COARSE));

        window_bins own = {0};
        ck_int at = fine_at[bin];
        if (2 * (c - at) > width) {
            for (at = c; at < c + width; at++) own += WIDENED(BINS(at, bin));
        } else {
            own = fine[bin];
            do own += WIDENED(BINS(at + width, bin)) - WIDENED(BINS(at, bin));
            while (++at < c);
        }
        fine[bin] = own, fine_at[bin] = c;
        to[c] = (uint8_t)(16 * bin + bin_of(&own, rank - below));
    }
}

static void select_cells(uint8_t *to, const uint8_t *from, const ck_histogram *h, char *scratch) {
    column_bins *restrict columns = (column_bins *)scratch;
    const ck_int count = h->columns + h->width - 1;
    memset(columns, 0, count * CK_COLUMN_BYTES);
    for (ck_int row = 0; row < h->rows + h->height - 1; row++) {
        for (ck_int layer = 0; layer < h->layers; layer++) {
            const uint8_t *enters = from + h->layer_offsets[layer] + row * h->from_row;
            if (row < h->height) {
                for (ck_int c = 0; c < count; c++) {
                    const unsigned cell = enters[c];
                    BINS(c, COARSE) += one_cell[cell / 16];
                    BINS(c, cell / 16) += one_cell[cell % 16];
                }
                continue;
            }
            const uint8_t *leaves = enters - h->height * h->from_row;
            for (ck_int c = 0; c < count; c++) {
                const unsigned cell = enters[c], old = leaves[c];
                BINS(c, COARSE) += one_cell[cell / 16] - one_cell[old / 16];
                BINS(c, cell / 16) += one_cell[cell % 16];
                BINS(c, old / 16) -= one_cell[old % 16];
            }
        }
        if (row >= h->height - 1)
            select_in_row(to + (row - h->height + 1) * h->to_row, columns, h->columns, h->width,
                          (int)h->rank);
    }
}

KERNEL_TABLE_UNTYPED(ck_histograms) = {select_cells};
