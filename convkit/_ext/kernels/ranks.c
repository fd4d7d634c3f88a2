#include "ranks.h"

#include <string.h>

#include "compiler.h"

/* An item is 32 bits of a key, above the index of its cell. */
typedef uint64_t item;
#define INDEX(it) ((uint32_t)(it))
#define NAN_KEY UINT64_MAX /* of a float */

enum { MOST_DIGIT_BITS = 11, FEW_ITEMS = 24, GROUP_WORDS = 32 };

/* Calls function(..., code) with a constant. */
#define FOR_CODE(code, function, ...)                       \
    switch (code) {                                         \
    case CK_U8: function(__VA_ARGS__, CK_U8); break;        \
    case CK_U16: function(__VA_ARGS__, CK_U16); break;      \
    case CK_U32: function(__VA_ARGS__, CK_U32); break;      \
    case CK_F32: function(__VA_ARGS__, CK_F32); break;      \
    case CK_F64: function(__VA_ARGS__, CK_F64); break;      \
    default: function(__VA_ARGS__, CK_I64);                 \
    }

/* An unsigned number that sorts as the cell does. */
INLINE uint64_t key_of(const char *cells, ck_int i, const int code) {
    if (code == CK_U8) return ((const uint8_t *)cells)[i];
    if (code == CK_U16) return ((const uint16_t *)cells)[i];
    if (code == CK_U32) return ((const uint32_t *)cells)[i];
    if (code == CK_F32) {
        const uint32_t word = ((const uint32_t *)cells)[i];
        return word << 1 > 0xff000000u ? NAN_KEY : word ^ (-(word >> 31) | 1u << 31);
    }
    const uint64_t word = ((const uint64_t *)cells)[i], sign = (uint64_t)1 << 63;
    if (code == CK_I64) return word ^ sign;
    return word << 1 > (uint64_t)0xffe << 52 ? NAN_KEY : word ^ (-(word >> 63) | sign);
}

INLINE int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

/* By keys of `bits` bits, lowest digit first. Returns whichever of the two arrays holds them. */
static item *sort_items(item *items, item *spare, ck_int n, int bits, uint32_t *counts) {
    if (n <= FEW_ITEMS) {
        for (ck_int i = 1, j; i < n; i++) {
            const item moved = items[i];
            for (j = i; j && items[j - 1] > moved; j--) items[j] = items[j - 1];
            items[j] = moved;
        }
        return items;
    }
    const int most = n < 1024 ? 8 : MOST_DIGIT_BITS, passes = (bits + most - 1) / most;
    const int width = passes ? (bits + passes - 1) / passes : 0;
    const uint32_t bins = 1u << width, low = bins - 1;
    memset(counts, 0, passes * bins * sizeof *counts);
#define COUNT_CASE(count)                                                      \
    case count:                                                                \
        for (ck_int i = 0; i < n; i++) {                                       \
            uint32_t key = items[i] >> 32;                                     \
            UNROLL for (int p = 0; p < count; p++, key >>= width)           \
                counts[p * bins + (key & low)]++;                              \
        }                                                                      \
        break;
    switch (passes) { COUNT_CASE(1) COUNT_CASE(2) COUNT_CASE(3) COUNT_CASE(4) }
    for (int p = 0; p < passes; p++, counts += bins) {
        for (uint32_t bin = 0, total = 0; bin < bins; bin++) {
            const uint32_t count = counts[bin];
            counts[bin] = total, total += count;
        }
        const int shift = 32 + p * width;
        UNROLL_BY_4 for (ck_int i = 0; i < n; i++)
            spare[counts[items[i] >> shift & low]++] = items[i];
        item *const sorted = spare;
        spare = items, items = sorted;
    }
    return items;
}

/* A box whose cells have ranks. Positions that are no cell have the rank `numbers`, and NaNs that
 * count have the one after. */
typedef struct {
    uint32_t *ranks, *counts;
    item *items, *spare;
    ck_int cells, numbers;
    uint64_t least, most; /* of the keys */
} ranked;

/* Lists the numbers among the cells, and ranks the rest with the highest bit set. */
INLINE void list_numbers(ranked *box, const char *from, const ck_walk *w, const ck_int *first,
                         const ck_int *stop, const int code) {
    const int last = (int)w->ndim - 1;
    const ck_int length = w->axes[last].staged;
    const uint32_t none = 1u << 31, nan = none + !w->skip_nan;
    ck_int index[CK_RANK_AXES] = {0}, n = 0;
    uint64_t least = UINT64_MAX, most = 0;
    for (ck_int row = 0; row < box->cells; row += length) {
        int inside = 1;
        for (int a = 0; a < last; a++) inside &= first[a] <= index[a] && index[a] < stop[a];
        const ck_int start = row + (inside ? first[last] : 0);
        const ck_int end = row + (inside ? stop[last] : 0);
        for (ck_int i = row; i < start; i++) box->ranks[i] = none;
        for (ck_int i = end; i < row + length; i++) box->ranks[i] = none;
        for (ck_int i = start; i < end; i++) {
            const uint64_t key = key_of(from, i, code);
            if ((code == CK_F32 || code == CK_F64) && key == NAN_KEY) {
                box->ranks[i] = nan;
                continue;
            }
            least = key < least ? key : least, most = key > most ? key : most;
            box->spare[n] = key, box->items[n++] = (item)i;
        }
        for (int a = last - 1; a >= 0 && ++index[a] == w->axes[a].staged; a--) index[a] = 0;
    }
    box->numbers = n, box->least = least, box->most = most;
}

/* Long keys are sorted by their highest 32 bits, and then each tie by the rest. */
static void rank_cells(ranked *box, const char *from, int code) {
    const ck_int n = box->numbers;
    const int bits = n ? bit_length(box->most - box->least) : 0, cut = bits > 32 ? bits - 32 : 0;
    const uint64_t least = box->least;
    item *items = box->items, *spare = box->spare;
    for (ck_int i = 0; i < n; i++) items[i] |= (spare[i] - least) >> cut << 32;
    if (sort_items(items, spare, n, bits - cut, box->counts) != items)
        box->items = spare, spare = items, items = box->items;
    for (ck_int i = 1; cut && i < n; i++) {
        if ((items[i] ^ items[i - 1]) >> 32) continue;
        item *const tie = items + i - 1;
        while (i < n && !((items[i] ^ *tie) >> 32)) i++;
        const ck_int count = items + i - tie;
        uint32_t differ = 0;
        for (ck_int j = 0; j < count; j++) {
            const uint32_t index = INDEX(tie[j]);
            tie[j] = (key_of(from, index, code) - least) << (64 - cut) >> (64 - cut) << 32 | index;
            differ |= (tie[j] ^ *tie) >> 32;
        }
        if (differ && sort_items(tie, spare, count, cut, box->counts) != tie)
            memcpy(tie, spare, count * sizeof *tie);
    }
    if (n < box->cells) {
        for (ck_int i = 0; i < box->cells; i++) box->ranks[i] = (uint32_t)n + (box->ranks[i] & 1);
    }
    uint32_t *const ranks = box->ranks;
    for (ck_int i = 0; i < n; i++) ranks[INDEX(items[i])] = (uint32_t)i;
}

/* A window's ranks. `below` counts those in the words before `word`. The `careful` walk alone
 * counts its numbers and NaNs, and the ranks in each group of words, which lets it leap a gap. */
typedef struct {
    uint64_t *words;
    int32_t *groups;
    ck_int word, below, count, nans;
} window;

INLINE void change(window *w, uint32_t rank, const int by, uint32_t numbers, const int careful) {
    w->words[rank / 64] ^= (uint64_t)1 << rank % 64;
    w->below += by * (rank / 64 < w->word);
    if (!careful) return;
    w->groups[rank / 64 / GROUP_WORDS] += by;
    w->count += by * (rank < numbers), w->nans += by * (rank > numbers);
}

/* The first of a word's bytes, each below 128, that is more than `n`. */
#define FIRST_ABOVE(sums, n) \
    (__builtin_ctzll(((sums | 0x80 * ones) - (n + 1) * ones) & 0x80 * ones) / 8)

/* The position of the set bit that has `n` set bits below it. */
INLINE unsigned nth_bit(uint64_t word, unsigned n) {
    const uint64_t ones = 0x0101010101010101;
    uint64_t sums = word - (word >> 1 & 0x55 * ones);
    sums = (sums & 0x33 * ones) + (sums >> 2 & 0x33 * ones);
    sums = ((sums + (sums >> 4)) & 0x0f * ones) * ones;
    const unsigned shift = 8 * FIRST_ABOVE(sums, n);
    n -= (sums << 8 >> shift) & 0xff;
    /* The same again, with a byte for each bit of the byte that was found. */
    const uint64_t spread = (word >> shift & 0xff) * ones & 0x8040201008040201;
    sums = ((spread + 0x7f * ones) >> 7 & ones) * ones;
    return shift + FIRST_ABOVE(sums, n);
}

INLINE ck_int nth_rank(window *w, ck_int n, const int careful) {
#define AT_GROUP (careful && w->word % GROUP_WORDS == 0)
#define GROUP(offset) w->groups[w->word / GROUP_WORDS + (offset)]
    while (w->below > n) {
        if (AT_GROUP && w->below - GROUP(-1) > n) w->below -= GROUP(-1), w->word -= GROUP_WORDS;
        else w->below -= __builtin_popcountll(w->words[--w->word]);
    }
    for (ck_int here; w->below + (here = __builtin_popcountll(w->words[w->word])) <= n;) {
        if (AT_GROUP && w->below + GROUP(0) <= n) w->below += GROUP(0), w->word += GROUP_WORDS;
        else w->below += here, w->word++;
    }
    return 64 * w->word + nth_bit(w->words[w->word], (unsigned)(n - w->below));
}

INLINE ck_int rank_among(ck_int count, double q) {
    const ck_int rank = (ck_int)(q * (double)count);
    return rank < count ? rank : count - 1;
}

INLINE void copy_cell(char *to, const void *from, int size) {
    if (size == 4) memcpy(to, from, 4);
    else if (size == 8) memcpy(to, from, 8);
    else if (size == 2) memcpy(to, from, 2);
    else memcpy(to, from, 1);
}

INLINE void walk(char *to, const char *from, const ck_walk *plan, const ranked *box, window w,
                 int (*interrupted)(void), const int careful) {
    const int last = (int)plan->ndim - 1, code = (int)plan->code;
    const int size = cell_bytes(code);
    const uint32_t numbers = (uint32_t)box->numbers, *corner = box->ranks;
    const item *const sorted = box->items;
    const uint64_t nan = code == CK_F32 ? 0x7fc00000 : (uint64_t)0x7ff8 << 48;
    const ck_int usual = rank_among(plan->taps, plan->q), *edges[CK_RANK_AXES];
    ck_int left[CK_RANK_AXES], way[CK_RANK_AXES], to_step[CK_RANK_AXES];
    for (int a = 0; a <= last; a++) {
        edges[a] = a ? edges[a - 1] + 2 * plan->axes[a - 1].edge : plan->offsets + plan->taps;
        left[a] = plan->axes[a].windows - 1, way[a] = 1;
        to_step[last - a] = a ? to_step[last - a + 1] * plan->axes[last - a + 1].windows : size;
    }
    for (ck_int i = 0; i < plan->taps; i++)
        change(&w, corner[plan->offsets[i]], 1, numbers, careful);
    for (;;) {
        if (careful && (w.nans || !w.count)) {
            copy_cell(to, w.nans ? &nan : &plan->nothing, size);
        } else {
            const ck_int n = careful ? rank_among(w.count, plan->q) : usual;
            const ck_int rank = nth_rank(&w, n, careful);
            copy_cell(to, from + (ck_int)INDEX(sorted[rank]) * size, size);
        }
        int a = last;
        for (; a >= 0 && !left[a]; a--) left[a] = plan->axes[a].windows - 1, way[a] = -way[a];
        if (a < 0 || (a < last && plan->taps > 1000 && interrupted())) return;
        left[a]--, to += way[a] * to_step[a];
        /* A step back undoes the step forward that would lead here. */
        const ck_int edge = plan->axes[a].edge, pitch = plan->axes[a].pitch, back = way[a] < 0;
        const ck_int *drop = edges[a] + back * edge, *take = edges[a] + !back * edge;
        const uint32_t *const origin = corner - back * pitch;
        corner += way[a] * pitch;
        for (ck_int i = 0; i < edge; i++) {
            change(&w, origin[drop[i]], -1, numbers, careful);
            change(&w, origin[take[i]], 1, numbers, careful);
        }
    }
}

static void select_cells(char *to, const char *from, const ck_walk *plan, const ck_int *first,
                         const ck_int *stop, char *scratch, int (*interrupted)(void)) {
    ranked box = {.cells = 1};
    for (int a = 0; a < plan->ndim; a++) box.cells *= plan->axes[a].staged;
    const ck_int words = box.cells / 64 + 2, groups = words / GROUP_WORDS + 1;
    box.items = (item *)scratch, box.spare = box.items + box.cells;
    window w = {.words = box.spare + box.cells};
    w.groups = (int32_t *)(w.words + words);
    box.ranks = (uint32_t *)(w.groups + groups), box.counts = box.ranks + box.cells;
    memset(w.words, 0, (char *)box.ranks - (char *)w.words);
    FOR_CODE(plan->code, list_numbers, &box, from, plan, first, stop)
    rank_cells(&box, from, (int)plan->code);
    /* Groups pay where a search through the words could cost far more than a step's changes. */
    if (box.numbers < box.cells || words > 256 * plan->axes[plan->ndim - 1].edge)
        walk(to, from, plan, &box, w, interrupted, 1);
    else
        walk(to, from, plan, &box, w, interrupted, 0);
}

KERNEL_TABLE_UNTYPED(ck_ranks) = {select_cells};
