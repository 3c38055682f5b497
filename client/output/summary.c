#include "client/output/summary.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/output/comparison.h"
#include "client/output/evaluation.h"
#include "client/output/print.h"
#include "client/output/table.h"
#include "common/commands.h"
#include "common/path_text.h"

enum { MOST_GROUPS_SHOWN = 12 };

void print_notes(const struct q_json *holder) {
    Q_JSON_EACH (note, q_json_get(holder, "notes"))
        say("  note: %s", note->text);
}

static void print_headline(const struct q_json *job, const struct q_json *summary) {
    const uint64_t tensors = (uint64_t)q_json_integer(summary, "tensors", 0);
    struct q_buffer line = {0};
    q_buffer_printf(&line, "%s tensor%s", q_count_label(tensors).text, q_plural(tensors));
    if (q_json_integer(summary, "failed", 0))
        q_buffer_printf(&line, ", %s failed", count_at(summary, "failed").text);
    if (q_json_integer(summary, "warned", 0))
        q_buffer_printf(&line, ", %s warned", count_at(summary, "warned").text);
    const struct q_json *diagnoses = q_json_get(summary, "diagnoses");
    Q_JSON_EACH (diagnosis, diagnoses)
        q_buffer_printf(&line, "%s%s %s%s", diagnosis == diagnoses->first ? " (" : "",
                        count_at(diagnoses, diagnosis->key).text, diagnosis->key,
                        diagnosis->next ? ", " : ")");
    say_verdict(q_json_text(job, "verdict", ""), "%s, job %s: %s", q_json_text(job, "kind", ""),
                q_json_text(job, "job", ""), q_buffer_text(&line));
    q_buffer_free(&line);
}

static void print_work(const struct q_json *summary) {
    const double seconds = q_json_real(summary, "seconds", 0);
    const double rate = seconds > 0 ? q_json_real(summary, "processed_bytes", 0) / seconds : 0;
    say("  %s in %s, %s/s", size_at(summary, "processed_bytes").text, q_time_label(seconds).text,
        q_size_label((uint64_t)rate).text);
    if (q_json_integer(summary, "gpu_chunks", 0))
        say("  chunks done on a GPU: %s", count_at(summary, "gpu_chunks").text);
    if (q_json_integer(summary, "resumed_bytes", 0))
        say("  %s more was done before the job was interrupted",
            size_at(summary, "resumed_bytes").text);
}

const char *output_name(const struct q_json *job, const struct q_json *figures,
                        struct q_buffer *text) {
    const char *destination = q_json_text(job, "destination", "");
    const struct q_json *files = q_json_get(figures, "output_files");
    if (!files || files->count < 2) return destination;
    q_buffer_printf(text, "%.*s%s and %zu more", (int)(q_path_name(destination) - destination),
                    destination, files->first->text, files->count - 1);
    return q_buffer_text(text);
}

void add_density(struct q_buffer *out, const struct q_json *figures) {
    const double in_tensors = q_json_real(figures, "bits_per_weight", NAN);
    if (isnan(in_tensors)) return;
    /* A job of an earlier version has only the tensors' figure. */
    const double in_all = q_json_real(figures, "true_bits_per_weight", in_tensors);
    q_buffer_printf(out, ", %.2f bits per weight", in_all);
}

static void print_output(const struct q_json *job, const struct q_json *summary) {
    const char *kind = q_json_text(job, "kind", "");
    const double input = q_json_real(summary, "input_bytes", 0),
                 output = q_json_real(summary, "output_bytes", 0);
    const struct q_command *command = q_command_named(kind);
    if (!command || !command->writes) return;
    struct q_buffer text = {0}, density = {0};
    add_density(&density, summary);
    const char *name = output_name(job, summary, &text);
    if (!q_json_get(summary, "output_bytes"))
        say("  nothing was written");
    else if (strcmp(kind, "compress") == 0)
        say("  wrote %s: %s, %.1f%% of the source%s", name, size_at(summary, "output_bytes").text,
            100 * output / input, q_buffer_text(&density));
    else
        say("  wrote %s: %s%s", name, size_at(summary, "output_bytes").text,
            q_buffer_text(&density));
    q_buffer_free(&text);
    q_buffer_free(&density);
    if (q_json_get(summary, "base") && q_json_get(summary, "output_bytes"))
        say("  it is a delta, and cannot be read without %s", q_json_text(summary, "base", ""));
}

static void print_model_error(const struct q_json *job, const struct q_json *summary) {
    const double relative_mse = q_json_real(summary, "relative_mse", NAN);
    if (isnan(relative_mse)) return;
    const uint64_t compared = (uint64_t)q_json_integer(summary, "compared_tensors", 0);
    const bool is_selection = q_json_first(q_json_get(q_json_get(job, "options"), "only"));
    struct q_buffer line = {0};
    if (!is_selection && compared == (uint64_t)q_json_integer(summary, "tensors", 0))
        q_buffer_add_text(&line, "the whole model");
    else
        q_buffer_printf(&line, "the %s compared tensor%s", q_count_label(compared).text,
                        q_plural(compared));
    if (relative_mse == 0)
        say("  error of %s: none", q_buffer_text(&line));
    else
        say("  error of %s: relative MSE %.2e, cosine %.6f", q_buffer_text(&line), relative_mse,
            q_json_real(summary, "cosine", NAN));
    q_buffer_free(&line);
}

static void print_substitutions(const struct q_json *summary) {
    Q_JSON_EACH (substitution, q_json_get(summary, "substitutions")) {
        const uint64_t tensors = (uint64_t)q_json_integer(substitution, "tensors", 0);
        say("  %s tensor%s got %s, because %s does not fit the row length",
            q_count_label(tensors).text, q_plural(tensors),
            q_json_text(substitution, "written", ""), q_json_text(substitution, "asked", ""));
    }
}

static void print_fault(const struct q_json *group) {
    const int64_t count = q_json_integer(group, "count", 0), of = q_json_integer(group, "of", 0);
    const char *verdict = q_json_text(group, "verdict", ""),
               *diagnosis = q_json_text(group, "diagnosis", ""),
               *module = q_json_text(group, "module", "other tensors"),
               *cause = q_json_text(group, "cause", NULL);
    struct q_buffer first = {0}, which = {0};
    add_subject(&first, group);
    if (count == 1)
        q_buffer_add_text(&which, q_buffer_text(&first));
    else if (!q_json_get(group, "module"))
        q_buffer_printf(&which, "%s %s", count_at(group, "count").text, module);
    else if (count == of)
        q_buffer_printf(&which, "all %s %s", count_at(group, "count").text, module);
    else
        q_buffer_printf(&which, "%s of %s %s", count_at(group, "count").text,
                        count_at(group, "of").text, module);
    say("  %s  %s: %s%s%s%s", verdict, q_buffer_text(&which), diagnosis,
        cause ? " (likely cause: " : "", cause ? cause : "", cause ? ")" : "");
    say("        %s%s%s", count > 1 ? q_buffer_text(&first) : "", count > 1 ? ": " : "",
        q_json_text(group, "detail", ""));
    q_buffer_free(&first);
    q_buffer_free(&which);
}

static void print_worst_tensors(const struct q_json *job) {
    const bool has_products = q_json_flag(q_json_get(job, "options"), "matmul");
    const struct column products = {
        .key = "matmul_relative_error", .heading = "matmul error", .cell = CELL_ERROR};
    const struct column columns[] = {
        {.heading = "worst tensors", .add = add_subject},
        {.key = "cosine", .cell = CELL_COSINE},
        {.key = "relative_mse", .heading = "rel. MSE", .cell = CELL_ERROR},
        {.key = "max_abs_error", .heading = "max error", .cell = CELL_ERROR},
        has_products ? products : (struct column){0},
        {0},
    };
    print_indented_table(columns, q_json_get(job, "worst"));
}

/* `flagged` is how many results failed or warned. */
static void print_faults(const struct q_json *job, const struct q_json *summary, int64_t flagged) {
    int64_t shown = 0, groups = 0;
    Q_JSON_EACH (group, q_json_get(summary, "faults")) {
        if (groups == MOST_GROUPS_SHOWN) break;
        print_fault(group);
        groups++;
        shown += q_json_integer(group, "count", 0);
    }
    if (flagged > shown)
        say("  and %" PRId64 " more: qctl results %s --worst %" PRId64, flagged - shown,
            q_json_text(job, "job", ""), flagged);
}

void print_summary(const struct q_json *job) {
    const struct q_json *summary = q_json_get(job, "summary");
    const struct q_command *kind = q_command_named(q_json_text(job, "kind", ""));
    const struct q_json *comparison = q_json_get(summary, "comparison");
    const bool runs_model = kind && kind->runs_model;
    if (runs_model)
        say_verdict(q_json_text(job, "verdict", ""), "%s, job %s, in %s", kind->name,
                    q_json_text(job, "job", ""),
                    q_time_label(q_json_real(summary, "seconds", 0)).text);
    else if (comparison)
        print_comparison_headline(job);
    else
        print_headline(job, summary);
    if (!runs_model) print_work(summary);
    print_evaluation(summary);
    print_calibration(summary);
    print_output(job, summary);
    /* What failed matters more than the mean error, and comes before it. */
    const bool has_failed = q_json_integer(summary, "failed", 0) > 0;
    if (!has_failed) print_model_error(job, summary);
    print_substitutions(summary);
    const struct q_json *kept = q_json_get(summary, "kept_bytes");
    Q_JSON_EACH (reason, kept)
        say("  kept %s exactly: %s", size_at(kept, reason->key).text, reason->key);
    print_notes(summary);
    if (q_json_flag(summary, "another_model"))
        say("  Most tensors differ a little, norms too. This looks like another model, such as a "
            "fine-tune, and not like a conversion.");
    const int64_t flagged =
        q_json_integer(summary, "failed", 0) + q_json_integer(summary, "warned", 0);
    if (flagged) print_faults(job, summary, flagged);
    if (has_failed) print_model_error(job, summary);
    if (comparison)
        print_comparison(comparison);
    else if (!flagged)
        print_worst_tensors(job);
}
