cdef extern from "core/pages.h" nogil:
    bint ck_is_resident(const char* at)
    bint ck_offer_pages(char* block, size_t size)
