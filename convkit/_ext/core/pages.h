/* What the operating system knows about the pages of a result. */
#ifndef CK_PAGES_H
#define CK_PAGES_H

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* Whether the page that holds `at` is in memory, so that writing to it will not fault. */
static inline int ck_is_resident(const char *at) {
    unsigned char flags = 0;
    at -= (uintptr_t)at % sysconf(_SC_PAGESIZE);
    return mincore((void *)at, 1, (void *)&flags) == 0 && (flags & 1);
}

/* Lets the system take back the whole huge pages in a block, at any time until they are next
 * written. Returns whether it agreed. */
static inline int ck_offer_pages(char *block, size_t bytes) {
#ifdef MADV_FREE
    const size_t huge = 2 << 20, skipped = -(uintptr_t)block % huge;
    return bytes > skipped && !madvise(block + skipped, (bytes - skipped) / huge * huge, MADV_FREE);
#else
    return 0;
#endif
}

#endif
