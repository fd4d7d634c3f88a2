cdef extern from "kernels/types.h" nogil:
    ctypedef Py_ssize_t ck_int

    ctypedef struct ck_ahead:
        const char* at
        const char* end
        ck_int bytes

    ctypedef struct ck_activation:
        int kind
        char low[8]
        char high[8]

    enum:
        CK_LINEAR, CK_CLIP, CK_GELU, CK_SILU

    enum:
        CK_F32, CK_F64, CK_I64
        CK_U64, CK_I32, CK_U32, CK_I16, CK_U16, CK_I8, CK_U8, CK_BOOL, CK_F16, CK_BF16
        CK_SWAPPED, CK_SATURATED

    int cell_bytes(int code)
