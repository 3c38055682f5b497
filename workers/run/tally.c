#include "workers/run/tally.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "lib/model/format.h"
#include "lib/model/manifest.h"
#include "workers/judge/assess.h"

enum { RESULTS_PER_BATCH = 512 };

bool q_tally_begin(struct q_tally *tally, const struct q_plan *plan, const struct q_job_host *host,
                   struct q_error *err) {
    *tally = (struct q_tally){.plan = plan, .host = host};
    tally->pending = q_alloc(RESULTS_PER_BATCH, sizeof *tally->pending, err);
    return tally->pending != NULL;
}

bool q_tally_flush(struct q_tally *tally, struct q_error *err) {
    const size_t count = tally->pending_count;
    tally->pending_count = 0;
    if (!count) return true;
    return tally->host->record(tally->host->context, tally->pending, count, err);
}

static void count(struct q_count *entry, const char *what, uint64_t more) {
    while (entry->what && strcmp(entry->what, what) != 0)
        entry++;
    *entry = (struct q_count){.what = what, .count = entry->count + more};
}

static void put_counts(struct q_writer *writer, const char *key, const struct q_count *entry) {
    q_put_object(writer, key);
    for (; entry->what; entry++)
        q_put_count(writer, entry->what, entry->count);
    q_put_end(writer);
}

static bool count_verdict(struct q_tally *tally, const struct q_result *result,
                          struct q_error *err) {
    tally->verdicts[result->verdict]++;
    if (result->diagnosis) count(tally->diagnoses, result->diagnosis, 1);
    return q_fault_groups_add(&tally->groups, result, err);
}

static bool add_result(struct q_tally *tally, const struct q_item *planned, struct q_error *err) {
    const struct q_item written = q_item_as_written(planned, tally->total.caveat), *item = &written;
    struct q_result *result = &tally->pending[tally->pending_count++];
    q_result_of(result, item, &tally->total, NULL, tally->plan->request);
    result->position = tally->results++;
    const struct q_findings *found = &tally->total.measure.findings;
    const bool is_judged = result->tensor && !tally->plan->request->kind->only_measures;
    if (result->tensor && !is_judged && !q_movement_add(&tally->movement, result, found, err))
        return false;
    bool is_open = false;
    if (is_judged &&
        !q_review_offer(&tally->review, planned, result->position, &tally->total, &is_open, err))
        return false;
    if (!is_open && !count_verdict(tally, result, err)) return false;
    if (is_judged) q_kinship_add(&tally->kinship, item, found);
    q_totals_add(&tally->totals, planned, result, found);
    tally->tensors += result->tensor != NULL;
    if (!isnan(result->metrics.stored_bytes)) {
        tally->elements += result->metrics.elements;
        tally->source_bytes += result->metrics.source_bytes;
        tally->stored_bytes += result->metrics.stored_bytes;
    }
    if (item->remark && !q_coding_is_lossy(&item->coding))
        count(tally->kept_bytes, item->remark, q_tensor_plain_bytes(item->reference));
    if (tally->pending_count < RESULTS_PER_BATCH) return true;
    return q_tally_flush(tally, err);
}

static void note_damage(struct q_item_total *total, const char *damage) {
    if (!*total->damage) snprintf(total->damage, sizeof total->damage, "%.1023s", damage);
}

void q_item_total_begin(struct q_item_total *total) {
    q_measure_begin(&total->measure);
    total->stored_bytes = 0;
    total->device = Q_ON_CPU;
    total->caveat = Q_NO_CAVEAT;
    *total->damage = '\0';
}

void q_item_total_add(struct q_item_total *total, struct q_chunk chunk,
                      const struct q_record *record) {
    const struct q_tensor *subject = q_item_subject(chunk.item);
    total->device =
        chunk.first == 0 || total->device == record->device ? record->device : Q_ON_SEVERAL;
    if (record->caveat) total->caveat = record->caveat;
    if (!record->stored.repeat) total->stored_bytes += record->stored.length;
    if (record->is_damaged)
        note_damage(total, record->damage);
    else if (chunk.count && q_tensor_in_model(subject))
        q_measure_add(&total->measure, q_tensor_geometry(subject), chunk.first, chunk.count,
                      &record->measure);
}

static bool follow_copied_file(struct q_tally *tally, struct q_chunk chunk,
                               const struct q_record *record, struct q_error *err) {
    if (chunk.count)
        tally->file_checksum = q_manifest_chain(tally->file_checksum, record->stored.checksum);
    if (!chunk.last) return true;
    if (q_manifest_check(q_item_subject(chunk.item)->file, tally->file_checksum, err)) return true;
    /* Damage is a finding in a candidate, and an error in a source. */
    note_damage(&tally->total, err->message);
    return !chunk.item->reference;
}

bool q_tally_add(struct q_tally *tally, struct q_chunk chunk, const struct q_record *record,
                 struct q_error *err) {
    struct q_item_total *total = &tally->total;
    const struct q_tensor *subject = q_item_subject(chunk.item);
    if (chunk.first == 0) {
        q_item_total_begin(total);
        tally->file_checksum = 0;
    }
    if (!subject) return add_result(tally, chunk.item, err);

    tally->bytes_done += q_dtype_bytes(q_coding_plain_dtype(&subject->coding), chunk.count);
    tally->gpu_chunks += record->device != Q_ON_CPU;
    q_item_total_add(total, chunk, record);
    if (subject->file->format == &q_format_bytes && !follow_copied_file(tally, chunk, record, err))
        return false;
    const bool reported = q_tensor_in_model(subject) || *total->damage;
    if (!chunk.last || !reported) return true;
    return add_result(tally, chunk.item, err);
}

bool q_tally_add_finding(struct q_tally *tally, const struct q_finding *finding,
                         struct q_error *err) {
    const struct q_item item = {.known_outcome = Q_KNOWN_DAMAGED, .objection = finding};
    q_item_total_begin(&tally->total);
    return add_result(tally, &item, err) && q_tally_flush(tally, err);
}

static bool flush_revisions(struct q_tally *tally, struct q_error *err) {
    const size_t count = tally->pending_count;
    tally->pending_count = 0;
    if (!count) return true;
    return tally->host->revise(tally->host->context, tally->pending, count, err);
}

static bool settle(void *context, const struct q_case *open_case, const struct q_opinion *opinion,
                   struct q_error *err) {
    struct q_tally *tally = context;
    const struct q_item item = q_item_as_written(open_case->item, open_case->caveat);
    struct q_result *result = &tally->pending[tally->pending_count];
    q_item_total_begin(&tally->total);
    tally->total.measure.findings = open_case->found;
    q_result_of(result, &item, &tally->total, opinion, tally->plan->request);
    result->position = open_case->position;
    /* A result that still passes is unchanged, so it needs no revision. */
    tally->pending_count += result->verdict != Q_PASS;
    if (!count_verdict(tally, result, err)) return false;
    if (tally->pending_count < RESULTS_PER_BATCH) return true;
    return flush_revisions(tally, err);
}

bool q_tally_settle(struct q_tally *tally, const struct q_team *team, struct q_budget *budget,
                    struct q_error *err) {
    if (!q_tally_flush(tally, err)) return false;
    if (!q_review_run(&tally->review, tally->plan, team, budget, settle, tally, err)) return false;
    return flush_revisions(tally, err);
}

enum q_verdict q_tally_verdict(const struct q_tally *tally) {
    return tally->verdicts[Q_FAIL] ? Q_FAIL : tally->verdicts[Q_WARN] ? Q_WARN : Q_PASS;
}

void q_tally_write(struct q_tally *tally, struct q_writer *writer) {
    q_put_count(writer, "tensors", tally->tensors);
    q_put_count(writer, "passed", tally->verdicts[Q_PASS]);
    q_put_count(writer, "warned", tally->verdicts[Q_WARN]);
    q_put_count(writer, "failed", tally->verdicts[Q_FAIL]);
    put_counts(writer, "diagnoses", tally->diagnoses);
    const bool is_another_model = q_is_another_model(&tally->kinship);
    q_put_flag(writer, "another_model", is_another_model);
    q_fault_groups_write(&tally->groups, tally->plan, is_another_model, writer);
    if (tally->plan->request->kind->only_measures) q_movement_write(&tally->movement, writer);
    put_counts(writer, "kept_bytes", tally->kept_bytes);
    q_put_count(writer, "gpu_chunks", tally->gpu_chunks);
    q_put_count(writer, "source_bytes", (uint64_t)tally->source_bytes);
    q_put_count(writer, "stored_bytes", (uint64_t)tally->stored_bytes);
    q_put_real(writer, "bits_per_weight", 8 * tally->stored_bytes / tally->elements);
    q_put_count(writer, "elements", (uint64_t)tally->elements);
    q_totals_write(&tally->totals, writer);
}

void q_tally_free(struct q_tally *tally) {
    q_free(tally->pending);
    q_movement_free(&tally->movement);
    q_review_free(&tally->review);
    q_arena_free(&tally->groups.arena);
}
