/* One tensor in depth, alone or beside another. */
#include <math.h>

#include "common/numbers.h"
#include "workers/inspect/inspect.h"
#include "workers/inspect/scan.h"
#include "workers/judge/assess.h"
#include "workers/plan/residency.h"
#include "workers/run/chunk.h"
#include "workers/run/tally.h"

/* How much of the reference is held at a time for the transposed cosine. */
enum { MOST_BAND_BYTES = 256 << 20 };

static bool add_up_chunks(const struct q_plan *plan, const struct q_team *team,
                          struct q_item_total *total, struct q_error *err) {
    struct q_record record;
    struct q_stream streams[Q_MAX_STREAMS];
    q_item_total_begin(total);
    for (uint64_t number = 0; number < plan->chunk_count; number++) {
        const struct q_chunk chunk = q_plan_chunk(plan, number);
        if (!q_team_goes_on(team, err)) return false;
        if (!q_chunk_process(chunk, &record, streams, NULL, team->scratch, err)) return false;
        q_item_total_add(total, chunk, &record);
    }
    return true;
}

/* Measures the item as a job would, but on this thread. */
static bool add_up(struct q_item item, const struct q_team *team, struct q_item_total *total,
                   struct q_error *err) {
    struct q_plan plan = {0};
    if (!q_plan_add(&plan, item, err)) return false;
    const bool ok = add_up_chunks(&plan, team, total, err);
    q_plan_close(&plan);
    return ok;
}

static bool put_values(const struct q_tensor *tensor, const struct q_team *team,
                       struct q_writer *writer, struct q_error *err) {
    const struct q_view *decoder = q_tensor_decoder(tensor);
    if (decoder->ops->describe) decoder->ops->describe(decoder, team->scratch, writer);
    if (decoder->ops->describe && decoder->fault) {
        q_put_text(writer, "tensor", tensor->name);
        q_put_text(writer, "file", tensor->file->name);
        q_error_set(err, decoder->fault_code, "%s", decoder->fault);
        err->byte = decoder->fault_byte;
        return false;
    }
    q_inspect_entry(tensor, writer);
    const enum q_dtype dtype = tensor->coding.dtype;
    const size_t count = q_min(Q_VALUES_SHOWN, tensor->elements);
    uint64_t first_values[Q_VALUES_SHOWN + Q_KERNEL_SLACK];
    struct q_item_total total;
    double sum;
    if (!add_up((struct q_item){.reference = tensor}, team, &total, err)) return false;
    if (!q_scan_sum(tensor, team, &sum, err)) return false;
    if (!q_tensor_read(tensor, 0, count, first_values, team->scratch, err)) return false;
    const struct q_findings *found = &total.measure.findings;
    q_put_real(writer, "min", found->sums.a_min);
    q_put_real(writer, "max", found->sums.a_max);
    q_put_real(writer, "rms", sqrt(found->sums.aa / (double)found->compared));
    q_put_real(writer, "sum", sum);
    q_put_count(writer, "zeros", found->sums.b_zeros);
    q_put_count(writer, "non_zeros", found->compared + found->non_finite - found->sums.b_zeros);
    q_put_count(writer, "non_finite", found->non_finite);
    q_put_array(writer, "first_values");
    for (size_t i = 0; i < count; i++)
        q_put_real(writer, NULL,
                   (double)q_dtype_value(dtype == Q_C64 ? Q_F32 : dtype, first_values, i));
    q_put_end(writer);
    return true;
}

static void put_pairs(struct q_writer *writer, const char *key, const struct q_tensor *shaped,
                      const struct q_value_pair *pairs, size_t count) {
    q_put_array(writer, key);
    for (const struct q_value_pair *pair = pairs; pair < pairs + count; pair++) {
        uint64_t place[Q_MAX_RANK], rest = pair->index;
        for (size_t i = shaped->rank; i-- > 0; rest /= shaped->shape[i])
            place[i] = rest % shaped->shape[i];
        q_put_object(writer, NULL);
        q_put_shape(writer, "at", &(struct q_tensor){.shape = place, .rank = shaped->rank});
        q_put_real(writer, "reference", pair->a);
        q_put_real(writer, "candidate", pair->b);
        q_put_real(writer, "difference", pair->b - pair->a);
        q_put_end(writer);
    }
    q_put_end(writer);
}

static bool put_comparison(const struct q_tensor *reference, const struct q_tensor *candidate,
                           size_t band_bytes, const struct q_team *team, struct q_writer *writer,
                           struct q_error *err) {
    const struct q_item planned = q_comparison(reference, candidate);
    struct q_item_total total;
    struct q_side_by_side flat = {.cosine = NAN};
    double transposed = NAN;
    struct q_opinion opinion;
    if (!add_up(planned, team, &total, err)) return false;
    if (!*total.damage && !q_review_alone(&planned, &total.measure.findings, team, &opinion, err))
        return false;
    if (reference->elements == candidate->elements &&
        !q_scan_side_by_side(reference, candidate, team, &flat, err))
        return false;
    const size_t band_size = band_bytes / sizeof(float);
    if (band_bytes && !q_scan_transposed(reference, candidate, band_size, team, &transposed, err))
        return false;

    const struct q_item item = q_item_as_written(&planned, total.caveat);
    struct q_result result;
    q_result_of(&result, &item, &total, *total.damage ? NULL : &opinion,
                &(struct q_request){.gates = {NAN, NAN, NAN, NAN}});
    q_put_object(writer, "comparison");
    q_put_text(writer, "verdict", q_verdict_names[result.verdict]);
    q_put_text(writer, "diagnosis", result.diagnosis);
    q_put_text(writer, "detail", result.detail);
#define PUT_METRIC(name) q_put_real(writer, #name, result.metrics.name);
    Q_METRICS(PUT_METRIC)
    q_put_real(writer, "cosine_as_stored",
               isnan(result.metrics.cosine) ? flat.cosine : result.metrics.cosine);
    q_put_real(writer, "cosine_transposed", transposed);
    put_pairs(writer, "first", reference, flat.first, flat.first_count);
    put_pairs(writer, "worst", reference, flat.worst, flat.worst_count);
    q_put_end(writer);
    return true;
}

static size_t band_bytes_for(const struct q_item *both, const struct q_budget *budget) {
    const struct q_tensor *a = both->reference, *b = both->candidate;
    if (!b || a->rank < 2 || a->elements != b->elements) return 0;
    const uint64_t spare = budget->limit - q_min(budget->limit, q_item_whole_memory(both));
    return q_min(q_min(MOST_BAND_BYTES, spare), a->elements * sizeof(float));
}

/* On failure, `reading` is the tensor that was being read. */
static bool put_both(const struct q_item *both, size_t band_bytes, const struct q_team *team,
                     const struct q_tensor **reading, struct q_writer *writer,
                     struct q_error *err) {
    if (!put_values(both->reference, team, writer, err)) return false;
    if (!both->candidate) return true;
    *reading = both->candidate;
    q_put_object(writer, "against");
    const bool ok = put_values(both->candidate, team, writer, err);
    q_put_end(writer);
    if (!ok) return false;
    return put_comparison(both->reference, both->candidate, band_bytes, team, writer, err);
}

bool q_inspect_tensor(const struct q_tensor *tensor, const struct q_tensor *partner,
                      const struct q_team *team, struct q_budget *budget, struct q_writer *writer,
                      struct q_error *err) {
    const struct q_item both = {.reference = tensor, .candidate = partner};
    const size_t band_bytes = band_bytes_for(&both, budget);
    struct q_residency residency = {.budget = budget, .team = team};
    const struct q_tensor *reading = tensor;
    bool ok = q_residency_hold(&residency, &both, band_bytes, err);
    if (ok) ok = put_both(&both, band_bytes, team, &reading, writer, err);
    q_residency_release(&residency);
    if (ok || !q_code_is_damage(err->code) || !q_tensor_decoder(reading)->ops->describe) return ok;
    q_put_object(writer, "error");
    q_put_error(writer, err);
    if (err->byte >= 0) q_put_integer(writer, "byte", err->byte);
    q_put_end(writer);
    return true;
}
