/* Gram-Schmidt magnifies rounding, so every step here is in the format's order and precision. */
#include <pthread.h>

#include "kernels/floats.h"

enum { N = Q_TQ_VECTOR, SEED = 42 };

static struct q_tq_tables tables;

static uint64_t rotate_left(uint64_t word, int bits) {
    return word << bits | word >> (64 - bits);
}

/* xoshiro256** */
static double next_uniform(uint64_t s[4]) {
    const uint64_t a = s[0], b = s[1], c = s[2], d = s[3];
    s[0] = a ^ b ^ d;
    s[1] = a ^ b ^ c;
    s[2] = a ^ c ^ b << 17;
    s[3] = rotate_left(b ^ d, 45);
    return (double)(rotate_left(5 * b, 7) * 9 >> 11) * 0x1p-53;
}

static float dot(const float *u, const float *v) {
    float sum = 0;
    for (size_t i = 0; i < N; i++)
        sum += u[i] * v[i];
    return sum;
}

static void make_rotation(void) {
    uint64_t state[4];
    for (uint64_t i = 0; i < 4; i++)
        state[i] = q_split_mix(SEED, i);
    for (size_t i = 0; i < (size_t)N * N; i++) {
        const double p = next_uniform(state), q = next_uniform(state);
        tables.transposed[i % N][i / N] =
            (float)(sqrt(-2 * log(fmax(p, 1e-15))) * cos(2 * M_PI * q));
    }
    for (size_t column = 0; column < N; column++) {
        float *v = tables.transposed[column];
        for (size_t earlier = 0; earlier < column; earlier++) {
            const float *u = tables.transposed[earlier], share = dot(v, u) / dot(u, u);
            for (size_t i = 0; i < N; i++)
                v[i] -= share * u[i];
        }
        const float shrink = 1 / sqrtf(dot(v, v));
        for (size_t i = 0; i < N; i++)
            tables.rotation[i][column] = v[i] *= shrink;
    }
}

static void make_levels(unsigned bits, const uint32_t *upper_half) {
    const unsigned half = 1U << (bits - 1);
    float *levels = tables.levels[bits];
    for (unsigned k = 0; k < half; k++) {
        levels[half + k] = q_float_from_bits(upper_half[k]);
        levels[half - 1 - k] = -levels[half + k];
    }
    for (unsigned k = 0; k + 1 < 2 * half; k++)
        tables.borders[bits][k] = (levels[k] + levels[k + 1]) / 2;
}

static void make_tables(void) {
    make_rotation();
    make_levels(3, (const uint32_t[]){0x3cb22c74, 0x3d89469e, 0x3df34acd, 0x3e4193cd});
    make_levels(4, (const uint32_t[]){0x3c403b24, 0x3d10f54a, 0x3d743579, 0x3dae3bb4, 0x3de6f1ca,
                                      0x3e13c5ec, 0x3e3b9133, 0x3e755cfd});
}

const struct q_tq_tables *q_tq_tables(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_tables);
    return &tables;
}
