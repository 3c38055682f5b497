#include "workers/hct/selection.h"

#include "common/bytes.h"
#include "common/numbers.h"
#include "kernels/floats.h"
#include "kernels/sums.h"

enum { SLAB = Q_CHUNK_ELEMENTS, RUN = 2048, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

/* Below this the largest coefficient has only four bits of f16 left. */
static const double F16_LARGEST = 65504, F16_TOO_SMALL = 0x1p-20;

struct slab {
    struct q_sums sums;
    uint64_t above, equal; /* the threshold */
    uint64_t start;        /* in the list */
    const uint32_t *counts;
};

struct selection {
    const float *coefficients;
    uint64_t elements, slab_count;
    struct slab *slabs;
    const struct q_team *team;
    struct q_kept *kept;

    float step; /* if not 0, coefficients are rounded to its multiples, and those not 0 are kept */
    /* Otherwise those above this magnitude are kept, and each slab's first `equal` at it. */
    uint32_t threshold;
    unsigned shift; /* the threshold is known above this digit */
    uint64_t counts[DIGITS];
};

static size_t length_of(const struct selection *selection, uint64_t slab) {
    return q_min(SLAB, selection->elements - slab * SLAB);
}

static int32_t magnitude(float value) {
    return (int32_t)(q_float_bits(value) & 0x7fffffff);
}

typedef bool slab_task(void *context, uint64_t slab, struct q_buffer *held,
                       struct q_scratch *scratch, struct q_error *err);

static bool each_slab(struct selection *selection, slab_task *work,
                      bool (*commit)(void *, uint64_t, struct q_error *), struct q_error *err) {
    return q_team_run(
        selection->team,
        (struct q_pass_plan){
            .end = selection->slab_count, .context = selection, .work = work, .commit = commit},
        err);
}

static struct q_sums total_sums(const struct selection *selection) {
    struct q_sums total = q_sums_of_nothing();
    for (uint64_t slab = 0; slab < selection->slab_count; slab++)
        q_sums_add(&total, &selection->slabs[slab].sums);
    return total;
}

static bool survey(void *context, uint64_t slab, struct q_buffer *held, struct q_scratch *scratch,
                   struct q_error *err) {
    (void)held, (void)err;
    struct selection *selection = context;
    scratch->kernels->survey[Q_FLOAT_F32](selection->coefficients + slab * SLAB,
                                          length_of(selection, slab), &selection->slabs[slab].sums);
    return true;
}

static void make_halves(const struct selection *selection, const float *values, size_t count,
                        uint16_t *halves, const struct q_kernels *kernels) {
    float rounded[RUN];
    const float step = selection->step, inverse = 1 / step;
    /* The sum has no bits below 1, so it is rounded to nearest. */
    for (size_t i = 0; step && i < count; i++)
        rounded[i] = (values[i] * inverse + 0x1.8p23F - 0x1.8p23F) * step;
    kernels->narrow[Q_FLOAT_F16](step ? rounded : values, count, halves);
}

/* The K largest are found a digit at a time, as magnitudes order as their bits do. */

static bool count_digits(void *context, uint64_t slab, struct q_buffer *held,
                         struct q_scratch *scratch, struct q_error *err) {
    (void)scratch;
    struct selection *selection = context;
    uint32_t *counts = q_aligned_room(held, DIGITS * sizeof *counts, err);
    if (!counts) return false;
    selection->slabs[slab].counts = memset(counts, 0, DIGITS * sizeof *counts);
    const float *values = selection->coefficients + slab * SLAB;
    const uint32_t least = selection->threshold, shift = selection->shift;
    for (size_t i = 0, length = length_of(selection, slab); i < length; i++) {
        const uint32_t digit = ((uint32_t)magnitude(values[i]) - least) >> shift;
        if (digit < DIGITS) counts[digit]++;
    }
    return true;
}

static bool add_counts(void *context, uint64_t slab, struct q_error *err) {
    (void)err;
    struct selection *selection = context;
    for (size_t digit = 0; digit < DIGITS; digit++)
        selection->counts[digit] += selection->slabs[slab].counts[digit];
    return true;
}

static bool count_above(void *context, uint64_t slab, struct q_buffer *held,
                        struct q_scratch *scratch, struct q_error *err) {
    (void)held, (void)scratch, (void)err;
    struct selection *selection = context;
    const float *values = selection->coefficients + slab * SLAB;
    const int32_t threshold = (int32_t)selection->threshold;
    uint32_t above = 0, equal = 0;
    for (size_t i = 0, length = length_of(selection, slab); i < length; i++) {
        above += magnitude(values[i]) > threshold;
        equal += magnitude(values[i]) == threshold;
    }
    selection->slabs[slab].above = above;
    selection->slabs[slab].equal = equal;
    return true;
}

static bool choose_largest(struct selection *selection, double retention, struct q_error *err) {
    /* As upstream: in f32, and with ties going to the lower position. */
    const float share = fmaxf((float)retention, 0.05F);
    uint64_t wanted =
        q_min(selection->elements, q_max(1, (uint64_t)((float)selection->elements * share)));
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        selection->shift = (unsigned)shift;
        memset(selection->counts, 0, sizeof selection->counts);
        if (!each_slab(selection, count_digits, add_counts, err)) return false;
        uint32_t digit = DIGITS - 1;
        for (; selection->counts[digit] < wanted; digit--)
            wanted -= selection->counts[digit];
        selection->threshold += digit << shift;
    }
    if (!each_slab(selection, count_above, NULL, err)) return false;
    for (struct slab *slab = selection->slabs; slab < selection->slabs + selection->slab_count;
         slab++) {
        slab->equal = q_min(slab->equal, wanted);
        wanted -= slab->equal;
    }
    return true;
}

/* The DCT is orthonormal, so a step's cosine can be measured on the coefficients. */

static bool measure_step(void *context, uint64_t number, struct q_buffer *held,
                         struct q_scratch *scratch, struct q_error *err) {
    (void)held, (void)err;
    struct selection *selection = context;
    struct slab *slab = &selection->slabs[number];
    const size_t length = length_of(selection, number);
    slab->sums = q_sums_of_nothing();
    for (size_t at = 0; at < length; at += RUN) {
        const float *values = selection->coefficients + number * SLAB + at;
        uint16_t halves[RUN + Q_KERNEL_SLACK];
        struct q_sums sums;
        make_halves(selection, values, q_min(RUN, length - at), halves, scratch->kernels);
        scratch->kernels->compare[Q_FLOAT_F32][Q_FLOAT_F16](
            values, halves, 1, q_min(RUN, length - at), &sums, &(struct q_row_sums){0});
        q_sums_add(&slab->sums, &sums);
    }
    slab->above = length - slab->sums.b_zeros;
    return true;
}

/* Leaves the step 0 if none is fine enough. The loss is the squared tangent of the angle. */
static bool choose_step(struct selection *selection, double cosine, double mean_square,
                        struct q_error *err) {
    enum { TRIES = 30 };
    const double close_enough = 0.997;
    /* A little is kept back for the rounding in the transforms. */
    const double allowed = (1 / (cosine * cosine) - 1) * (1 - 1e-4) - 2e-12;
    double fine = 0, coarse = INFINITY, step = sqrt(12 * fmax(allowed, 1e-12) * mean_square);
    for (int tries = 0; tries < TRIES && coarse * close_enough > fine; tries++) {
        selection->step = (float)step;
        if (!each_slab(selection, measure_step, NULL, err)) return false;
        const struct q_sums sums = total_sums(selection);
        const double loss = sums.ab > 0 && isfinite(sums.bb)
                                ? sums.aa * sums.bb / (sums.ab * sums.ab) - 1
                                : INFINITY;
        *(loss <= allowed ? &fine : &coarse) = step;
        if (loss <= allowed && loss >= allowed * close_enough) return true;
        if (!fine && step * step < 1e-9 * mean_square) break;
        step *= fmin(4, fmax(0.25, sqrt(allowed * (1 + close_enough) / 2 / fmax(loss, 1e-30))));
        if (!(step > fine && step < coarse)) step = sqrt(fine * coarse);
    }
    selection->step = (float)fine;
    return !fine || each_slab(selection, measure_step, NULL, err);
}

static bool pack(void *context, uint64_t number, struct q_buffer *held, struct q_scratch *scratch,
                 struct q_error *err) {
    (void)held, (void)err;
    const struct selection *selection = context;
    struct slab slab = selection->slabs[number];
    const int32_t threshold = (int32_t)selection->threshold;
    for (uint64_t at = number * SLAB, end = at + length_of(selection, number); at < end;
         at += RUN) {
        const float *values = selection->coefficients + at;
        const size_t count = q_min(RUN, end - at);
        uint16_t halves[RUN], list[RUN + 1];
        uint8_t keep[RUN] = {0};
        make_halves(selection, values, count, halves, scratch->kernels);
        for (size_t i = 0; i < count && selection->step; i++)
            keep[i] = (halves[i] & 0x7fff) != 0;
        for (size_t i = 0; i < count && !selection->step; i++)
            keep[i] = magnitude(values[i]) > threshold;
        for (size_t i = 0; i < count && slab.equal; i++) {
            if (magnitude(values[i]) != threshold) continue;
            keep[i] = 1;
            slab.equal--;
        }
        size_t listed = 0;
        for (size_t i = 0; i < count; listed += keep[i++])
            list[listed] = halves[i];
        /* The product gathers the low bit of each byte in its top byte. */
        for (size_t i = 0; i < count; i += 8)
            selection->kept->bitmap[(at + i) / 8] =
                (uint8_t)(q_load(keep + i, 8) * 0x0102040810204080 >> 56);
        memcpy(selection->kept->values + slab.start, list, listed * sizeof *list);
        slab.start += listed;
    }
    return true;
}

static bool choose(struct selection *selection, struct q_hct_job *job, struct q_error *err) {
    if (!each_slab(selection, survey, NULL, err)) return false;
    const struct q_sums sums = total_sums(selection);
    const double largest = fmax(sums.a_max, -sums.a_min), target = job->coding->target;
    if (!isfinite(sums.aa) || largest > F16_LARGEST || (largest && largest < F16_TOO_SMALL)) {
        job->caveat = Q_CAVEAT_UNFIT;
        return true;
    }
    if (job->coding->aim == Q_AIM_RETENTION) return choose_largest(selection, target, err);
    /* Of all zeros, one is kept, as upstream never writes a file with none. */
    selection->slabs->equal = !largest;
    if (!largest) return true;
    if (!choose_step(selection, target, sums.aa / (double)selection->elements, err)) return false;
    if (!selection->step) job->caveat = Q_CAVEAT_OUT_OF_REACH;
    return true;
}

bool q_select_coefficients(struct q_hct_job *job, const float *coefficients, struct q_kept *kept,
                           struct q_error *err) {
    const uint64_t elements = job->source->elements, slab_count = q_divide_up(elements, SLAB);
    struct selection selection = {coefficients, elements,
                                  slab_count,   q_alloc(slab_count, sizeof(struct slab), err),
                                  job->team,    kept};
    bool ok = selection.slabs && choose(&selection, job, err);
    if (ok && !job->caveat) {
        for (struct slab *slab = selection.slabs; slab < selection.slabs + slab_count; slab++) {
            slab->start = kept->count;
            kept->count += slab->above + slab->equal;
        }
        kept->bitmap = q_alloc(q_divide_up(elements, 8), 1, err);
        kept->values = q_alloc_large(kept->count * sizeof *kept->values, err);
        ok = kept->bitmap && kept->values && each_slab(&selection, pack, NULL, err);
    }
    q_free(selection.slabs);
    return ok;
}
