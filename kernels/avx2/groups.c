#include "kernels/avx2/codes.h"
#include "kernels/avx2/install.h"

typedef __m256 lane;

static inline lane if_less(lane a, lane b, lane then, lane otherwise) {
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

static inline lane nearest(lane values) {
    return _mm256_round_ps(values, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

static inline lane stored(enum q_float storage, lane values) {
    if (storage == Q_FLOAT_F32) return values;
    const __m128i halves = narrow_floats(storage, values);
    return storage == Q_FLOAT_F16 ? load_floats(Q_FLOAT_F16, &halves, 0)
                                  : load_floats(Q_FLOAT_BF16, &halves, 0);
}

#define splat _mm256_set1_ps
#define smaller _mm256_min_ps
#define larger _mm256_max_ps
#define fused _mm256_fmadd_ps
#include "kernels/fit.h"

/* Four values from each of eight groups become four lanes of eight. */
static inline void transpose_four(const float *const groups[8], size_t at, lane out[4]) {
    lane rows[4];
    for (int i = 0; i < 4; i++)
        rows[i] = _mm256_loadu2_m128(groups[i + 4] + at, groups[i] + at);
    const lane low01 = _mm256_unpacklo_ps(rows[0], rows[1]),
               high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    const lane low23 = _mm256_unpacklo_ps(rows[2], rows[3]),
               high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    out[0] = _mm256_shuffle_ps(low01, low23, 0x44);
    out[1] = _mm256_shuffle_ps(low01, low23, 0xee);
    out[2] = _mm256_shuffle_ps(high01, high23, 0x44);
    out[3] = _mm256_shuffle_ps(high01, high23, 0xee);
}

static void fit(const struct q_grid *grid, const float *values, size_t groups, float *scales,
                float *biases) {
    for (size_t first = 0; first < groups; first += 8) {
        const size_t count = groups - first < 8 ? groups - first : 8;
        const float *starts[8];
        for (size_t i = 0; i < 8; i++)
            starts[i] = values + (first + (i < count ? i : 0)) * grid->group;
        lane side_by_side[Q_MAX_GROUP], weights[Q_MAX_GROUP];
        size_t at = 0;
        do
            transpose_four(starts, at, side_by_side + at);
        while ((at += 4) < grid->group);
        const struct fit found = fit_group(grid, side_by_side, weights);
        for (size_t i = 0; i < count; i++) {
            scales[first + i] = found.scale[i];
            biases[first + i] = found.bias[i];
        }
    }
}

static void quantize(const struct q_grid *grid, const float *values, size_t groups,
                     const float *scales, const float *biases, uint8_t *codes) {
    const struct code_layout layout = code_layout_for(grid->bits);
    const float top = (float)((1U << grid->bits) - 1), zero = grid->symmetric ? (top + 1) / 2 : 0;
    const enum q_float quotient = grid->plain && grid->symmetric ? grid->storage : Q_FLOAT_F32;
    for (size_t g = 0; g < groups; g++) {
        const lane scale = splat(scales[g]), bias = splat(biases[g]);
        for (const float *end = values + grid->group; values < end;
             values += 8, codes += layout.bits) {
            const lane exact = stored(quotient, (_mm256_loadu_ps(values) - bias) / scale);
            pack_eight(
                &layout,
                _mm256_cvttps_epi32(clamp(nearest(exact) + splat(zero), splat(0), splat(top))),
                codes);
        }
    }
}

static void dequantize(const struct q_packed *weights, float *out) {
    const struct code_layout layout = code_layout_for(weights->bits);
    const uint8_t *codes = weights->codes;
    const bool zero_points = weights->zero_points;
    for (size_t g = 0, groups = weights->rows * weights->columns / weights->group; g < groups;
         g++) {
        const lane scale = splat(weights->scales[g]), offset = splat(weights->offsets[g]);
        for (const float *end = out + weights->group; out < end; out += 8, codes += layout.bits) {
            const lane q = _mm256_cvtepi32_ps(unpack_eight(&layout, codes));
            _mm256_storeu_ps(out, zero_points ? (q - offset) * scale : q * scale + offset);
        }
    }
}

void q_install_groups_avx2(struct q_kernels *kernels) {
    kernels->fit = fit;
    kernels->quantize = quantize;
    kernels->dequantize = dequantize;
}
