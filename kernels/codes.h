/* One code at a time, in a bit stream that starts at its low bit. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/inline.h"

Q_INLINE unsigned q_code_at(const uint8_t *codes, size_t index, unsigned bits) {
    const size_t bit = index * bits;
    const unsigned next = bit % 8 + bits > 8 ? codes[bit / 8 + 1] : 0;
    return (codes[bit / 8] | next << 8) >> bit % 8 & ((1U << bits) - 1);
}

/* Codes must be put in order. */
Q_INLINE void q_code_put(uint8_t *codes, size_t index, unsigned bits, unsigned code) {
    const size_t bit = index * bits;
    codes[bit / 8] = (uint8_t)((bit % 8 ? codes[bit / 8] : 0) | code << bit % 8);
    if (bit % 8 + bits > 8) codes[bit / 8 + 1] = (uint8_t)(code >> (8 - bit % 8));
}
