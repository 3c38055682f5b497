/* Quantizing groups of weights, and back. */
#include "kernels/c/reference.h"
#include "kernels/codes.h"
#include "kernels/floats.h"

typedef float lane;

static inline lane all(float value) {
    return value;
}

static inline lane smaller(lane a, lane b) {
    return a < b ? a : b;
}

static inline lane larger(lane a, lane b) {
    return a > b ? a : b;
}

static inline lane if_less(lane a, lane b, lane then, lane otherwise) {
    return a < b ? then : otherwise;
}

#define fused fmaf
#define nearest rintf
#define stored q_float_rounded
#include "kernels/fit.h"

static void fit(const struct q_grid *grid, const float *values, size_t groups, float *scales,
                float *biases) {
    for (size_t g = 0; g < groups; g++) {
        const struct fit found = fit_group(grid, values + g * grid->group);
        scales[g] = found.scale;
        biases[g] = found.bias;
    }
}

static void quantize(const struct q_grid *grid, const float *values, size_t groups,
                     const float *scales, const float *biases, uint8_t *codes) {
    const float top = (float)((1U << grid->bits) - 1), zero = grid->symmetric ? (top + 1) / 2 : 0;
    for (size_t i = 0; i < groups * grid->group; i++) {
        float exact = (values[i] - biases[i / grid->group]) / scales[i / grid->group];
        /* compressed-tensors divides in the model's dtype. */
        if (grid->plain && grid->symmetric) exact = stored(grid->storage, exact);
        q_code_put(codes, i, grid->bits, (unsigned)clamp(nearest(exact) + zero, 0, top));
    }
}

static float weight_at(const struct q_packed *weights, size_t index) {
    const float code = (float)q_code_at(weights->codes, index, weights->bits);
    const float scale = weights->scales[index / weights->group],
                offset = weights->offsets[index / weights->group];
    return weights->zero_points ? (code - offset) * scale : code * scale + offset;
}

static void dequantize(const struct q_packed *weights, float *out) {
    for (size_t i = 0; i < weights->rows * weights->columns; i++)
        out[i] = weight_at(weights, i);
}

void q_install_groups_c(struct q_kernels *kernels) {
    kernels->fit = fit;
    kernels->quantize = quantize;
    kernels->dequantize = dequantize;
}
