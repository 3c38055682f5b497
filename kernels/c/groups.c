/* Quantizing groups of weights, and back. */
#include "kernels/c/reference.h"
#include "kernels/codes.h"
#include "kernels/scalar_lane.h"

static void fit(const struct q_grid *grid, const float *values, const float *importance,
                size_t groups, float *scales, float *biases) {
    for (size_t g = 0; g < groups; g++) {
        float weights[Q_MAX_GROUP];
        const struct fit found =
            fit_group(grid, values + g * grid->group,
                      importance ? importance + g * grid->group : NULL, weights);
        scales[g] = found.scale;
        biases[g] = found.bias;
    }
}

static void quantize(const struct q_grid *grid, const float *values, size_t groups,
                     const float *scales, const float *biases, uint8_t *codes) {
    for (size_t i = 0; i < groups * grid->group; i++)
        q_code_put(codes, i, grid->bits,
                   code_of(grid, values[i], scales[i / grid->group], biases[i / grid->group]));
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
