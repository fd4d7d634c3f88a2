/* IEEE binary16, held as its bits. */
#ifndef CK_HALF_H
#define CK_HALF_H

#include <stdint.h>
#include <string.h>

static inline float half_to_float(uint16_t half) {
    uint32_t magnitude = (uint32_t)(half & 0x7fff) << 13, word;
    float value;
    memcpy(&value, &magnitude, 4);
    value *= 0x1p112f; /* moves the exponent's bias, and normalises subnormals */
    memcpy(&word, &value, 4);
    if ((half & 0x7c00) == 0x7c00) word = magnitude | 0x7f800000;
    word |= (uint32_t)(half & 0x8000) << 16;
    memcpy(&value, &word, 4);
    return value;
}

/* Rounds to nearest, ties to even. */
static inline uint16_t float_to_half(float value) {
    uint32_t word;
    memcpy(&word, &value, 4);
    uint16_t sign = (word >> 16) & 0x8000;
    word &= 0x7fffffff;
    if (word > 0x7f800000) return sign | 0x7e00;
    if (word >= 0x47800000) return sign | 0x7c00;
    if (word >= 0x38800000) return sign | (word - 0x38000000 + 0xfff + ((word >> 13) & 1)) >> 13;
    /* Subnormal: beside 0.5, a float's last bit weighs as much as a half's. */
    memcpy(&value, &word, 4);
    value += 0.5f;
    memcpy(&word, &value, 4);
    return sign | (word - 0x3f000000);
}

#endif
