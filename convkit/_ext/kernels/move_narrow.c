/* Movers for cells of 8 and 16 bits, which keep their bits: the array's cells are as wide. */
#include "move.h"
#include "number.h"

INLINE void copy_row(char *restrict to, ck_int to_step, const char *restrict from,
                     ck_int from_step, ck_int count, int swapped) {
    const ck_int last = (count - LANES) * NUM_BYTES;
    if (swapped) {
        for (ck_int i = 0; i < count; i++)
            ((loose_num *)to)[i] = __builtin_bswap16(*(const loose_num *)(from + i * from_step));
    } else if (to_step == NUM_BYTES && from_step == NUM_BYTES && last >= 0) {
        UNROLL_BY_4 for (ck_int at = 0; at < last; at += CK_VECTOR_BYTES)
            store(to + at, load(from + at));
        store(to + last, load(from + last));
    } else {
        for (ck_int i = 0; i < count; i++)
            *(loose_num *)(to + i * to_step) = *(const loose_num *)(from + i * from_step);
    }
}

static void load_block(char *scratch, const char *array, const ck_block *block, int code) {
    const ck_block b = *block;
    EACH_ROW_OF(b)
    copy_row(ROW_OF(scratch, b.scratch_step), NUM_BYTES, ROW_OF(array, b.array_step),
             b.array_step[2], b.count[2], NUM_BYTES > 1 && (code & CK_SWAPPED));
}

static void store_block(char *array, const char *scratch, const ck_block *block, int code) {
    const ck_block b = *block;
    EACH_ROW_OF(b)
    copy_row(ROW_OF(array, b.array_step), b.array_step[2], ROW_OF(scratch, b.scratch_step),
             NUM_BYTES, b.count[2], 0);
}

static void fill_block(char *scratch, const void *value, const ck_block *block) {
    const ck_block b = *block;
    const num cell = *(const loose_num *)value;
    EACH_ROW_OF(b)
    for (ck_int i = 0; i < b.count[2]; i++) ((num *)ROW_OF(scratch, b.scratch_step))[i] = cell;
}

KERNEL_TABLE(ck_movers) = {LANES, NUM_BYTES, load_block, store_block, fill_block};
