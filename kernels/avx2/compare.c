/* The product of two f32 values is exact in f64, so fusing it gives the C kernel's bits. The
 * square of their difference is not, and stays unfused. */
#include "kernels/avx2/install.h"
#include "kernels/avx2/vectors.h"
#include "kernels/compare_table.h"
#include "kernels/sums.h"

struct range {
    __m256 least, most;
};

struct lanes {
    __m256d aa, ab, bb, dd, abs_d, max_abs_d;
    struct range a, b;
    __m256i zeros;
};

static inline struct range empty_range(void) {
    return (struct range){_mm256_set1_ps(INFINITY), _mm256_set1_ps(-INFINITY)};
}

/* A NaN lane leaves the range as it is. */
static inline void widen_range(struct range *range, __m256 values) {
    range->least = _mm256_min_ps(values, range->least);
    range->most = _mm256_max_ps(values, range->most);
}

static inline void finish_range(struct range range, double *least, double *most) {
    *least = INFINITY;
    *most = -INFINITY;
    for (int i = 0; i < 8; i++) {
        *least = q_lesser(*least, range.least[i]);
        *most = q_greater(*most, range.most[i]);
    }
}

static inline __m256i count_zeros(__m256i zeros, __m256 values) {
    const __m256 is_zero = _mm256_cmp_ps(values, _mm256_setzero_ps(), _CMP_EQ_OQ);
    return _mm256_sub_epi32(zeros, _mm256_castps_si256(is_zero));
}

static inline uint64_t total_count(__m256i counts) {
    uint32_t lanes[8];
    uint64_t sum = 0;
    store_bytes(lanes, counts);
    for (int i = 0; i < 8; i++)
        sum += lanes[i];
    return sum;
}

static inline double total(__m256d lanes) {
    const __m128d pairs =
        _mm_add_pd(_mm256_castpd256_pd128(lanes), _mm256_extractf128_pd(lanes, 1));
    return pairs[0] + pairs[1];
}

static inline __m256d low_half(__m256 values) {
    return _mm256_cvtps_pd(_mm256_castps256_ps128(values));
}

static inline __m256d high_half(__m256 values) {
    return _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1));
}

/* All ones in the lanes from `count` on. Clearing those lanes hides them from the sums; setting
 * them makes NaNs, which hides them from the ranges and counts. */
static inline __m256 lanes_past(size_t count) {
    const __m256i index = _mm256_setr_epi32(1, 2, 3, 4, 5, 6, 7, 8);
    return _mm256_castsi256_ps(_mm256_cmpgt_epi32(index, _mm256_set1_epi32((int)count)));
}

static inline void add_four(struct lanes *lanes, __m256d a, __m256d b) {
    const __m256d d = _mm256_andnot_pd(_mm256_set1_pd(-0.0), _mm256_sub_pd(a, b));
    lanes->aa = _mm256_fmadd_pd(a, a, lanes->aa);
    lanes->ab = _mm256_fmadd_pd(a, b, lanes->ab);
    lanes->bb = _mm256_fmadd_pd(b, b, lanes->bb);
    lanes->dd = _mm256_add_pd(lanes->dd, _mm256_mul_pd(d, d));
    lanes->abs_d = _mm256_add_pd(lanes->abs_d, d);
    lanes->max_abs_d = _mm256_max_pd(d, lanes->max_abs_d);
}

static inline void add_eight(struct lanes *lanes, __m256 a, __m256 b) {
    add_four(lanes, low_half(a), low_half(b));
    add_four(lanes, high_half(a), high_half(b));
}

static inline void note_eight(struct lanes *lanes, __m256 a, __m256 b) {
    widen_range(&lanes->a, a);
    widen_range(&lanes->b, b);
    lanes->zeros = count_zeros(lanes->zeros, b);
}

Q_SPECIALISED void compare(enum q_float a_type, enum q_float b_type, const void *a_values,
                           const void *b_values, size_t rows, size_t columns, struct q_sums *out,
                           struct q_row_sums *row_sums) {
    struct lanes lanes = {.a = empty_range(), .b = empty_range()};
    const __m256 past = lanes_past(columns % 8);
    for (size_t row = 0; row < rows; row++) {
        const size_t end = (row + 1) * columns;
        size_t i = row * columns;
        lanes.aa = lanes.dd = _mm256_setzero_pd();
        for (; i + 8 <= end; i += 8) {
            const __m256 a = load_floats(a_type, a_values, i), b = load_floats(b_type, b_values, i);
            note_eight(&lanes, a, b);
            add_eight(&lanes, a, b);
        }
        if (i < end) {
            const __m256 a = load_floats(a_type, a_values, i), b = load_floats(b_type, b_values, i);
            note_eight(&lanes, _mm256_or_ps(past, a), _mm256_or_ps(past, b));
            add_eight(&lanes, _mm256_andnot_ps(past, a), _mm256_andnot_ps(past, b));
        }
        row_sums[row] = (struct q_row_sums){total(lanes.aa), total(lanes.dd)};
    }
    struct q_sums sums = {.ab = total(lanes.ab),
                          .bb = total(lanes.bb),
                          .abs_d = total(lanes.abs_d),
                          .b_zeros = total_count(lanes.zeros)};
    for (size_t row = 0; row < rows; row++) {
        sums.aa += row_sums[row].aa;
        sums.dd += row_sums[row].dd;
    }
    for (int i = 0; i < 4; i++)
        sums.max_abs_d = q_greater(sums.max_abs_d, lanes.max_abs_d[i]);
    finish_range(lanes.a, &sums.a_min, &sums.a_max);
    finish_range(lanes.b, &sums.b_min, &sums.b_max);
    *out = sums;
}

struct survey_lanes {
    __m256d low, high;
    struct range range;
    __m256i zeros;
};

static inline void survey_eight(struct survey_lanes *lanes, __m256 summed, __m256 noted) {
    const __m256d low = low_half(summed), high = high_half(summed);
    lanes->low = _mm256_fmadd_pd(low, low, lanes->low);
    lanes->high = _mm256_fmadd_pd(high, high, lanes->high);
    widen_range(&lanes->range, noted);
    lanes->zeros = count_zeros(lanes->zeros, noted);
}

Q_SPECIALISED void survey_rest(enum q_float type, struct survey_lanes *lanes, const void *values,
                               size_t at, size_t count) {
    if (at >= count) return;
    const __m256 eight = load_floats(type, values, at), past = lanes_past(count - at);
    survey_eight(lanes, _mm256_andnot_ps(past, eight), _mm256_or_ps(past, eight));
}

Q_SPECIALISED void survey(enum q_float type, const void *values, size_t count, struct q_sums *out) {
    struct survey_lanes even = {.range = empty_range()}, odd = even;
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        const __m256 first = load_floats(type, values, i),
                     second = load_floats(type, values, i + 8);
        survey_eight(&even, first, first);
        survey_eight(&odd, second, second);
    }
    survey_rest(type, &even, values, i, count);
    survey_rest(type, &odd, values, i + 8, count);
    const struct range range = {_mm256_min_ps(even.range.least, odd.range.least),
                                _mm256_max_ps(even.range.most, odd.range.most)};
    const __m256d squares =
        _mm256_add_pd(_mm256_add_pd(even.low, even.high), _mm256_add_pd(odd.low, odd.high));
    double least, most;
    finish_range(range, &least, &most);
    *out = q_sums_of_equals(total(squares), least, most,
                            total_count(_mm256_add_epi32(even.zeros, odd.zeros)));
}

Q_DEFINE_COMPARE_TABLE(q_install_compare_avx2)
