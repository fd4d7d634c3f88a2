/* The part of XLA's foreign function interface that a handler of dense buffers meets.
 *
 * XLA keeps this layout throughout major version 0, and only adds fields at the ends. So convkit
 * builds without JAX's headers. */
#ifndef CK_XLA_H
#define CK_XLA_H

#include <stddef.h>
#include <stdint.h>

enum { CK_XLA_MAJOR = 0, CK_XLA_MINOR = 3 };
enum { CK_XLA_METADATA = 1 };                        /* an extension */
enum { CK_XLA_CANCELLED = 1, CK_XLA_INTERNAL = 13 }; /* errors */

/* The first two fields of most structures. */
#define CK_XLA_HEAD   \
    size_t head_size; \
    struct ck_xla_extension *extension

typedef struct {
    CK_XLA_HEAD;
    int major, minor;
} ck_xla_version;

typedef struct {
    size_t head_size;
    ck_xla_version version;
    uint32_t traits;
} ck_xla_metadata;

typedef struct ck_xla_extension {
    size_t head_size;
    int kind;
    struct ck_xla_extension *next;
    ck_xla_metadata *metadata; /* if that is its kind */
} ck_xla_extension;

typedef struct {
    CK_XLA_HEAD;
    const char *message;
    int code;
} ck_xla_failure;

typedef struct {
    CK_XLA_HEAD;
    ck_xla_version version;
    const void *internal;
    void *(*make_error)(ck_xla_failure *);
} ck_xla_api;

typedef struct {
    CK_XLA_HEAD;
    int type;
    void *data;
    int64_t rank, *shape;
} ck_xla_buffer;

typedef struct {
    CK_XLA_HEAD;
    int64_t count;
    int *kinds;
    ck_xla_buffer **items;
} ck_xla_buffers;

typedef struct {
    const char *start;
    size_t length;
} ck_xla_text;

typedef struct {
    CK_XLA_HEAD;
    int64_t count;
    int *kinds;
    ck_xla_text **names, **values; /* ours are all text */
} ck_xla_attributes;

typedef struct {
    CK_XLA_HEAD;
    const ck_xla_api *api;
    void *context;
    int stage;
    ck_xla_buffers operands, results;
    ck_xla_attributes attributes;
} ck_xla_frame;

static inline void *ck_xla_error(const ck_xla_frame *frame, int code, const char *message) {
    return frame->api->make_error(&(ck_xla_failure){sizeof(ck_xla_failure), NULL, message, code});
}

/* XLA asks for a handler's version as it registers it, and refuses one that it cannot serve. */
static inline int ck_xla_answer_query(const ck_xla_frame *frame) {
    if (!frame->extension || frame->extension->kind != CK_XLA_METADATA) return 0;
    const int theirs = frame->api->version.minor;
    ck_xla_metadata *metadata = frame->extension->metadata;
    metadata->version = (ck_xla_version){sizeof(ck_xla_version), NULL, CK_XLA_MAJOR,
                                         theirs < CK_XLA_MINOR ? theirs : CK_XLA_MINOR};
    metadata->traits = 0;
    return 1;
}

#endif
