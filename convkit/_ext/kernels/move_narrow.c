/* Movers for the unsigned types. They keep a cell's bits: the array's cells are as wide, or else
 * narrower ones that gain zeros as they are loaded and lose their high bits as they are stored. */
#include "move.h"
#include "number.h"

#define SAME(cell) (cell)
/* The first loop is the one that vectorises. */
#define MOVE(to_type, to_step, from_type, from_step, change)                                   \
    EACH_ROW_OF(b) {                                                                           \
        typedef to_type loose_to __attribute__((aligned(1), may_alias));                       \
        typedef from_type loose_from __attribute__((aligned(1), may_alias));                   \
        char *restrict row = ROW_OF(to, b.to_step);                                            \
        const char *restrict source = ROW_OF(from, b.from_step);                               \
        ck_int i = 0;                                                                          \
        if (b.to_step[2] == sizeof(to_type) && b.from_step[2] == sizeof(from_type))            \
            for (; i < b.count[2]; i++)                                                        \
                ((loose_to *)row)[i] = (to_type)change(((const loose_from *)source)[i]);       \
        for (; i < b.count[2]; i++)                                                            \
            *(loose_to *)(row + i * b.to_step[2]) =                                            \
                (to_type)change(*(const loose_from *)(source + i * b.from_step[2]));           \
    }
#define LOAD(type, change) MOVE(num, scratch_step, type, array_step, change)
#define STORE(type) MOVE(type, array_step, num, scratch_step, SAME)

static void load_block(char *to, const char *from, const ck_block *block, int code) {
    const int size = MIN(cell_bytes(code), NUM_BYTES), swapped = code & CK_SWAPPED;
    ck_block b = *block;
    b.scratch_step[2] = NUM_BYTES;
    if (size == 1) LOAD(uint8_t, SAME)
    else if (size == 2 && swapped) LOAD(uint16_t, __builtin_bswap16)
    else if (size == 2) LOAD(uint16_t, SAME)
    else if (swapped) LOAD(uint32_t, __builtin_bswap32)
    else LOAD(uint32_t, SAME)
}

static void store_block(char *to, const char *from, const ck_block *block, int code) {
    const int size = MIN(cell_bytes(code), NUM_BYTES);
    ck_block b = *block;
    b.scratch_step[2] = NUM_BYTES;
    if (size == 1) STORE(uint8_t)
    else if (size == 2) STORE(uint16_t)
    else STORE(uint32_t)
}

static void fill_block(char *scratch, const void *value, const ck_block *block) {
    const ck_block b = *block;
    const num cell = *(const loose_num *)value;
    EACH_ROW_OF(b)
    for (ck_int i = 0; i < b.count[2]; i++) ((num *)ROW_OF(scratch, b.scratch_step))[i] = cell;
}

KERNEL_TABLE(ck_movers) = {LANES, NUM_BYTES, load_block, store_block, fill_block};
