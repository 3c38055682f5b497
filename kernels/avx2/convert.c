#include "kernels/avx2/install.h"
#include "kernels/avx2/vectors.h"

Q_SPECIALISED void widen(enum q_float type, const void *values, size_t count, float *out) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, load_floats(type, values, i));
    for (; i < count; i++)
        out[i] = q_float_at(type, values, i);
}

Q_SPECIALISED void narrow(enum q_float type, const float *values, size_t count, void *out) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        const __m256 wide = _mm256_loadu_ps(values + i);
        void *at = (char *)out + 2 * i;
        _mm_storeu_si128(at, narrow_floats(type, wide));
    }
    for (; i < count; i++)
        q_float_put(type, out, i, values[i]);
}

static void widen_bf16(const void *values, size_t count, float *out) {
    widen(Q_FLOAT_BF16, values, count, out);
}

static void widen_f16(const void *values, size_t count, float *out) {
    widen(Q_FLOAT_F16, values, count, out);
}

static void narrow_bf16(const float *values, size_t count, void *out) {
    narrow(Q_FLOAT_BF16, values, count, out);
}

static void narrow_f16(const float *values, size_t count, void *out) {
    narrow(Q_FLOAT_F16, values, count, out);
}

void q_install_convert_avx2(struct q_kernels *kernels) {
    kernels->widen[Q_FLOAT_BF16] = widen_bf16;
    kernels->widen[Q_FLOAT_F16] = widen_f16;
    kernels->narrow[Q_FLOAT_BF16] = narrow_bf16;
    kernels->narrow[Q_FLOAT_F16] = narrow_f16;
}
