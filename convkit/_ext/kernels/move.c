#include "move.h"

#include <stdlib.h>

#include "activation.h"
#include "bfloat.h"
#include "half.h"

/* A plane of a copy between two arrays. Steps are in bytes. */
typedef struct {
    ck_int rows, columns, to_row, to_column, from_row, from_column;
    int storing; /* so `to` is the caller's array, and `from` is scratch */
} plane;

/* The bytes in a cell of each side, which are constants after inlining. Cells are `num`, or in the
 * float32 build they may be bfloat16. A target's may be SPACED, with as large a gap after each. */
#define SPACED (2 * NUM_BYTES)
typedef struct {
    int to, from;
} sizes;

/* A copy needs only the size of a cell, so int64 borrows float64's. */
#define copy JOIN(ck_copy, CK_ISA, NUM_BYTES)
void copy(char *to, ck_int to_plane, const char *from, ck_int from_plane, ck_int planes, plane p);

#ifndef CK_TYPE_I64

/* Up to a vector of cells of `size` bytes. */
INLINE vec get(const char *from, ck_int count, const int size) {
#ifdef CK_TYPE_F32
    if (size == 2) return count < LANES ? load_some_bfloats(from, count) : load_bfloats(from);
#endif
    return count < LANES ? load_part(from, count) : load(from);
}

/* One phase of a transposed layer at stride 2 is stored so. It takes masked stores that are fast. */
#define STORES_SPACED (CK_VECTOR_BYTES == 64 && NUM_BYTES == 4)
#define LANE_TWICE(i, first) (first + i / 2)

INLINE void put_spaced(char *to, vec value, ck_int count) {
#if STORES_SPACED && defined(__AVX512F__)
    const uint32_t lanes = 0x55555555u >> 2 * (LANES - count);
    _mm512_mask_storeu_ps(to, lanes, SHUFFLE(value, value, LANE_TWICE, 0));
    _mm512_mask_storeu_ps(to + 64, lanes >> 16, SHUFFLE(value, value, LANE_TWICE, 8));
#else
    for (int i = 0; i < count; i++) ((loose_num *)to)[2 * i] = value[i];
#endif
}

INLINE void put(char *to, vec value, ck_int count, const int size) {
    if (size == NUM_BYTES) store_upto(to, value, count);
    else if (size == SPACED) put_spaced(to, value, count);
#ifdef CK_TYPE_F32
    else if (count < LANES) store_some_bfloats(to, value, count);
    else store_bfloats(to, value);
#endif
}

/* Both sides have adjacent columns. The last vector of a row overlaps the one before. */
INLINE void copy_rows(char *to, const char *from, plane p, const sizes s) {
    const ck_int last = p.columns - LANES;
    for (ck_int r = 0; r < p.rows; r++, to += p.to_row, from += p.from_row) {
        if (last < 0) {
            put(to, get(from, p.columns, s.from), p.columns, s.to);
            continue;
        }
        for (ck_int c = 0; c < last; c += LANES)
            put(to + c * s.to, get(from + c * s.from, LANES, s.from), LANES, s.to);
        put(to + last * s.to, get(from + last * s.from, LANES, s.from), LANES, s.to);
    }
}

/* The even or the odd ones of 2 * LANES cells. */
INLINE vec get_alternate(const char *from, const int odd, const int size) {
#if defined(CK_TYPE_F32) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    if (size == 2) return (vec)(odd ? (words)load(from) & 0xffff0000 : (words)load(from) << 16);
#endif
    const vec low = get(from, LANES, size), high = get(from + LANES * size, LANES, size);
    return odd ? odds(low, high) : evens(low, high);
}

/* Every second cell of a row of more than LANES. */
INLINE void copy_alternate(char *to, const char *from, plane p, const sizes s) {
    const ck_int last = p.columns - LANES;
    for (ck_int r = 0; r < p.rows; r++, to += p.to_row, from += p.from_row) {
        for (ck_int c = 0; c < last; c += LANES)
            put(to + c * s.to, get_alternate(from + 2 * c * s.from, 0, s.from), LANES, s.to);
        const char *tail = from + (2 * last - 1) * s.from; /* ends on the last cell */
        put(to + last * s.to, get_alternate(tail, 1, s.from), LANES, s.to);
    }
}

INLINE void transpose_tile(char *to, ck_int to_step, const char *from, ck_int from_step,
                           ck_int rows, ck_int columns, const sizes s) {
    vec tile[LANES];
    UNROLL for (int i = 0; i < LANES; i++, from += from_step)
        tile[i] = i >= columns ? splat(0) : get(from, rows, s.from);
    transpose(tile);
    UNROLL for (int i = 0; i < LANES; i++, to += to_step)
        if (i < rows) put(to, tile[i], columns, s.to);
}

INLINE void fetch_runs(const char *at, ck_int step, ck_int count) {
    UNROLL for (int i = 0; i < LANES; i++, at += step) if (i < count) __builtin_prefetch(at, 0, 2);
}

/* The source has adjacent rows and the target adjacent columns. Last tiles overlap. The inner loop
 * follows the runs of the caller's array, which is the side that may miss the cache, and fetches
 * the next ones. After the last, those lie `next_plane` bytes on. */
INLINE void copy_transposed(char *to, const char *from, plane p, ck_int next_plane, ck_int high,
                            ck_int wide, const sizes s) {
    for (ck_int r = 0, c = 0; r < p.rows && c < p.columns;) {
        const ck_int row = MIN(r, p.rows - high), column = MIN(c, p.columns - wide);
        if (p.storing) {
            const ck_int next = r + high < p.rows ? (r + high) * p.to_row : next_plane;
            if (next) fetch_runs(to + next + column * s.to, p.to_row, high);
            if ((c += wide) >= p.columns) c = 0, r += high;
        } else {
            const ck_int next = c + wide < p.columns ? (c + wide) * p.from_column : next_plane;
            if (next) fetch_runs(from + next + row * s.from, p.from_column, wide);
            if ((r += high) >= p.rows) r = 0, c += wide;
        }
        transpose_tile(to + row * p.to_row + column * s.to, p.to_row,
                       from + column * p.from_column + row * s.from, p.from_column, high, wide, s);
    }
}

/* Vector j of n after a few colours are taken apart, or put together. `cell` says where lane i
 * comes from, counting through all n given vectors. */
#define CELL_APART(n, j, i) (n * (i) + j)
#define CELL_TOGETHER(n, j, i) ((j * LANES + (i)) % n * LANES + (j * LANES + (i)) / n)
#define LANE_FROM(cell, i, k) \
    (k == 1 && cell < LANES ? cell : cell / LANES == k ? LANES + cell % LANES : i)
#define LANE_MIXED(i, p) LANE_MIXED_(i, UNPACK p)
#define UNPACK(...) __VA_ARGS__
#define LANE_MIXED_(...) LANE_MIXED__(__VA_ARGS__)
#define LANE_MIXED__(i, CELL, n, j, k) LANE_FROM(CELL(n, j, i), i, k)
#define MIX(CELL, n, j, k, so_far) SHUFFLE(so_far, given[k], LANE_MIXED, (CELL, n, j, k))
#define MIXED_2(CELL, n, j) MIX(CELL, n, j, 1, given[0])
#define MIXED_3(CELL, n, j) MIX(CELL, n, j, 2, MIXED_2(CELL, n, j))
#define MIXED_4(CELL, n, j) MIX(CELL, n, j, 3, MIXED_3(CELL, n, j))
#define MIX_ALL(CELL)                                                                       \
    if (n == 2) made[0] = MIXED_2(CELL, 2, 0), made[1] = MIXED_2(CELL, 2, 1);               \
    if (n == 3)                                                                             \
        made[0] = MIXED_3(CELL, 3, 0), made[1] = MIXED_3(CELL, 3, 1),                       \
        made[2] = MIXED_3(CELL, 3, 2);                                                      \
    if (n == 4)                                                                             \
        made[0] = MIXED_4(CELL, 4, 0), made[1] = MIXED_4(CELL, 4, 1),                       \
        made[2] = MIXED_4(CELL, 4, 2), made[3] = MIXED_4(CELL, 4, 3);

/* Between n planes, `step` apart, and `count` pixels of n adjacent cells. */
INLINE void copy_colours(char *to, const char *from, ck_int step, ck_int count, const int n,
                         const int apart, const sizes s) {
    for (ck_int done = 0; done < count; done += LANES) {
        const ck_int at = MIN(done, count - LANES);
        vec given[4] = {0}, made[4];
#define COLOUR_AT(joined, size) (joined ? (n * at + k * LANES) * size : at * size + k * step)
        UNROLL for (int k = 0; k < n; k++)
            given[k] = get(from + COLOUR_AT(apart, s.from), LANES, s.from);
        if (apart) {
            MIX_ALL(CELL_APART)
        } else {
            MIX_ALL(CELL_TOGETHER)
        }
        UNROLL for (int k = 0; k < n; k++) put(to + COLOUR_AT(!apart, s.to), made[k], LANES, s.to);
    }
}

#define COPY_COLOURS(n, step, count, apart)                                 \
    EACH_PLANE {                                                            \
        if (n == 2) copy_colours(to, from, step, count, 2, apart, s);       \
        else if (n == 3) copy_colours(to, from, step, count, 3, apart, s);  \
        else copy_colours(to, from, step, count, 4, apart, s);              \
    }

INLINE plane exchanged(plane p) {
    return (plane){p.columns, p.rows, p.to_column, p.to_row, p.from_column, p.from_row, p.storing};
}

INLINE void copy_cell(char *to, const char *from, const sizes s) {
    if (s.to == 2 && s.from == 2) *(loose_bfloat *)to = *(const loose_bfloat *)from;
    else if (s.to == 2) *(loose_bfloat *)to = float_to_bfloat(*(const loose_num *)from);
    else if (s.from == 2) *(loose_num *)to = bfloat_to_float(*(const loose_bfloat *)from);
    else *(loose_num *)to = *(const loose_num *)from;
}

/* The inner loop is the one with the shorter jumps, unless it would be very short. */
INLINE plane for_cells(plane p) {
    const int nearer = labs(p.to_row) + labs(p.from_row) < labs(p.to_column) + labs(p.from_column);
    return (MIN(p.rows, p.columns) < 4 ? p.rows > p.columns : nearer) ? exchanged(p) : p;
}

INLINE void copy_cells(char *to, const char *from, plane p, const sizes s) {
    for (ck_int r = 0; r < p.rows; r++, to += p.to_row, from += p.from_row) {
        UNROLL_BY_4 for (ck_int c = 0; c < p.columns; c++)
            copy_cell(to + c * p.to_column, from + c * p.from_column, s);
    }
}

/* From adjacent columns to bfloat16 cells that lie apart. Pieces are first rounded in vectors. */
INLINE void scatter_rounded(char *to, const char *from, plane p) {
    enum { PIECE = 4096, WIDEST = 256 };
    uint16_t piece[PIECE];
    const ck_int wide = MIN(p.columns, WIDEST), high = PIECE / wide;
    for (ck_int r = 0; r < p.rows; r += high) {
        for (ck_int c = 0; c < p.columns; c += wide) {
            const ck_int rows = MIN(high, p.rows - r), columns = MIN(wide, p.columns - c);
            const plane in = {rows, columns, 2 * wide, 2, p.from_row, NUM_BYTES};
            const plane out = {rows, columns, p.to_row, p.to_column, 2 * wide, 2};
            copy_rows((char *)piece, from + r * p.from_row + c * NUM_BYTES, in,
                      (sizes){2, NUM_BYTES});
            copy_cells(to + r * p.to_row + c * p.to_column, (char *)piece, for_cells(out),
                       (sizes){2, 2});
        }
    }
}

#define PLANES_AHEAD 12 /* for tiny planes that lie far apart, as a transposed layer's taps do */

INLINE void copy_planes(char *to, ck_int to_plane, const char *from, ck_int from_plane,
                        ck_int planes, const plane given, const sizes s) {
#define EACH_PLANE for (; planes > 0; planes--, to += to_plane, from += from_plane)
#define NEXT_PLANE (planes == 1 ? 0 : p.storing ? to_plane : from_plane)
    plane p = given.to_column != s.to && given.to_row == s.to ? exchanged(given) : given;
    const int adjacent = p.to_column == s.to;
    const int crossed = adjacent && p.from_row == s.from && p.rows > 1 && p.columns > 1;
    if (adjacent && p.from_column == s.from && p.columns > 1) {
        EACH_PLANE copy_rows(to, from, p, s);
    } else if (crossed && p.rows <= 4 && p.from_column == p.rows * s.from && p.columns >= LANES) {
        COPY_COLOURS(p.rows, p.to_row, p.columns, 1)
    } else if (crossed && p.columns <= 4 && p.to_row == p.columns * s.to && p.rows >= LANES) {
        COPY_COLOURS(p.columns, p.from_column, p.rows, 0)
    } else if (adjacent && p.from_column == 2 * s.from && p.columns > LANES) {
        EACH_PLANE copy_alternate(to, from, p, s);
    } else if (crossed && p.rows >= LANES && p.columns >= LANES) {
        EACH_PLANE copy_transposed(to, from, p, NEXT_PLANE, LANES, LANES, s);
    } else if (crossed && p.rows > 2 && p.columns > 2) {
        const ck_int high = MIN(p.rows, LANES), wide = MIN(p.columns, LANES);
        EACH_PLANE copy_transposed(to, from, p, NEXT_PLANE, high, wide, s);
    } else if (s.to == 2 && given.columns >= 4) {
        EACH_PLANE scatter_rounded(to, from, given);
    } else {
        p = for_cells(p);
        EACH_PLANE {
            if (planes > PLANES_AHEAD) __builtin_prefetch(from + PLANES_AHEAD * from_plane);
            copy_cells(to, from, p, s);
        }
    }
}

void copy(char *to, ck_int to_plane, const char *from, ck_int from_plane, ck_int planes, plane p) {
    const int spaced = p.to_column == SPACED && p.to_row != NUM_BYTES && p.columns > 3;
    if (STORES_SPACED && spaced) EACH_PLANE copy_rows(to, from, p, (sizes){SPACED, NUM_BYTES});
    else copy_planes(to, to_plane, from, from_plane, planes, p, (sizes){NUM_BYTES, NUM_BYTES});
}

#endif

#ifdef CK_TYPE_F32

APART void copy_from_bfloats(char *to, ck_int to_plane, const char *from, ck_int from_plane,
                             ck_int planes, plane p) {
    p.to_column = NUM_BYTES;
    copy_planes(to, to_plane, from, from_plane, planes, p, (sizes){NUM_BYTES, 2});
}

APART void copy_to_bfloats(char *to, ck_int to_plane, const char *from, ck_int from_plane,
                           ck_int planes, plane p) {
    p.from_column = NUM_BYTES;
    copy_planes(to, to_plane, from, from_plane, planes, p, (sizes){2, NUM_BYTES});
}

#endif

/* The first loop is the one that vectorises. */
#define LOAD_AS(type, expression)                                                       \
    {                                                                                   \
        typedef type loose __attribute__((aligned(1), may_alias));                      \
        if (step == sizeof(type))                                                       \
            for (; i < count; i++) {                                                    \
                type cell = ((const loose *)from)[i];                                   \
                to[i] = (num)(expression);                                              \
            }                                                                           \
        for (; i < count; i++) {                                                        \
            type cell = *(const loose *)(from + i * step);                              \
            to[i] = (num)(expression);                                                  \
        }                                                                               \
        break;                                                                          \
    }

#if defined(CK_TYPE_F32) && defined(__F16C__)
#define VECTOR_HALVES 1
#endif

/* How many unsigned cells it has loaded. Compilers would widen them in two steps. */
INLINE ck_int load_widened(num *to, const char *from, ck_int step, ck_int count, const int size) {
    ck_int i = 0;
#if defined(CK_TYPE_F32) && defined(__AVX2__) && CK_VECTOR_BYTES == 32
    for (; step == size && i + 4 * LANES <= count; i += 4 * LANES) {
        UNROLL for (int k = 0; k < 4; k++) {
            const void *at = from + (i + k * LANES) * size;
            store(to + i + k * LANES,
                  _mm256_cvtepi32_ps(size == 1 ? _mm256_cvtepu8_epi32(_mm_loadl_epi64(at))
                                               : _mm256_cvtepu16_epi32(_mm_loadu_si128(at))));
        }
    }
#endif
    return i;
}

static void load_row(num *restrict to, const char *restrict from, ck_int step, ck_int count,
                     int code) {
    ck_int i = 0;
    switch (code) {
#ifndef CK_TYPE_I64
    case CK_F32: LOAD_AS(float, cell)
    case CK_F64: LOAD_AS(double, cell)
    case CK_F16:
#ifdef VECTOR_HALVES
        for (; step == 2 && i + 8 <= count; i += 8)
            _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((void *)(from + 2 * i))));
#endif
        LOAD_AS(uint16_t, half_to_float(cell))
#endif
#ifdef CK_TYPE_F64
    case CK_BF16: LOAD_AS(uint16_t, bfloat_to_float(cell))
#endif
    case CK_I64: LOAD_AS(int64_t, cell)
    case CK_U64: LOAD_AS(uint64_t, cell)
    case CK_I32: LOAD_AS(int32_t, cell)
    case CK_U32: LOAD_AS(uint32_t, cell)
    case CK_I16: LOAD_AS(int16_t, cell)
    case CK_U16:
        i = load_widened(to, from, step, count, 2);
        LOAD_AS(uint16_t, cell)
    case CK_I8: LOAD_AS(int8_t, cell)
    case CK_U8:
        i = load_widened(to, from, step, count, 1);
        LOAD_AS(uint8_t, cell)
    case CK_BOOL: LOAD_AS(uint8_t, cell != 0)
    }
}

static void load_swapped_row(num *to, const char *from, ck_int step, ck_int count, int code) {
    enum { PIECE = 256 };
    const int size = cell_bytes(code);
    union {
        uint16_t two[PIECE];
        uint32_t four[PIECE];
        uint64_t eight[PIECE];
    } piece;
#define SWAP_PIECE(member, swap)                                        \
    for (ck_int i = 0; i < cells; i++) {                                \
        memcpy(&piece.member[i], from + (done + i) * step, sizeof piece.member[i]); \
        piece.member[i] = swap(piece.member[i]);                        \
    }
    for (ck_int done = 0; done < count; done += PIECE) {
        const ck_int cells = MIN(PIECE, count - done);
        if (size == 2) SWAP_PIECE(two, __builtin_bswap16)
        else if (size == 4) SWAP_PIECE(four, __builtin_bswap32)
        else SWAP_PIECE(eight, __builtin_bswap64)
        load_row(to + done, (const char *)&piece, size, cells, code);
    }
}

#define STORE_AS(type, expression)                                                      \
    {                                                                                   \
        typedef type loose __attribute__((aligned(1), may_alias));                      \
        if (step == sizeof(type))                                                       \
            for (; i < count; i++) ((loose *)to)[i] = (type)(expression);               \
        for (; i < count; i++) *(loose *)(to + i * step) = (type)(expression);          \
        break;                                                                          \
    }

/* Whole numbers in float32 are below 2^24 and those in float64 below 2^51, so these
 * conversions are exact, and unlike a plain cast to int64 they vectorise everywhere. */
INLINE int64_t whole(num value) {
#if defined(CK_TYPE_F32)
    return (int32_t)value;
#elif defined(CK_TYPE_F64)
    union { double real; uint64_t word; } shifted = {value + 0x1.8p52};
    return (int64_t)(shifted.word - 0x4338000000000000);
#else
    return (int64_t)value;
#endif
}

/* The nearest integer within limits that `num` holds exactly. */
INLINE int64_t clipped(num value, int32_t least, int32_t most) {
#ifdef CK_TYPE_I64
    return MIN(MAX((int64_t)value, least), most);
#else
    if (least) value = value == value ? value : 0;
    value = value > least ? value : least;
    value = value < most ? value : most;
#ifdef CK_TYPE_F32
    union { float real; int32_t word; } shifted = {value + 0x1.8p23f};
    return shifted.word - 0x4b400000;
#else
    return whole(value);
#endif
#endif
}

/* The same for any limits, as the bits of an int64 or a uint64. */
INLINE uint64_t clipped_wide(num value, int64_t least, uint64_t most) {
#ifdef CK_TYPE_I64
    return (int64_t)value < 0 ? (uint64_t)MAX((int64_t)value, least) : MIN(value, most);
#else
    const double rounded = __builtin_rint(value);
    if (rounded >= (double)most) return most;
    if (rounded <= (double)least) return (uint64_t)least;
    return rounded > 0 ? (uint64_t)rounded : rounded < 0 ? (uint64_t)(int64_t)rounded : 0;
#endif
}

/* How many cells it has stored. The packing instructions clip at 0, and a NaN converts to less. */
INLINE ck_int store_packed(char *to, ck_int step, const num *from, ck_int count, const int size) {
    ck_int i = 0;
#if defined(CK_TYPE_F32) && defined(__AVX2__)
    const __m256 most = _mm256_set1_ps(size == 1 ? 255 : 65535);
    for (; step == size && i + 32 / size <= count; i += 32 / size) {
        __m256i parts[4];
        UNROLL for (int k = 0; k < 4 / size; k++)
            parts[k] = _mm256_cvtps_epi32(_mm256_min_ps(most, _mm256_loadu_ps(from + i + 8 * k)));
        __m256i packed = _mm256_packus_epi32(parts[0], parts[1]);
        if (size == 1) {
            packed = _mm256_packus_epi16(packed, _mm256_packus_epi32(parts[2], parts[3]));
            packed = _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        } else {
            packed = _mm256_permute4x64_epi64(packed, 0xd8);
        }
        _mm256_storeu_si256((void *)(to + i * size), packed);
    }
#endif
    return i;
}

static void store_row(char *restrict to, ck_int step, const num *restrict from, ck_int count,
                      int code) {
    ck_int i = 0;
    switch (code) {
    case CK_SATURATED + CK_U8:
        i = store_packed(to, step, from, count, 1);
        STORE_AS(uint8_t, clipped(from[i], 0, UINT8_MAX))
    case CK_SATURATED + CK_U16:
        i = store_packed(to, step, from, count, 2);
        STORE_AS(uint16_t, clipped(from[i], 0, UINT16_MAX))
    case CK_SATURATED + CK_I8: STORE_AS(uint8_t, clipped(from[i], INT8_MIN, INT8_MAX))
    case CK_SATURATED + CK_I16: STORE_AS(uint16_t, clipped(from[i], INT16_MIN, INT16_MAX))
    case CK_SATURATED + CK_I32: STORE_AS(uint32_t, clipped_wide(from[i], INT32_MIN, INT32_MAX))
    case CK_SATURATED + CK_U32: STORE_AS(uint32_t, clipped_wide(from[i], 0, UINT32_MAX))
    case CK_SATURATED + CK_I64: STORE_AS(uint64_t, clipped_wide(from[i], INT64_MIN, INT64_MAX))
    case CK_SATURATED + CK_U64: STORE_AS(uint64_t, clipped_wide(from[i], 0, UINT64_MAX))
#ifndef CK_TYPE_I64
    case CK_F32: STORE_AS(float, from[i])
    case CK_F64: STORE_AS(double, from[i])
    case CK_F16:
#ifdef VECTOR_HALVES
        for (; step == 2 && i + 8 <= count; i += 8)
            _mm_storeu_si128((void *)(to + 2 * i), _mm256_cvtps_ph(_mm256_loadu_ps(from + i), 0));
#endif
        STORE_AS(uint16_t, float_to_half((float)from[i]))
#endif
#ifdef CK_TYPE_F64
    case CK_BF16: STORE_AS(uint16_t, double_to_bfloat(from[i]))
#endif
    case CK_I64: case CK_U64: STORE_AS(uint64_t, whole(from[i]))
    case CK_I32: case CK_U32: STORE_AS(uint32_t, whole(from[i]))
    case CK_I16: case CK_U16: STORE_AS(uint16_t, whole(from[i]))
    case CK_I8: case CK_U8: STORE_AS(uint8_t, whole(from[i]))
    case CK_BOOL: STORE_AS(uint8_t, from[i] != 0)
    }
}

typedef void copier(char *, ck_int, const char *, ck_int, ck_int, plane);

/* What moves whole planes of an array's cells, or NULL if they are converted a row at a time. */
INLINE copier *copier_of(int code, int storing) {
#ifdef CK_TYPE_F32
    if (code == CK_BF16) return storing ? copy_to_bfloats : copy_from_bfloats;
#endif
    return code == NUM_CODE || (NUM_CODE == CK_I64 && code == CK_U64) ? copy : NULL;
}

static void load_block(char *scratch, const char *array, const ck_block *block, int code) {
    const ck_block b = *block;
    copier *const move = copier_of(code, 0);
    if (move) {
        move(scratch, b.scratch_step[0], array, b.array_step[0], b.count[0],
             (plane){b.count[1], b.count[2], b.scratch_step[1], NUM_BYTES, b.array_step[1],
                     b.array_step[2]});
        return;
    }
    EACH_ROW_OF(b)
    (code & CK_SWAPPED ? load_swapped_row : load_row)(
        (num *)ROW_OF(scratch, b.scratch_step), ROW_OF(array, b.array_step), b.array_step[2],
        b.count[2], code & ~CK_SWAPPED);
}

static void store_block(char *array, const char *scratch, const ck_block *block, int code) {
    const ck_block b = *block;
    copier *const move = copier_of(code, 1);
    if (move) {
        move(array, b.array_step[0], scratch, b.scratch_step[0], b.count[0],
             (plane){b.count[1], b.count[2], b.array_step[1], b.array_step[2], b.scratch_step[1],
                     NUM_BYTES, .storing = 1});
        return;
    }
    EACH_ROW_OF(b)
    store_row(ROW_OF(array, b.array_step), b.array_step[2],
              (const num *)ROW_OF(scratch, b.scratch_step), b.count[2], code);
}

static void fill_block(char *scratch, const void *value, const ck_block *block) {
    const ck_block b = *block;
    const num cell = *(const loose_num *)value;
    const vec cells = splat(cell);
    const ck_int last = (b.count[2] - LANES) * NUM_BYTES;
    if (b.count[2] == 1) {
        EACH_ROW_OF(b) *(num *)ROW_OF(scratch, b.scratch_step) = cell;
    } else if (last < 0) {
        EACH_ROW_OF(b) store_part(ROW_OF(scratch, b.scratch_step), cells, b.count[2]);
    } else {
        EACH_ROW_OF(b) {
            char *row = ROW_OF(scratch, b.scratch_step);
            for (ck_int at = 0; at < last; at += CK_VECTOR_BYTES) store(row + at, cells);
            store(row + last, cells);
        }
    }
}

KERNEL_TABLE(ck_movers) = {LANES, NUM_BYTES, load_block, store_block, fill_block, activate};
