/* Finding values that are in their places, but scaled or moved. */
#include <math.h>

#include "common/numbers.h"
#include "workers/judge/faults/calibration.h"

/* With fewer values, chance can look like a factor or an offset. */
enum { ENOUGH_VALUES = 8, FEW_VALUES = 16 };

static bool has_enough(const struct q_findings *found) {
    return found->compared >= ENOUGH_VALUES || !(found->sums.dd <= found->sums.aa / 8);
}

/* Rounding can move a tensor as a whole only if its values are alike, or a few outweigh the rest.
 */
static bool can_round_one_way(const struct q_sums *sums) {
    const double peak = fmax(sums->a_max, -sums->a_min);
    return sums->a_max - sums->a_min <= peak / 2 || sums->aa <= FEW_VALUES * peak * peak;
}

/* The relative shift that rounding causes if it moves all the values the same way. Then `rest`, the
 * error that is left, is unusually low, but so it is for weights that were on the grid already. */
static double rounding_bias(const struct q_suspect *suspect, double rest) {
    const struct q_findings *found = suspect->found;
    const struct q_noise noise = q_noise_of_tensor(suspect->candidate);
    const double step = noise.bits ? ldexp(1, -(int)noise.bits) : 0;
    return fmax(rest < step * step / 5 && can_round_one_way(&found->sums) ? 2 * step : 0,
                sqrt(q_noise_rounding(&noise, found->sums.aa / (double)found->compared)));
}

/* A good quantizer shrinks the weights by its relative MSE, and a few peaks can sway the gain. */
bool q_gain_is_off(const struct q_suspect *suspect) {
    const struct q_sums *sums = &suspect->found->sums;
    const double gain = sums->ab / sums->aa, rest = fmax(0, 1 - gain * (sums->ab / sums->bb)),
                 peak = fmax(sums->a_max, -sums->a_min);
    const double explained = 1.5 * rest + 3 * sqrt(rest / sums->aa) * peak;
    return has_enough(suspect->found) &&
           fabs(gain - 1) > fmin(explained, 0.6) + rounding_bias(suspect, rest);
}

bool q_mean_is_off(const struct q_suspect *suspect) {
    const struct q_sums *sums = &suspect->found->sums;
    const double count = (double)suspect->found->compared, part = sums->d * sums->d / count,
                 rest = fmax(0, sums->dd - part);
    /* Rounding cannot move values that lie far apart by one and the same amount. */
    const bool is_exact =
        part > 100 * rest && sums->a_max - sums->a_min > 4 * fabs(sums->d) / count;
    return has_enough(suspect->found) && part > rest * fmax(0.25, 30 / count) &&
           (is_exact || part > sums->aa * pow(rounding_bias(suspect, rest / sums->aa), 2));
}

/* The median error that is left if the candidate is `gain` times the reference, plus `offset`. NaN
 * unless most segments agree with that, and still follow the reference about its mean. */
static double left_by(const struct q_analysis *analysis, double gain, double offset) {
    const double count = (double)analysis->length;
    const double codec =
        q_noise_is_known(&analysis->noise) ? analysis->suspect->limit : analysis->rounding;
    double left[Q_SEGMENTS];
    size_t agreeing = 0;
    for (size_t i = 0; i < analysis->segment_count; i++) {
        const struct q_segment *s = &analysis->segments[i];
        double rest = 0;
        for (size_t k = 0; k < analysis->length; k++)
            rest += pow(s->b[k] - gain * s->a[k] - offset, 2);
        const double spread = gain * gain * (s->aa - s->a_sum * s->a_sum / count);
        agreeing += rest < s->dd && rest <= analysis->coarsest * spread + fmin(codec, 0.05) * s->bb;
        left[i] = rest / (gain * gain * s->power);
    }
    return 3 * agreeing > 2 * analysis->segment_count ? q_median(left, analysis->segment_count)
                                                      : NAN;
}

/* The tensor's own sums are exact, but a wild value or two can ruin them. */
static void try_whole_tensor(struct q_analysis *analysis) {
    const struct q_findings *found = analysis->suspect->found;
    const double gain = found->sums.ab / found->sums.aa,
                 offset = -found->sums.d / (double)found->compared;
    const double moved = q_mean_is_off(analysis->suspect) ? left_by(analysis, 1, offset) : NAN,
                 scaled = q_gain_is_off(analysis->suspect) ? left_by(analysis, gain, 0) : NAN;
    /* For a constant both fit, and then adding 1 is the likelier mistake. */
    const bool is_one = fabs(fabs(offset) - 1) < 0.01;
    if (moved >= 0 && (is_one ? !(moved > 4 * scaled + analysis->rounding) : !(scaled <= moved)))
        q_propose(analysis, "offset", moved, "the candidate is the reference %s %.4g%s",
                  offset > 0 ? "plus" : "minus", fabs(offset),
                  is_one ? ", as when one side stores a norm's weights less one" : "");
    else if (scaled >= 0)
        q_propose(analysis, "scaled", scaled, "the candidate is %.*g times the reference",
                  scaled < analysis->rounding ? 5 : 3, gain);
}

/* What is left of a segment's error, if each block has a factor, offset or jump of its own. */
struct by_block {
    double scaled, moved, flipped, gain;
    double unscaled; /* the squared error that the factors leave in the candidate itself */
};

static struct by_block fit_blocks(const struct q_segment *segment, size_t length) {
    const size_t count = q_min(length, Q_BLOCK);
    struct by_block left = {0};
    for (size_t start = 0; start + count <= length; start += count) {
        double aa = 0, ab = 0, bb = 0, dd = 0, d_sum = 0, d_abs = 0;
        for (size_t i = start; i < start + count; i++) {
            const double a = segment->a[i], b = segment->b[i];
            aa += a * a;
            ab += a * b;
            bb += b * b;
            dd += (b - a) * (b - a);
            d_sum += b - a;
            d_abs += fabs(b - a);
        }
        left.scaled += (aa * bb > 0 ? aa - ab * ab / bb : dd) / segment->power;
        left.moved += (dd - d_sum * d_sum / (double)count) / segment->power;
        left.flipped += (dd - d_abs * d_abs / (double)count) / segment->power;
        left.unscaled += aa > 0 ? bb - ab * ab / aa : bb;
        if (aa > 0) left.gain = ab / aa;
    }
    return left;
}

static void try_blocks(struct q_analysis *analysis) {
    const size_t count = analysis->segment_count;
    double scaled[Q_SEGMENTS], moved[Q_SEGMENTS], flipped[Q_SEGMENTS], gains[Q_SEGMENTS];
    size_t explained = 0;
    for (size_t i = 0; i < count; i++) {
        const struct by_block left = fit_blocks(&analysis->segments[i], analysis->length);
        scaled[i] = left.scaled;
        moved[i] = left.moved;
        flipped[i] = left.flipped;
        gains[i] = left.gain;
        explained += left.unscaled < analysis->segments[i].dd / 2;
    }
    const double most = fmin(analysis->error / 4, analysis->coarsest),
                 by_factor = q_median(scaled, count), by_offset = q_median(moved, count),
                 by_jump = q_median(flipped, count);
    q_median(gains, count);
    if (by_offset < most)
        q_propose(analysis, "offset", by_offset,
                  "each group of weights is moved by an amount of its own, as when codes are read "
                  "with the wrong zero point");
    /* Beside a large peak, blocks that noise has drowned weigh too little to spoil the fit. But
     * factors do not explain that noise. */
    if (by_factor < most && 2 * explained > count)
        q_propose(analysis, "scaled", by_factor,
                  "each row or group is off by a factor of its own, from about %.3g to %.3g, as "
                  "when scales are left out",
                  gains[0], gains[count - 1]);
    /* Noise has errors of many sizes, so only nearly equal ones are a sign. */
    if (by_jump < fmin(analysis->error / 16, analysis->coarsest))
        q_propose(analysis, "offset", by_jump,
                  "each weight is off by half of its group's range, as when codes with a zero "
                  "point are read as signed ones");
}

static void try_each_shift(struct q_analysis *analysis) {
    if (!analysis->segment_count) return;
    try_whole_tensor(analysis);
    if (analysis->suspect->reference->rank >= 2 && analysis->length >= Q_BLOCK &&
        analysis->error > 4 * analysis->rounding)
        try_blocks(analysis);
}

bool q_try_shifts(struct q_analysis *analysis, struct q_error *err) {
    bool is_bent = false;
    if (q_gain_is_off(analysis->suspect) && !q_gain_is_from_bending(analysis, &is_bent, err))
        return false;
    if (!is_bent) try_each_shift(analysis);
    return true;
}
