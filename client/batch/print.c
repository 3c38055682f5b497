#include "client/batch/print.h"

#include <string.h>

#include "client/output/print.h"
#include "client/output/summary.h"
#include "client/output/table.h"
#include "common/numbers.h"

static size_t count_with(const struct q_json *rows, const char *key, const char *value) {
    size_t count = 0;
    Q_JSON_EACH (row, rows)
        count += strcmp(q_json_text(row, key, ""), value) == 0;
    return count;
}

static void add_action(struct q_buffer *out, const struct q_json *step) {
    const char *action = q_json_text(step, "action", ""), *job = q_json_text(step, "job", "");
    if (strcmp(action, "run") == 0)
        q_buffer_printf(out, "yes, as %s", q_json_text(step, "reason", ""));
    else if (strcmp(action, "unfinished") == 0)
        q_buffer_printf(out, "job %s is at it already", job);
    else
        q_buffer_printf(out, "no, job %s is up to date", job);
}

static void add_estimated_size(struct q_buffer *out, const struct q_json *step) {
    q_buffer_add_text(out, size_at(q_json_get(step, "estimate"), "output_bytes").text);
}

void print_batch_plan(const struct q_json *plan) {
    static const struct column columns[] = {
        {.key = "kind", .heading = "job"},
        {.key = "name", .heading = "of"},
        {.heading = "about", .add = add_estimated_size},
        {.heading = "would run", .add = add_action},
        {0},
    };
    const struct q_json *steps = q_json_get(plan, "steps");
    uint64_t bytes = 0;
    Q_JSON_EACH (step, steps)
        bytes += (uint64_t)q_json_integer(q_json_get(step, "estimate"), "output_bytes", 0);
    say("Dry run of a batch: nothing was written. %zu of %zu job%s would run, and write about %s.",
        count_with(steps, "action", "run"), steps->count, q_plural(steps->count),
        q_size_label(bytes).text);
    print_indented_table(columns, steps);
    print_notes(plan);
}

static void add_divergence(struct q_buffer *out, const struct q_json *row) {
    if (q_json_get(row, "kl_mean"))
        q_buffer_printf(out, "%.4g", q_json_real(row, "kl_mean", 0));
    else if (q_json_get(row, "hidden_cosine"))
        q_buffer_printf(out, "cosine %.6f", q_json_real(row, "hidden_cosine", 0));
    else
        q_buffer_add_text(out, "-");
}

static void add_result(struct q_buffer *out, const struct q_json *row) {
    q_buffer_printf(out, "%s%s", q_json_text(row, "result", ""),
                    q_json_flag(row, "up_to_date") ? " (up to date)" : "");
}

/* The first cause is enough here, as `qctl show` has the rest. */
static void print_trouble(const struct q_json *job) {
    const struct q_json *fault = q_json_first(q_json_get(q_json_get(job, "summary"), "faults"));
    const struct q_json *error = q_json_get(job, "error");
    const char *ending = q_json_text(job, "verdict", q_json_text(job, "state", ""));
    if (strcmp(ending, "pass") == 0) return;
    say("  %s  job %s, %s of %s", ending, q_json_text(job, "job", ""), q_json_text(job, "kind", ""),
        q_json_text(job, "name", ""));
    if (error) say("        %s", q_json_text(error, "message", ""));
    if (error || !fault) return;
    struct q_buffer subject = {0};
    add_subject(&subject, fault);
    say("        %s: %s: %s", q_buffer_text(&subject), q_json_text(fault, "diagnosis", ""),
        q_json_text(fault, "detail", ""));
    q_buffer_free(&subject);
}

static bool has_several_texts(const struct q_json *outputs) {
    const char *first = NULL;
    Q_JSON_EACH (row, outputs) {
        const char *hash = q_json_text(row, "text_hash", NULL);
        if (!first) first = hash;
        if (hash && strcmp(hash, first) != 0) return true;
    }
    return false;
}

static void print_headline(const struct q_json *outcome, const struct q_json *jobs) {
    static const struct {
        const char *key, *value, *words;
    } counts[] = {{"action", "up_to_date", "up to date"},
                  {"verdict", "warn", "warned"},
                  {"verdict", "fail", "found faults"},
                  {"state", "failed", "could not be done"},
                  {"state", "cancelled", "cancelled"}};
    struct q_buffer line = {0};
    for (size_t i = 0; i < Q_COUNT(counts); i++) {
        const size_t count = count_with(jobs, counts[i].key, counts[i].value);
        if (count) q_buffer_printf(&line, ", %zu %s", count, counts[i].words);
    }
    say_verdict(q_json_text(outcome, "result", ""), "batch of %zu job%s%s", jobs->count,
                q_plural(jobs->count), q_buffer_text(&line));
    q_buffer_free(&line);
}

void print_batch_outcome(const struct q_json *outcome) {
    static const struct column columns[] = {
        {.key = "name", .heading = "output"},
        {.key = "bytes", .heading = "size", .cell = CELL_SIZE},
        {.key = "bits_per_weight", .heading = "bits", .cell = CELL_BITS},
        {.key = "relative_mse", .heading = "rel. MSE", .cell = CELL_ERROR},
        {.heading = "KL", .add = add_divergence},
        {.heading = "result", .add = add_result},
        {0},
    };
    const struct q_json *jobs = q_json_get(outcome, "jobs");
    print_headline(outcome, jobs);
    Q_JSON_EACH (job, jobs)
        print_trouble(job);
    print_indented_table(columns, q_json_get(outcome, "outputs"));
    if (has_several_texts(q_json_get(outcome, "outputs")))
        say("  note: the outputs were run on different tokens, so their KL cannot all be compared");
}
