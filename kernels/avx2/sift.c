#include <immintrin.h>

#include "kernels/avx2/install.h"
#include "kernels/c/reference.h"

/* By four bits of a mask: the lanes that are set, and how many they are. */
static const int32_t lanes_set[16][4] = {
    {0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
    {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
static const uint8_t count_set[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};

static inline float *keep(__m128 values, unsigned mask, float *kept) {
    _mm_storeu_ps(kept,
                  _mm_permutevar_ps(values, _mm_loadu_si128((const __m128i *)lanes_set[mask])));
    return kept + count_set[mask];
}

static struct q_sifted sift(const float *values, size_t count, uint32_t least, uint32_t most,
                            float *kept, uint8_t *bitmap) {
    const __m256i under = _mm256_set1_epi32((int32_t)(least - 1)),
                  top = _mm256_set1_epi32((int32_t)most);
    __m256i above = _mm256_setzero_si256();
    float *next = kept;
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        const __m256 eight = _mm256_loadu_ps(values + i);
        const __m256i magnitudes =
            _mm256_and_si256(_mm256_castps_si256(eight), _mm256_set1_epi32(INT32_MAX));
        const __m256i over = _mm256_cmpgt_epi32(magnitudes, top);
        const unsigned mask = (unsigned)_mm256_movemask_ps(
            _mm256_castsi256_ps(_mm256_andnot_si256(over, _mm256_cmpgt_epi32(magnitudes, under))));
        above = _mm256_sub_epi32(above, over);
        bitmap[i / 8] = (uint8_t)mask;
        next = keep(_mm256_extractf128_ps(eight, 1), mask >> 4,
                    keep(_mm256_castps256_ps128(eight), mask & 15, next));
    }
    struct q_sifted sifted = q_sift_c(values + i, count - i, least, most, next, bitmap + i / 8);
    uint32_t lanes[8];
    _mm256_storeu_si256((__m256i *)lanes, above);
    for (size_t lane = 0; lane < 8; lane++)
        sifted.above += lanes[lane];
    sifted.kept += (size_t)(next - kept);
    return sifted;
}

/* By four bits of a mask: which of the kept values each lane takes, if any. */
static const int32_t taken_by[16][4] = {
    {-1, -1, -1, -1}, {0, -1, -1, -1}, {-1, 0, -1, -1}, {0, 1, -1, -1},
    {-1, -1, 0, -1},  {0, -1, 1, -1},  {-1, 0, 1, -1},  {0, 1, 2, -1},
    {-1, -1, -1, 0},  {0, -1, -1, 1},  {-1, 0, -1, 1},  {0, 1, -1, 2},
    {-1, -1, 0, 1},   {0, -1, 1, 2},   {-1, 0, 1, 2},   {0, 1, 2, 3}};

static inline const float *place(const float *kept, unsigned mask, float *values) {
    const __m128i which = _mm_loadu_si128((const __m128i *)taken_by[mask]);
    _mm_storeu_ps(values, _mm_blendv_ps(_mm_permutevar_ps(_mm_loadu_ps(kept), which),
                                        _mm_setzero_ps(), _mm_castsi128_ps(which)));
    return kept + count_set[mask];
}

static size_t spread(const float *kept, const uint8_t *bitmap, size_t count, float *values) {
    const float *next = kept;
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        next =
            place(place(next, bitmap[i / 8] & 15, values + i), bitmap[i / 8] >> 4, values + i + 4);
    return (size_t)(next - kept) + q_spread_c(next, bitmap + i / 8, count - i, values + i);
}

void q_install_sift_avx2(struct q_kernels *kernels) {
    kernels->sift = sift;
    kernels->spread = spread;
}
