/* Choosing the scales of FP8 and NVFP4. As in fit.h, lanes never mix, so this one text is the
 * plain kernel and each vector one. The file that includes it defines `lane` and its operations,
 * and also LANES, `binade`, `four_bits` and `largest_magnitude`. */
#pragma once

/* Adding a large power of two makes the processor round off the bits that do not fit. */
Q_SPECIALISED lane nearest_minifloat(lane magnitude, float smallest_normal, float largest,
                                     float to_last_place) {
    const lane clipped = smaller(magnitude, splat(largest));
    const lane large = larger(binade(clipped), splat(smallest_normal)) * splat(to_last_place);
    return (clipped + large) - large;
}

Q_INLINE lane nearest_e4m3(lane magnitude) {
    return nearest_minifloat(magnitude, 0x1p-6F, Q_E4M3_LARGEST, 0x1p20F);
}

Q_INLINE lane nearest_e2m1(lane magnitude) {
    return nearest_minifloat(magnitude, 1, Q_E2M1_LARGEST, 0x1p22F);
}

/* NVFP4, where each lane holds one group. */

static inline lane nvfp4_group_error(const lane *magnitudes, const lane *weights, lane scale) {
    const lane inverse = splat(1) / scale;
    lane sum = splat(0);
    for (unsigned i = 0; i < Q_NVFP4_GROUP; i++) {
        const lane exact = magnitudes[i] * inverse, residual = exact - nearest_e2m1(exact);
        sum = fused(weights[i] * residual, residual, sum);
    }
    return sum * scale * scale;
}

/* Outliers count for more, for the reason that fit.h gives. */
static inline void weigh_nvfp4_group(const lane *magnitudes, const lane *importance,
                                     lane *weights) {
    lane squares = splat(0);
    for (unsigned i = 0; i < Q_NVFP4_GROUP; i++)
        squares = fused(magnitudes[i], magnitudes[i], squares);
    const lane per_mean = splat(Q_NVFP4_GROUP) / larger(squares, splat(0x1p-60F));
    for (unsigned i = 0; i < Q_NVFP4_GROUP; i++) {
        const lane ratio = magnitudes[i] * magnitudes[i] * per_mean;
        weights[i] = fused(ratio * ratio, splat(OUTLIER_WEIGHT), splat(1));
        if (importance) weights[i] *= importance[i];
    }
}

/* Tries an octave of scales and one more, which put the peak between about 7 and 3.5. E2M1 has no
 * level between 4 and 6, so a group often does better with its peak near 4. */
static inline lane search_nvfp4_scale(const lane *magnitudes, const lane *weights, lane peak) {
    enum { TRIALS = 9 };
    const lane least = splat(0x1p-9F);
    lane scale = larger(nearest_e4m3(peak * splat(1 / 7.0F)), least);
    struct fit best = {.scale = scale, .error = splat(INFINITY)};
    for (unsigned trial = 0; trial < TRIALS; trial++) {
        const struct fit fit = {.scale = scale,
                                .error = nvfp4_group_error(magnitudes, weights, scale)};
        keep_better(&best, fit);
        scale =
            smaller(scale + larger(binade(scale) * splat(0.125F), least), splat(Q_E4M3_LARGEST));
    }
    return best.scale;
}

static inline lane fit_nvfp4_group(const struct q_nvfp4_grid *grid, const lane *values,
                                   const lane *importance) {
    const lane global = splat(grid->global_scale);
    lane magnitudes[Q_NVFP4_GROUP], weights[Q_NVFP4_GROUP], peak = splat(0);
    for (unsigned i = 0; i < Q_NVFP4_GROUP; i++) {
        peak = larger(absolute(values[i]), peak);
        magnitudes[i] = absolute(values[i]) * global;
    }
    if (grid->plain) {
        const lane scale =
            nearest_e4m3(stored(grid->storage, peak / splat(Q_E2M1_LARGEST)) * global);
        return if_less(splat(0), scale, scale, splat(0.125F));
    }
    weigh_nvfp4_group(magnitudes, importance, weights);
    return search_nvfp4_scale(magnitudes, weights, peak * global);
}

/* FP8, where each lane holds one of the scales that are tried for a tile. */

/* Wider lanes take more tiles at once, so that four sums are under way and none waits. */
enum { FP8_TRIALS = 16, FP8_VECTORS = FP8_TRIALS / LANES, FP8_BATCH = (LANES + 3) / 4 };

struct fp8_tile {
    const float *values, *importance;
    size_t rows, columns, stride;
};

struct fp8_trials {
    float scales[FP8_TRIALS], inverses[FP8_TRIALS], errors[FP8_TRIALS];
};

/* For `count` tiles of one shape, in units of each scale. No trial clips, and subnormal codes lose
 * too little to matter. */
Q_SPECIALISED void measure_fp8_trials(bool weighted, unsigned count, const struct fp8_tile *tiles,
                                      struct fp8_trials *trials) {
    lane inverses[FP8_BATCH][FP8_VECTORS], sums[FP8_BATCH][FP8_VECTORS];
    memset(sums, 0, sizeof sums);
    for (unsigned t = 0; t < count; t++)
        memcpy(inverses[t], trials[t].inverses, sizeof inverses[t]);
    for (size_t row = 0; row < tiles->rows; row++)
        for (size_t i = row * tiles->stride, end = i + tiles->columns; i < end; i++) {
            Q_UNROLLED
            for (unsigned j = 0; j < count * FP8_VECTORS; j++) {
                const unsigned t = j / FP8_VECTORS, k = j % FP8_VECTORS;
                const lane exact = splat(tiles[t].values[i]) * inverses[t][k];
                const lane residual = exact - four_bits(exact);
                const lane weight = splat(weighted ? tiles[t].importance[i] : 1);
                sums[t][k] = fused(weight * residual, residual, sums[t][k]);
            }
        }
    for (unsigned t = 0; t < count; t++)
        memcpy(trials[t].errors, sums[t], sizeof sums[t]);
}

/* The peak's, but doubled until it can be stored in full precision, and divided by. */
static inline float least_fp8_scale(enum q_float storage, float peak) {
    const float smallest = storage == Q_FLOAT_F16 ? 0x1p-14F : 0x1p-120F;
    float scale = peak / Q_E4M3_LARGEST;
    if (scale == 0) return smallest;
    while (scale < smallest)
        scale *= 2;
    return scale;
}

/* Doubling a scale changes no rounding, so the trials span one octave. Each puts the peak on one of
 * that octave's eight codes, or a step of bf16 below it. Scales in between lose less by least
 * squares, but they round the peak, and that raised the KL divergence of a real model. */
static inline void choose_fp8_trials(enum q_float storage, float peak, struct fp8_trials *trials) {
    static const float codes[8] = {448, 416, 384, 352, 320, 288, 256, 240};
    const float least = least_fp8_scale(storage, peak);
    for (unsigned k = 0; k < FP8_TRIALS; k++) {
        const float nudge = k < 8 ? 1 : 1 + 0x1p-8F;
        trials->scales[k] =
            q_float_rounded(storage, least * (Q_E4M3_LARGEST / codes[k % 8]) * nudge);
        trials->inverses[k] = 1 / trials->scales[k];
    }
}

static inline float best_fp8_scale(struct fp8_trials *trials) {
    unsigned best = 0;
    for (unsigned k = 1; k < FP8_TRIALS; k++) {
        const float growth = trials->scales[k] * trials->inverses[0];
        trials->errors[k] *= growth * growth;
        if (trials->errors[k] < trials->errors[best]) best = k;
    }
    return trials->scales[best];
}

static inline float fp8_peak(const struct fp8_tile *tile) {
    float peak = 0;
    for (size_t row = 0; row < tile->rows; row++)
        peak = fmaxf(peak, largest_magnitude(tile->values + row * tile->stride, tile->columns));
    return peak;
}

static inline float plain_fp8_scale(enum q_float storage, float peak) {
    const float scale = q_float_rounded(storage, peak / Q_E4M3_LARGEST);
    return scale > 0 ? scale : q_float_neighbour(storage, 1, 1) - 1;
}

/* The plain rule may take a subnormal f16, which is none of the trials, and which keeps more codes
 * normal. So the two are measured here, with codes that clip and may be subnormal. */
static inline float better_fp8_scale(const struct fp8_tile *tile, float searched, float plain) {
    float scales[FP8_TRIALS], errors[FP8_TRIALS];
    for (unsigned k = 0; k < FP8_TRIALS; k++)
        scales[k] = k ? plain : searched;
    for (unsigned k = 0; k < 2; k += LANES) {
        lane scale, sum = splat(0);
        memcpy(&scale, scales + k, sizeof scale);
        const lane inverse = splat(1) / scale;
        for (size_t row = 0; row < tile->rows; row++)
            for (size_t i = row * tile->stride, end = i + tile->columns; i < end; i++) {
                const lane exact = splat(fabsf(tile->values[i])) * inverse;
                const lane residual = exact - nearest_e4m3(exact);
                const lane weight = splat(tile->importance ? tile->importance[i] : 1);
                sum = fused(weight * residual, residual, sum);
            }
        sum = sum * scale * scale;
        memcpy(errors + k, &sum, sizeof sum);
    }
    return errors[1] < errors[0] ? plain : searched;
}

Q_SPECIALISED void search_fp8_scales(enum q_float storage, unsigned count,
                                     const struct fp8_tile *tiles, float *scales) {
    struct fp8_trials trials[FP8_BATCH];
    float peaks[FP8_BATCH];
    for (unsigned t = 0; t < count; t++) {
        peaks[t] = fp8_peak(&tiles[t]);
        choose_fp8_trials(storage, peaks[t], &trials[t]);
    }
    if (tiles->importance)
        measure_fp8_trials(true, count, tiles, trials);
    else
        measure_fp8_trials(false, count, tiles, trials);
    for (unsigned t = 0; t < count; t++) {
        scales[t] = best_fp8_scale(&trials[t]);
        if (storage != Q_FLOAT_F16 || peaks[t] >= Q_E4M3_LARGEST * 0x1p-14F) continue;
        scales[t] = better_fp8_scale(&tiles[t], scales[t], plain_fp8_scale(storage, peaks[t]));
    }
}

static inline size_t at_most(size_t count, size_t limit) {
    return count < limit ? count : limit;
}

static inline struct fp8_tile fp8_tile_at(const struct q_fp8_grid *grid, const float *values,
                                          const float *importance, size_t index) {
    const size_t top = index / q_fp8_tiles_across(grid) * grid->tile_rows,
                 left = index % q_fp8_tiles_across(grid) * grid->tile_columns,
                 first = top * grid->columns + left;
    return (struct fp8_tile){.values = values + first,
                             .importance = importance ? importance + first : NULL,
                             .rows = at_most(grid->rows - top, grid->tile_rows),
                             .columns = at_most(grid->columns - left, grid->tile_columns),
                             .stride = grid->columns};
}

static inline void fit_fp8(const struct q_fp8_grid *grid, const float *values,
                           const float *importance, float *scales) {
    for (size_t first = 0, total = q_fp8_tiles(grid); first < total;) {
        struct fp8_tile tiles[FP8_BATCH];
        size_t alike = 0;
        for (; alike < FP8_BATCH && first + alike < total; alike++) {
            tiles[alike] = fp8_tile_at(grid, values, importance, first + alike);
            if (tiles[alike].rows != tiles->rows || tiles[alike].columns != tiles->columns) break;
        }
        if (grid->plain) {
            scales[first++] = plain_fp8_scale(grid->storage, fp8_peak(tiles));
        } else if (alike < FP8_BATCH) {
            search_fp8_scales(grid->storage, 1, tiles, scales + first);
            first++;
        } else {
            search_fp8_scales(grid->storage, FP8_BATCH, tiles, scales + first);
            first += FP8_BATCH;
        }
    }
}
