/* Unaligned loads and stores that the AVX2 kernels share. */
#pragma once

#include <immintrin.h>

#include "kernels/floats.h"

static inline __m256i load_bytes(const void *at) {
    return _mm256_loadu_si256(at);
}

static inline void store_bytes(void *at, __m256i bytes) {
    _mm256_storeu_si256(at, bytes);
}

/* Packing two vectors leaves their 64-bit quarters interleaved; this undoes it, or prepares for
 * unpacking. */
static inline __m256i swap_middle_quarters(__m256i bytes) {
    return _mm256_permute4x64_epi64(bytes, 0xd8);
}

Q_SPECIALISED __m256 load_floats(enum q_float type, const void *values, size_t index) {
    const void *at = (const char *)values + index * q_float_width(type);
    if (type == Q_FLOAT_F32) return _mm256_castsi256_ps(load_bytes(at));
    if (type == Q_FLOAT_F16) return _mm256_cvtph_ps(_mm_loadu_si128(at));
    /* Broadcasting is free in the load unit, which leaves one shuffle. */
    const __m256i spread =
        _mm256_setr_epi8(-1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7, -1, -1, 8, 9, -1,
                         -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15);
    const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(at));
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, spread));
}
