#include "lib/formats/hct/selection.h"

#include "common/numbers.h"
#include "kernels/floats.h"
#include "kernels/sums.h"

enum { SLAB = Q_CHUNK_ELEMENTS, RUN = 2048, SAMPLES = 1 << 14 };

/* Below this the largest coefficient has only four bits of f16 left. */
static const double F16_LARGEST = 65504, F16_TOO_SMALL = 0x1p-20;

struct slab {
    struct q_sums sums;
    uint64_t above, equal; /* how many it keeps above the threshold, and at it */
    uint64_t start;        /* in the list */
    struct q_buffer near;  /* its coefficients that are near the threshold */
};

struct selection {
    const float *coefficients;
    uint64_t elements, slab_count;
    struct slab *slabs;
    const struct q_team *team;
    struct q_kept *kept;

    float step;  /* if not 0, coefficients are first rounded to its multiples */
    float level; /* what a step is then stored as */
    /* Those above this magnitude are kept, and each slab's first `equal` at it. */
    uint32_t threshold;
    uint32_t near_least, near_most;
};

static size_t length_of(const struct selection *selection, uint64_t slab) {
    return q_min(SLAB, selection->elements - slab * SLAB);
}

static bool each_slab(struct selection *selection, q_task_function *work, struct q_error *err) {
    return q_team_run(
        selection->team,
        (struct q_tasks){.count = selection->slab_count, .context = selection, .work = work}, err);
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

static void round_to_grid(const struct selection *selection, const float *values, size_t count,
                          float *rounded) {
    const float inverse = 1 / selection->step, level = selection->level;
    /* The sum has no bits below 1, so it is rounded to nearest. */
    for (size_t i = 0; i < count; i++)
        rounded[i] = (values[i] * inverse + 0x1.8p23F - 0x1.8p23F) * level;
}

/* The magnitude that has `rank` others before it, largest first, among the slabs' near values. It
 * is found a byte at a time. Leaves in `rank` how many of those are equal to it. */
static uint32_t magnitude_at(const struct slab *slabs, size_t count, uint64_t *rank) {
    uint32_t found = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        uint64_t counts[257] = {0};
        for (const struct slab *slab = slabs; slab < slabs + count; slab++)
            for (size_t i = 0; i < slab->near.length / sizeof(float); i++)
                counts[q_min(256, (q_magnitude_bits(((const float *)slab->near.data)[i]) - found) >>
                                      shift)]++;
        uint32_t byte = 255;
        for (; counts[byte] <= *rank; byte--)
            *rank -= counts[byte];
        found += byte << shift;
    }
    return found;
}

/* A sample says which few hundredths of the coefficients the threshold is likely to be among. */
static void guess_near(struct selection *selection, uint64_t wanted) {
    enum { MARGIN = 256 }; /* four standard deviations */
    float sample[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++)
        sample[i] = selection->coefficients[(q_split_mix(0, i) >> 32) * selection->elements >> 32];
    const struct slab all = {.near = {.data = (char *)sample, .length = sizeof sample}};
    const uint64_t middle = wanted * SAMPLES / selection->elements;
    if (middle >= MARGIN)
        selection->near_most = magnitude_at(&all, 1, &(uint64_t){middle - MARGIN});
    if (middle + MARGIN < SAMPLES)
        selection->near_least = magnitude_at(&all, 1, &(uint64_t){middle + MARGIN});
}

static bool gather_near(void *context, uint64_t number, struct q_buffer *held,
                        struct q_scratch *scratch, struct q_error *err) {
    (void)held;
    const struct selection *selection = context;
    struct slab *slab = &selection->slabs[number];
    const size_t length = length_of(selection, number);
    float *near = q_scratch_alloc(scratch, (length + length / 32 + 1) * sizeof *near, err);
    if (!near) return false;
    const struct q_sifted sifted = scratch->kernels->sift(
        selection->coefficients + number * SLAB, length, selection->near_least,
        selection->near_most, near, (uint8_t *)(near + length));
    slab->above = sifted.above;
    q_buffer_free(&slab->near);
    q_buffer_add(&slab->near, near, sifted.kept * sizeof *near);
    return q_buffer_ok(&slab->near, err);
}

static bool choose_largest(struct selection *selection, double retention, struct q_error *err) {
    /* As upstream: in f32, and with ties going to the lower position. */
    const float share = fmaxf((float)retention, 0.05F);
    const uint64_t wanted =
        q_min(selection->elements, q_max(1, (uint64_t)((float)selection->elements * share)));
    struct slab *const slabs = selection->slabs, *const end = slabs + selection->slab_count;
    uint64_t above = 0, near = 0;
    for (bool guessing = selection->elements > SAMPLES; above >= wanted || above + near < wanted;
         guessing = false) {
        selection->near_least = 0;
        selection->near_most = INT32_MAX;
        if (guessing) guess_near(selection, wanted);
        if (!each_slab(selection, gather_near, err)) return false;
        above = near = 0;
        for (const struct slab *slab = slabs; slab < end; slab++) {
            above += slab->above;
            near += slab->near.length / sizeof(float);
        }
    }
    uint64_t ties = wanted - above - 1;
    selection->threshold = magnitude_at(slabs, selection->slab_count, &ties);
    ties++;
    for (struct slab *slab = slabs; slab < end; slab++) {
        for (size_t i = 0; i < slab->near.length / sizeof(float); i++) {
            const uint32_t magnitude = q_magnitude_bits(((const float *)slab->near.data)[i]);
            slab->above += magnitude > selection->threshold;
            slab->equal += magnitude == selection->threshold && slab->equal < ties;
        }
        ties -= slab->equal;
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
        float rounded[RUN];
        const size_t count = q_min(RUN, length - at);
        round_to_grid(selection, values, count, rounded);
        scratch->kernels->narrow[Q_FLOAT_F16](rounded, count, halves);
        scratch->kernels->compare[Q_FLOAT_F32][Q_FLOAT_F16](values, halves, 1, count, &sums,
                                                            &(struct q_row_sums){0});
        q_sums_add(&slab->sums, &sums);
    }
    slab->above = length - slab->sums.b_zeros;
    return true;
}

/* The cosine is blind to scale, and rounding moves coefficients that are few or alike all one way.
 * So the levels are then stretched, until the gain is between the squared cosine and 1. There the
 * relative MSE is no more than the squared tangent. The loss is the larger of those two. */
static bool try_step(struct selection *selection, double step, double *loss, struct q_error *err) {
    const double harmless = 0x1p-10;
    *loss = INFINITY;
    selection->step = selection->level = (float)step;
    if (!each_slab(selection, measure_step, err)) return false;
    struct q_sums sums = total_sums(selection);
    if (!(sums.ab > 0 && isfinite(sums.bb))) return true;
    const double gain = sums.ab / sums.aa, squared_cosine = gain * sums.ab / sums.bb;
    const double stretch = fmin(1, fmax(gain, squared_cosine)) / gain;
    if (fabs(stretch - 1) > harmless) {
        selection->level = (float)(step * stretch);
        if (!each_slab(selection, measure_step, err)) return false;
        sums = total_sums(selection);
    }
    if (sums.ab > 0 && isfinite(sums.bb))
        *loss = fmax(sums.aa * sums.bb / (sums.ab * sums.ab) - 1, sums.dd / sums.aa);
    return true;
}

/* Leaves the step 0 if none is fine enough. */
static bool choose_step(struct selection *selection, double cosine, double mean_square,
                        struct q_error *err) {
    enum { TRIES = 30 };
    selection->threshold = q_magnitude_bits(0x1p-25F); /* which f16 makes zero */
    const double close_enough = 0.997;
    /* A little is kept back for the rounding in the transforms. */
    const double allowed = (1 / (cosine * cosine) - 1) * (1 - 1e-4) - 2e-12;
    if (allowed <= 0) return true;
    double fine = 0, coarse = INFINITY, power = 2, last_step = 0, last_loss = 0,
           step = sqrt(12 * allowed * mean_square);
    for (int tries = 0; tries < TRIES && coarse * close_enough > fine; tries++) {
        double loss;
        if (!try_step(selection, step, &loss, err)) return false;
        if (loss <= allowed)
            fine = step;
        else
            coarse = step;
        if (loss <= allowed && loss >= allowed * close_enough) return true;
        if (!fine && step * step < 1e-9 * mean_square) break;
        /* The loss grows as the step's square, and faster once most coefficients round to zero. */
        if (tries) power = fmin(16, fmax(1, log(loss / last_loss) / log(step / last_step)));
        last_step = step;
        last_loss = loss;
        step *= fmin(
            4, fmax(0.25, pow(allowed * (1 + close_enough) / 2 / fmax(loss, 1e-30), 1 / power)));
        if (!(step > fine && step < coarse)) step = sqrt(fine * coarse);
    }
    selection->step = (float)fine;
    if (!fine) return true;
    return try_step(selection, fine, &last_loss, err);
}

/* As the kernel, but it also takes as many as `ties` of those at the threshold. */
static size_t sift_with_ties(const float *values, size_t count, uint32_t threshold, uint64_t *ties,
                             float *kept, uint8_t *bitmap) {
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        const bool tie = q_magnitude_bits(values[i]) == threshold && *ties;
        const bool wanted = tie | (q_magnitude_bits(values[i]) > threshold);
        *ties -= tie;
        kept[listed] = values[i];
        listed += wanted;
        bitmap[i / 8] |= (uint8_t)(wanted << i % 8);
    }
    return listed;
}

static bool pack(void *context, uint64_t number, struct q_buffer *held, struct q_scratch *scratch,
                 struct q_error *err) {
    (void)held, (void)err;
    const struct selection *selection = context;
    struct slab slab = selection->slabs[number];
    for (uint64_t at = number * SLAB, end = at + length_of(selection, number); at < end;
         at += RUN) {
        const size_t count = q_min(RUN, end - at);
        float rounded[RUN], list[RUN];
        const float *values = selection->coefficients + at;
        if (selection->step) {
            round_to_grid(selection, values, count, rounded);
            values = rounded;
        }
        uint8_t *bitmap = selection->kept->bitmap + at / 8;
        const size_t listed =
            slab.equal
                ? sift_with_ties(values, count, selection->threshold, &slab.equal, list, bitmap)
                : scratch->kernels
                      ->sift(values, count, selection->threshold + 1, INT32_MAX, list, bitmap)
                      .kept;
        scratch->kernels->narrow[Q_FLOAT_F16](list, listed, selection->kept->values + slab.start);
        slab.start += listed;
    }
    return true;
}

static bool choose(struct selection *selection, struct q_file_job *job, struct q_error *err) {
    if (!each_slab(selection, survey, err)) return false;
    const struct q_sums sums = total_sums(selection);
    const double largest = fmax(sums.a_max, -sums.a_min), target = job->coding->target;
    if (!isfinite(sums.aa) || largest > F16_LARGEST || (largest && largest < F16_TOO_SMALL)) {
        job->caveat = Q_CAVEAT_OUT_OF_RANGE;
        return true;
    }
    if (job->coding->target_kind == Q_TARGET_RETENTION)
        return choose_largest(selection, target, err);
    /* Of all zeros, one is kept, as upstream never writes a file with none. */
    selection->slabs->equal = !largest;
    if (!largest) return true;
    if (!choose_step(selection, target, sums.aa / (double)selection->elements, err)) return false;
    if (!selection->step) job->caveat = Q_CAVEAT_OUT_OF_REACH;
    return true;
}

static bool pack_all(struct selection *selection, struct q_error *err) {
    struct q_kept *kept = selection->kept;
    for (struct slab *slab = selection->slabs; slab < selection->slabs + selection->slab_count;
         slab++) {
        slab->start = kept->count;
        kept->count += slab->above + slab->equal;
    }
    kept->bitmap = q_alloc(q_divide_up(selection->elements, 8), 1, err);
    if (!kept->bitmap) return false;
    kept->values = q_alloc_large(kept->count * sizeof *kept->values, err);
    if (!kept->values) return false;
    return each_slab(selection, pack, err);
}

static bool choose_and_pack(struct selection *selection, struct q_file_job *job,
                            struct q_error *err) {
    const bool chosen = choose(selection, job, err);
    for (uint64_t slab = 0; slab < selection->slab_count; slab++)
        q_buffer_free(&selection->slabs[slab].near);
    if (!chosen) return false;
    if (job->caveat) return true;
    return pack_all(selection, err);
}

bool q_select_coefficients(struct q_file_job *job, const float *coefficients, struct q_kept *kept,
                           struct q_error *err) {
    const uint64_t elements = job->source->elements, slab_count = q_divide_up(elements, SLAB);
    struct slab *slabs = q_alloc(slab_count, sizeof *slabs, err);
    if (!slabs) return false;
    struct selection selection = {.coefficients = coefficients,
                                  .elements = elements,
                                  .slab_count = slab_count,
                                  .slabs = slabs,
                                  .team = job->team,
                                  .kept = kept};
    const bool ok = choose_and_pack(&selection, job, err);
    q_free(slabs);
    return ok;
}
