/* What the register tiles of the products share. */
#ifndef CK_TILE_H
#define CK_TILE_H

#include "activation.h"
#include "product.h"

/* A register tile is `vectors` loads by `scalars` broadcasts. The smaller set stays in
 * registers beside the sums, and the other passes through one more. */
#define SIDE 8
#define LONGEST (NARROW_TILES ? 4 : SIDE)
#define MOST_BESIDE(side) \
    MIN(LONGEST, MAX((CK_REGISTERS - 1) / (side) - 1, (CK_REGISTERS - 1) / ((side) + 1)))
#define PANEL_VECTORS (CK_REGISTERS / 8)
#define PANEL_BYTES (PANEL_VECTORS * CK_VECTOR_BYTES)
#define USUAL_VECTORS (CK_REGISTERS == 16 ? 3 : 4) /* of a tile along the pixels */
#define UP_TO_SIDE(F, a) F(a, 1) F(a, 2) F(a, 3) F(a, 4) F(a, 5) F(a, 6) F(a, 7) F(a, 8)

INLINE vec splat_at(const char *at) { return splat(*(const loose_num *)at); }

#define POWER_OF_TWO(n) (!((n) & ((n) - 1)))

/* The size of the next piece, when `left` items are cut into pieces of at most `most`. They are
 * cut evenly if `any_size` has a tile, and otherwise what is over goes in powers of two. */
INLINE int piece(ck_int left, int most, int any_size) {
    if (left >= (any_size ? 3 * most : most) || left == most) return most;
    if (!any_size) return left >= 8 ? 8 : left >= 4 ? 4 : left >= 2 ? 2 : 1;
    return (int)(left < most ? left : left <= 2 * most ? (left + 1) / 2 : (left + 2) / 3);
}

INLINE void multiply(vec sums[SIDE][SIDE], const int vectors, const char *const *vector_at,
                     ck_int vector_offset, const int scalars, const char *const *scalar_at,
                     ck_int scalar_offset) {
    vec held[SIDE];
    if (vectors <= scalars) {
        UNROLL for (int v = 0; v < vectors; v++) held[v] = load(vector_at[v] + vector_offset);
        UNROLL for (int s = 0; s < scalars; s++) {
            const vec scalar = splat_at(scalar_at[s] + scalar_offset);
            UNROLL for (int v = 0; v < vectors; v++) add_product(&sums[s][v], held[v], scalar);
        }
    } else {
        UNROLL for (int s = 0; s < scalars; s++) held[s] = splat_at(scalar_at[s] + scalar_offset);
        UNROLL for (int v = 0; v < vectors; v++) {
            const vec vector = in_register(load(vector_at[v] + vector_offset));
            UNROLL for (int s = 0; s < scalars; s++) add_product(&sums[s][v], vector, held[s]);
        }
    }
}

APART __attribute__((unused)) void fetch_lines(ck_runs *runs, ck_int lines) {
    if (runs->at >= runs->end) runs++;
    const char *at = runs->at, *end = runs->end;
    for (; lines > 0 && at < end; lines--) {
        __builtin_prefetch(at, 0, 2);
        at += 64;
        if (at < end) continue;
        __builtin_prefetch(end - 1, 0, 2);
        if (runs->left-- > 0) end += runs->step, at = end - runs->length;
    }
    runs->at = at, runs->end = end;
}

INLINE void fetch(const ck_product *p) {
    if (p->ahead_lines) fetch_lines(p->ahead, p->ahead_lines);
}

#define EACH_SUM \
    UNROLL for (int s = 0; s < scalars; s++) UNROLL for (int v = 0; v < vectors; v++)

/* Adds the rest of each sum, and stores it at `place`. Nothing is stored before all is loaded. */
#define END_TILE(place, bias_of)                                  \
    if (p->accumulate) {                                          \
        EACH_SUM sums[s][v] += load(place);                       \
    } else if (p->bias) {                                         \
        EACH_SUM sums[s][v] += bias_of;                           \
    }                                                             \
    if (p->adds) {                                                \
        const ck_int add = p->add;                                \
        EACH_SUM sums[s][v] += load(place + add);                 \
    }                                                             \
    if (p->clip) {                                                \
        const bounds clip = bounds_of(p->clip);                   \
        EACH_SUM sums[s][v] = within(sums[s][v], clip);           \
    }                                                             \
    EACH_SUM store(place, sums[s][v])

#define by_pixels JOIN(ck_by_pixels, CK_ISA, NUM_NAME)
void by_pixels(const ck_product *p);

#endif
