/* Which values get finer steps. docs/performance.md has the trials behind these rules. */
#include <stdlib.h>

#include "common/numbers.h"
#include "kernels/floats.h"
#include "lib/codecs/octaves.h"
#include "lib/codecs/trellis/encode.h"

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* The median of a sample, if the values lie well to one side of zero. */
static float offset_of(const float *values, size_t count) {
    enum { SAMPLES = 63 };
    float sample[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++)
        sample[i] = values[q_split_mix(0, i) % count];
    qsort(sample, SAMPLES, sizeof *sample, ascending);
    const float median = sample[SAMPLES / 2];
    return fabsf(median) > sample[3 * SAMPLES / 4] - sample[SAMPLES / 4] ? median : 0;
}

/* The mean magnitude, leaving out zeros, and outliers that would coarsen all the rest. */
static float typical_size(const struct q_kernels *kernels, const float *values, size_t count) {
    enum { OUTLIER = 16, ROUNDS = 24 };
    float cap = INFINITY, mean = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const struct q_magnitudes found = kernels->trellis.magnitudes(values, count, cap);
        if (!(found.non_zero > 0)) return 0;
        mean = fmaxf(found.sum / found.non_zero, 1e-33F);
        if (found.peak <= 2 * OUTLIER * mean) break;
        cap = OUTLIER * mean;
    }
    return mean;
}

static size_t length_of_line(const struct q_trellis_draft *draft, size_t line) {
    return q_min(draft->scales.line, draft->source->count - line * draft->scales.line);
}

static int8_t exponent_near(double quarters, int least, int most) {
    return (int8_t)fmin(fmax(rint(quarters), least), most);
}

/* A row that moved far more than its neighbours, as a new token's has, gets their step and so more
 * bits. Gives the new mean. */
static double cap_lines(float *octaves, size_t lines, double middle) {
    double sum = 0, used = 0;
    for (size_t line = 0; line < lines; line++) {
        if (isnan(octaves[line])) continue;
        octaves[line] = fminf(octaves[line], (float)(middle + 0.5));
        sum += octaves[line];
        used++;
    }
    return used > 0 ? sum / used : 0;
}

/* Every line loses the same share of itself. */
static void scale_lines(struct q_trellis_draft *draft) {
    struct q_scales *scales = &draft->scales;
    float *octaves = (float *)draft->integers;
    double sum = 0, used = 0;
    for (size_t line = 0; line < scales->lines; line++) {
        const float size =
            typical_size(draft->scratch->kernels, draft->values + line * scales->line,
                         length_of_line(draft, line));
        octaves[line] = size > 0 ? (float)q_log2(size) : NAN;
        sum += size > 0 ? octaves[line] : 0;
        used += size > 0;
    }
    double middle = used > 0 ? sum / used : 0;
    draft->unit = (float)q_exp2(middle);
    if (draft->source->base) middle = cap_lines(octaves, scales->lines, middle);
    for (size_t line = 0; line < scales->lines; line++)
        scales->of_lines[line] =
            (int8_t)(isnan(octaves[line]) ? Q_EMPTY_LINE
                                          : exponent_near(4 * (octaves[line] - middle), -127, 127));
}

/* A column that is unusually small or large tends to meet a large activation. A difference counts
 * only as far as it exceeds what chance gives so few lines. */
static void spare_odd_columns(struct q_scales *scales, const float *sums, double mean) {
    const double chance = 2.5 * 0.755 * M_LOG2E / sqrt((double)scales->lines),
                 usual = q_exp2(chance + 0.25);
    for (size_t i = 0; i < scales->line; i++) {
        const double ratio = sums[i] / mean;
        if (!(ratio > usual || (ratio > 0 && ratio * usual < 1))) continue;
        const double beyond = fabs(q_log2(ratio)) - chance / 2;
        scales->of_columns[i] = (int8_t)(2 * exponent_near(-2 * beyond, ratio > 1 ? -4 : -8, 0));
    }
}

static void follow_importance(struct q_scales *scales, const float *importance) {
    const float *middle = importance + scales->lines / 2 * scales->line;
    for (size_t i = 0; i < scales->line; i++)
        scales->of_columns[i] = (int8_t)(2 * exponent_near(-q_log2(middle[i]), -10, 4));
}

static void fit_scales(struct q_trellis_draft *draft, bool spare_columns) {
    enum { LINES_FOR_IMPORTANCE = 8, LINES_FOR_GUESSING = 16, CAP = 8 };
    struct q_scales *scales = &draft->scales;
    const size_t count = draft->source->count, whole_lines = count / scales->line;
    scales->offset = draft->source->base ? 0 : offset_of(draft->values, count);
    for (size_t i = 0; scales->offset != 0 && i < count; i++)
        draft->values[i] -= scales->offset;
    scale_lines(draft);

    float *sums = memset(draft->factors, 0, scales->line * sizeof *sums);
    double line_squares = 0, column_squares = 0, total = 0;
    for (size_t line = 0; line < scales->lines; line++) {
        const float scale = draft->unit * q_scale_of(scales->of_lines[line]);
        const size_t length = length_of_line(draft, line);
        if (scale > 0)
            draft->scratch->kernels->trellis.add_magnitudes(draft->values + line * scales->line,
                                                            length, 1 / scale, CAP, sums);
        line_squares += (double)scale * scale * (double)length;
    }
    for (size_t i = 0; i < scales->line; i++)
        total += sums[i];

    memset(scales->of_columns, 0, scales->line);
    const bool are_columns = scales->line % draft->source->columns == 0;
    if (are_columns && draft->source->side_inputs[Q_SIDE_IMPORTANCE] &&
        whole_lines >= LINES_FOR_IMPORTANCE)
        follow_importance(scales, draft->source->side_inputs[Q_SIDE_IMPORTANCE]);
    else if (are_columns && spare_columns && whole_lines >= LINES_FOR_GUESSING)
        spare_odd_columns(scales, sums, total / (double)scales->line);

    bool any = false;
    total = 0;
    for (size_t i = 0; i < scales->line; i++) {
        const float scale = q_scale_of(scales->of_columns[i]);
        any |= scales->of_columns[i] != 0;
        total += sums[i] / scale;
        column_squares += scale * scale;
    }
    if (!any) scales->of_columns = NULL;
    draft->mean_magnitude = fmax(total / (double)count, 1e-3);
    draft->mean_square_scale = line_squares / (double)count * column_squares / (double)scales->line;
}

void q_trellis_choose_scales(struct q_trellis_draft *draft, enum q_scaling scaling) {
    if (scaling != Q_SCALES_OF_ONE) {
        fit_scales(draft, scaling == Q_SCALES_SPARING_COLUMNS);
        return;
    }
    memset(draft->scales.of_lines, 0, draft->scales.lines);
    draft->scales.of_columns = NULL;
    draft->unit = 1;
    draft->most_raw_bits = 0;
}
