/* Names shared by the kernels and their Cython drivers. */
#ifndef CK_TYPES_H
#define CK_TYPES_H

#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t ck_int;

/* How an array stores a cell. The first three are also the types that kernels compute in;
 * CK_I64 arithmetic wraps, so it serves uint64 too. The filters have
 * CK_U32, CK_U16 and CK_U8 as well. */
enum {
    CK_F32, CK_F64, CK_I64,
    CK_U64, CK_I32, CK_U32, CK_I16, CK_U16, CK_I8, CK_U8, CK_BOOL, CK_F16, CK_BF16,
    CK_SWAPPED = 16,  /* added to a code: the bytes are in the other order */
    CK_SATURATED = 32 /* added to an integer's code: a store rounds to even and clips */
};

static inline int cell_bytes(int code) {
    static const int sizes[] = {4, 8, 8, 8, 4, 4, 2, 2, 1, 1, 1, 2, 2};
    return sizes[code % CK_SWAPPED];
}

enum { CK_LINEAR, CK_CLIP, CK_GELU, CK_SILU };

typedef struct {
    int kind;
    char low[8], high[8]; /* of a clip, each a cell of the arithmetic type */
} ck_activation;

/* Memory that the next box will need. A kernel fetches `bytes` more of it for each vector of
 * results, because so little arithmetic would otherwise leave the processor waiting. */
typedef struct {
    const char *at, *end;
    ck_int bytes;
} ck_ahead;

#endif
