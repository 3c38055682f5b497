#include "client/batch/outcome.h"

#include <stdlib.h>
#include <string.h>

#include "client/output/evaluation.h"
#include "common/numbers.h"

static bool is_cancelled(const struct q_json *job) {
    return strcmp(q_json_text(job, "state", ""), "cancelled") == 0;
}

enum exit_status status_in_batch(const struct batch_result *results, size_t index) {
    const struct batch_result *result = &results[index];
    if (is_cancelled(result->job))
        Q_JSON_EACH (earlier, q_json_get(result->step, "after")) {
            const size_t cause = strtoul(earlier->text, NULL, 10);
            if (cause < index && exit_status_of(results[cause].job) != EXIT_FINE)
                return status_in_batch(results, cause);
        }
    return exit_status_of(result->job);
}

/* From best to worst. A model whose check did not run has not passed. */
static const char *const endings[] = {"pass", "warn", "cancelled", "failed", "fail"};

static size_t ending_of(const struct q_json *job) {
    const char *word = q_json_text(job, "verdict", q_json_text(job, "state", ""));
    size_t ending = 0;
    while (ending + 1 < Q_COUNT(endings) && strcmp(word, endings[ending]) != 0)
        ending++;
    return ending;
}

struct row {
    const struct q_json *written, *measured, *evaluation; /* summaries, or NULL */
    size_t ending;
    bool is_up_to_date, is_judged;
};

static void add_to_row(struct row *row, const struct batch_job *job,
                       const struct batch_result *result) {
    const struct q_json *summary = q_json_get(result->job, "summary");
    if (job->kind->writes) row->written = summary;
    /* verify reads the output as any user would, so its figure replaces the writer's. */
    if (q_json_get(summary, "relative_mse") && !(job->kind->only_measures && row->measured))
        row->measured = summary;
    if (evaluation_of(result->job)) row->evaluation = evaluation_of(result->job);
    if (ending_of(result->job) > row->ending) row->ending = ending_of(result->job);
    row->is_up_to_date &= strcmp(q_json_text(result->step, "action", ""), "up_to_date") == 0;
    row->is_judged |= !job->kind->only_measures;
}

static void put_figures(const struct row *row, struct q_writer *out) {
    static const char *const evaluated[] = {"kl_mean",       "kl_mean_error", "top1_agreement",
                                            "hidden_cosine", "runtime",       "text_hash"};
    const struct q_json *bytes = q_json_get(row->written, "output_bytes");
    const struct q_json *bits = q_json_get(row->written, "true_bits_per_weight");
    if (!bytes) bytes = q_json_get(row->evaluation, "candidate_bytes");
    if (!bits) bits = q_json_get(row->evaluation, "bits_per_weight");
    if (!bits) bits = q_json_get(row->measured, "bits_per_weight");
    q_put_tree(out, "bytes", bytes);
    q_put_tree(out, "bits_per_weight", bits);
    q_put_tree(out, "relative_mse", q_json_get(row->measured, "relative_mse"));
    for (size_t i = 0; i < Q_COUNT(evaluated); i++)
        q_put_tree(out, evaluated[i], q_json_get(row->evaluation, evaluated[i]));
}

static void put_row(const struct batch *batch, const struct batch_result *results, size_t first,
                    struct q_writer *out) {
    const struct batch_job *named = &batch->jobs[first];
    struct row row = {.is_up_to_date = true};
    q_put_object(out, NULL);
    q_put_text(out, "name", named->title);
    q_put_text(out, "path", named->subject);
    q_put_array(out, "jobs");
    for (size_t i = first; i < batch->job_count; i++) {
        if (strcmp(batch->jobs[i].subject, named->subject) != 0) continue;
        add_to_row(&row, &batch->jobs[i], &results[i]);
        q_put_tree(out, NULL, q_json_get(results[i].job, "job"));
    }
    q_put_end(out);
    put_figures(&row, out);
    /* A comparison that misses no gate says nothing of whether a model is right. */
    q_put_text(out, "result", row.is_judged || row.ending ? endings[row.ending] : "compared");
    q_put_flag(out, "up_to_date", row.is_up_to_date);
    q_put_end(out);
}

static bool is_first_with_subject(const struct batch *batch, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (strcmp(batch->jobs[i].subject, batch->jobs[index].subject) == 0) return false;
    return true;
}

void put_outcome(const struct batch *batch, const struct batch_result *results,
                 struct q_writer *out) {
    size_t ending = 0;
    for (size_t i = 0; i < batch->job_count; i++)
        if (ending_of(results[i].job) > ending) ending = ending_of(results[i].job);
    q_put_text(out, "batch", batch->path);
    q_put_text(out, "result", endings[ending]);
    q_put_text(out, "report", batch->report);
    q_put_array(out, "outputs");
    for (size_t i = 0; i < batch->job_count; i++)
        if (is_first_with_subject(batch, i)) put_row(batch, results, i, out);
    q_put_end(out);
    q_put_array(out, "jobs");
    for (size_t i = 0; i < batch->job_count; i++) {
        q_put_object(out, NULL);
        q_put_tree(out, "action", q_json_get(results[i].step, "action"));
        Q_JSON_EACH (member, results[i].job)
            q_put_tree(out, member->key, member);
        q_put_end(out);
    }
    q_put_end(out);
}
