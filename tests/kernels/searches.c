/* No search does worse than the plain rule, by the search's own measure, which is worked out here
 * afresh from the decoded values. */
#include "kernels/scalar_levels.h"

#include "common/numbers.h"
#include "kernels/block_fit.h"
#include "kernels/codes.h"
#include "lib/model/dtype.h"
#include "tests/kernels/twins.h"

enum { COUNT = 4 * Q_SUPER_BLOCK, KINDS = 14, ROUNDS = 40 };

struct sample {
    float values[COUNT], importances[COUNT];
    const float *importance; /* or NULL */
    size_t kind;
};

/* `spread` is from 1 down to 2^-15. */
static float value_of(size_t kind, size_t i, float spread, struct rng *rng) {
    const float z = rng_bell(rng);
    switch (kind) {
    case 0: return z;
    case 1: return 1 + spread * z;
    case 2: return -1 + spread * z;
    case 3: return z / (fabsf(rng_bell(rng)) + 0.01F);
    case 4: return expf(2 * z);
    case 5: return (float)rng_below(rng, 1000) / 500 - 1;
    case 6: return rng_below(rng, 10) ? 0 : z;
    case 7: return (float)rng_below(rng, 3) - 1;
    case 8: return copysignf(1, rng_bell(rng)) + spread * z;
    case 9: return i % 64 == 5 ? z : spread * z;
    case 10: return ldexpf(z, -(int)(i / 32 % 8));
    case 11: return (float)(i / 32 % 5) - 2 + spread * z;
    case 12: return (float)rng_below(rng, 16) - 8;
    default: return (float)i / COUNT + spread * z;
    }
}

static void draw(struct sample *sample, size_t trial, struct rng *rng) {
    const float spread = exp2f(-(float)rng_below(rng, 150) / 10);
    const float scale = exp2f(3 - (float)rng_below(rng, 250) / 10);
    const enum q_float rounding = rng_below(rng, Q_FLOAT_TYPES);
    sample->kind = trial % KINDS;
    sample->importance = trial / KINDS % 2 ? sample->importances : NULL;
    for (size_t i = 0; i < COUNT; i++) {
        sample->values[i] =
            q_float_rounded(rounding, scale * value_of(sample->kind, i, spread, rng));
        sample->importances[i] = rng_below(rng, 100) ? expf(rng_bell(rng)) : 1000;
    }
}

struct loss {
    double error, signal;
};

/* How much more outliers and zero count, and the least importance that an outlier has. */
struct measure {
    double outliers, zeros, least_importance;
};

/* Of the `length` values from `first` on, which share a scale. */
static void add_loss(struct loss *loss, const struct sample *sample, const float *decoded,
                     size_t first, size_t length, struct measure measure) {
    double mean_square = 1e-300;
    for (size_t i = first; i < first + length; i++)
        mean_square += pow(sample->values[i], 2) / (double)length;
    for (size_t i = first; i < first + length; i++) {
        const double value = sample->values[i], ratio = value * value / mean_square;
        const double extra = measure.outliers * ratio * ratio;
        double weight = 1 + extra + measure.zeros * fmax(0, 1 - ratio / NEAR_ZERO);
        if (sample->importance)
            weight = sample->importance[i] +
                     extra * fmax(sample->importance[i], measure.least_importance);
        loss->error += weight * pow(decoded[i] - value, 2);
        loss->signal += weight * value * value;
    }
}

/* The searches add up in f32, and `slack` is the part of the values that this blurs. */
static void assert_no_worse(struct loss searched, struct loss plain, double slack,
                            const struct sample *sample, unsigned variant) {
    if (searched.error <= 1.001 * plain.error + slack * plain.signal) return;
    fail_msg("variant %u, kind %zu: the search loses %g and the plain rule %g, of %g", variant,
             sample->kind, searched.error, plain.error, plain.signal);
}

static void code_blocks(const struct q_kernels *kernels, enum q_block_type type, bool plain,
                        const struct sample *sample, float *decoded) {
    const struct q_block_source source = {
        .values = sample->values, .count = COUNT, .importance = sample->importance, .plain = plain};
    uint8_t blocks[2 * COUNT];
    kernels->encode_blocks(&source, type, blocks);
    kernels->decode_blocks(type, blocks, COUNT, decoded);
}

static void no_block_is_worse_than_plain(void **state) {
    (void)state;
#define LISTED(name) Q_BLOCK_##name,
    static const enum q_block_type types[] = {Q_EACH_WRITTEN_BLOCK(LISTED)};
    const struct q_kernels kernels = q_kernels_for(q_cpu_features());
    struct rng rng = {.seed = 23};
    struct sample sample;
    for (size_t trial = 0; trial < (size_t)ROUNDS * KINDS * Q_COUNT(types); trial++) {
        const enum q_block_type type = types[trial % Q_COUNT(types)];
        const size_t length = sub_block_length(type);
        float decoded[2][COUNT];
        draw(&sample, trial / Q_COUNT(types), &rng);
        for (int plain = 0; plain < 2; plain++)
            code_blocks(&kernels, type, plain, &sample, decoded[plain]);
        for (size_t first = 0; first < COUNT; first += q_block_length(type)) {
            struct loss losses[2] = {0};
            for (size_t at = first; at < first + q_block_length(type); at += length) {
                const struct measure measure = {
                    .outliers = outlier_weight(type, sample.importance != NULL),
                    .zeros = zero_weight(type),
                    .least_importance = usual_importance(sample.importances + at)};
                for (int plain = 0; plain < 2; plain++)
                    add_loss(&losses[plain], &sample, decoded[plain], at, length, measure);
            }
            const bool compares_gains = !q_block_has_minimum(type) &&
                                        (!has_units(type) || is_iq4(type) || sample.importance);
            assert_no_worse(losses[0], losses[1], compares_gains ? 1e-6 : 1e-10, &sample, type);
        }
    }
}

/* A group's search also counts how far zero is from its grid, if the values span zero. */
static struct loss group_loss(const struct q_kernels *kernels, struct q_grid grid,
                              const struct sample *sample) {
    float scale, bias, decoded[Q_MAX_GROUP], lo = INFINITY, hi = -INFINITY;
    uint8_t codes[Q_MAX_GROUP + Q_KERNEL_SLACK] = {0};
    kernels->fit(&grid, sample->values, sample->importance, 1, &scale, &bias);
    kernels->quantize(&grid, sample->values, 1, &scale, &bias, codes);
    scale = q_float_rounded(grid.storage, scale);
    bias = q_float_rounded(grid.storage, bias);
    const float top = (float)((1U << grid.bits) - 1), zero = grid.symmetric ? (top + 1) / 2 : 0;
    double importance = 0;
    for (size_t i = 0; i < grid.group; i++) {
        decoded[i] = fmaf((float)q_code_at(codes, i, grid.bits) - zero, scale, bias);
        lo = fminf(lo, sample->values[i]);
        hi = fmaxf(hi, sample->values[i]);
        importance += sample->importance ? sample->importance[i] : 1;
    }
    struct loss loss = {0};
    add_loss(&loss, sample, decoded, 0, grid.group, (struct measure){.outliers = OUTLIER_WEIGHT});
    const double near_zero = (double)clamp(rintf(-bias / scale), 0, top) * scale + bias;
    if (lo < 0 && hi > 0) loss.error += ZERO_WEIGHT * importance * near_zero * near_zero;
    return loss;
}

static void no_group_is_worse_than_plain(void **state) {
    (void)state;
    const struct q_kernels kernels = q_kernels_for(q_cpu_features());
    struct rng rng = {.seed = 24};
    struct sample sample;
    for (size_t trial = 0; trial < (size_t)20 * ROUNDS * KINDS; trial++) {
        struct q_grid grid = {.bits = 2 + (unsigned)rng_below(&rng, 7)};
        grid.group = 32U << rng_below(&rng, 3);
        grid.symmetric = grid.bits % 4 == 0 && rng_below(&rng, 2);
        grid.storage = rng_below(&rng, Q_FLOAT_TYPES);
        draw(&sample, trial, &rng);
        const struct loss searched = group_loss(&kernels, grid, &sample);
        grid.plain = true;
        assert_no_worse(searched, group_loss(&kernels, grid, &sample), 1e-10, &sample, grid.bits);
    }
}

static struct loss fp8_loss(const struct q_kernels *kernels, struct q_fp8_grid grid,
                            const struct sample *sample) {
    float scale, decoded[COUNT];
    uint8_t codes[COUNT + Q_KERNEL_SLACK];
    kernels->minifloats.fit_fp8(&grid, sample->values, sample->importance, &scale);
    kernels->minifloats.quantize_e4m3(sample->values, grid.columns, scale, Q_FLOAT_F32, codes);
    for (size_t i = 0; i < grid.columns; i++)
        decoded[i] = q_dtype_table(Q_F8_E4M3)[codes[i]] * scale;
    struct loss loss = {0};
    add_loss(&loss, sample, decoded, 0, grid.columns, (struct measure){0});
    return loss;
}

static void no_fp8_tile_is_worse_than_plain(void **state) {
    (void)state;
    const struct q_kernels kernels = q_kernels_for(q_cpu_features());
    struct rng rng = {.seed = 26};
    struct sample sample;
    for (size_t trial = 0; trial < (size_t)10 * ROUNDS * KINDS; trial++) {
        const size_t columns = (size_t)16 << rng_below(&rng, 7);
        struct q_fp8_grid grid = {
            .rows = 1, .columns = columns, .tile_rows = 1, .tile_columns = columns};
        grid.storage = rng_below(&rng, Q_FLOAT_TYPES);
        draw(&sample, trial, &rng);
        const struct loss searched = fp8_loss(&kernels, grid, &sample);
        grid.plain = true;
        assert_no_worse(searched, fp8_loss(&kernels, grid, &sample), 1e-10, &sample, grid.storage);
    }
}

static void code_nvfp4(const struct q_kernels *kernels, struct q_nvfp4_grid grid,
                       const struct sample *sample, float *decoded) {
    enum { GROUPS = COUNT / Q_NVFP4_GROUP };
    float scales[GROUPS];
    uint8_t codes[COUNT / 2];
    kernels->minifloats.fit_nvfp4(&grid, sample->values, sample->importance, GROUPS, scales);
    kernels->minifloats.quantize_nvfp4(&grid, sample->values, GROUPS, scales, codes);
    for (size_t i = 0; i < COUNT; i++) {
        const float level = q_dtype_table(Q_F4)[codes[i / 2] >> i % 2 * 4 & 15];
        decoded[i] = level * scales[i / Q_NVFP4_GROUP] / grid.global_scale;
    }
}

static void no_nvfp4_group_is_worse_than_plain(void **state) {
    (void)state;
    const struct q_kernels kernels = q_kernels_for(q_cpu_features());
    const struct measure measure = {.outliers = OUTLIER_WEIGHT};
    struct rng rng = {.seed = 27};
    struct sample sample;
    for (size_t trial = 0; trial < (size_t)ROUNDS * KINDS; trial++) {
        float peak = 0x1p-60F, decoded[2][COUNT];
        draw(&sample, trial, &rng);
        for (size_t i = 0; i < COUNT; i++)
            peak = fmaxf(peak, fabsf(sample.values[i]));
        struct q_nvfp4_grid grid = {.global_scale = Q_E2M1_LARGEST * Q_E4M3_LARGEST / 2 / peak,
                                    .storage = Q_FLOAT_F32};
        for (int plain = 0; plain < 2; plain++) {
            grid.plain = plain;
            code_nvfp4(&kernels, grid, &sample, decoded[plain]);
        }
        for (size_t first = 0; first < COUNT; first += Q_NVFP4_GROUP) {
            struct loss losses[2] = {0};
            for (int plain = 0; plain < 2; plain++)
                add_loss(&losses[plain], &sample, decoded[plain], first, Q_NVFP4_GROUP, measure);
            assert_no_worse(losses[0], losses[1], 1e-10, &sample, 0);
        }
    }
}

/* Any bytes decode to values on the grid. Masking the codes gives peaks below the top level. */
static void fp4_values_come_back_exactly(void **state) {
    (void)state;
    const struct levels levels = cpu_levels();
    struct rng rng = {.seed = 25};
    for (size_t trial = 0; trial < 2000; trial++) {
        const struct q_kernels *kernels = &levels.at[trial / 2 % levels.count];
        const enum q_block_type type = trial % 2 ? Q_BLOCK_MXFP4 : Q_BLOCK_NVFP4;
        const size_t size = q_block_size(type), scale_bytes = type == Q_BLOCK_MXFP4 ? 1 : 4;
        const size_t codes = 1 + rng_below(&rng, 8);
        uint8_t blocks[COUNT];
        for (size_t i = 0; i < sizeof blocks; i++) {
            const size_t pair = rng_below(&rng, codes) + 16 * rng_below(&rng, codes);
            const size_t signs = rng_next(&rng) & 0x88;
            blocks[i] = (uint8_t)(i % size < scale_bytes ? rng_below(&rng, 253) : pair | signs);
        }
        float values[COUNT], again[COUNT];
        kernels->decode_blocks(type, blocks, COUNT, values);
        for (size_t i = 0; i < COUNT; i++)
            values[i] += 0;
        const struct q_block_source source = {.values = values, .count = COUNT};
        kernels->encode_blocks(&source, type, blocks);
        kernels->decode_blocks(type, blocks, COUNT, again);
        assert_memory_equal(values, again, sizeof values);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_block_is_worse_than_plain),
                                       cmocka_unit_test(no_group_is_worse_than_plain),
                                       cmocka_unit_test(no_fp8_tile_is_worse_than_plain),
                                       cmocka_unit_test(no_nvfp4_group_is_worse_than_plain),
                                       cmocka_unit_test(fp4_values_come_back_exactly)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
