/* Methods that start jobs. */
#include <string.h>

#include "daemon/methods/handlers.h"
#include "daemon/methods/job_row.h"
#include "daemon/methods/replies.h"
#include "daemon/queue/admission.h"
#include "workers/parts/parts.h"

static bool submit_or_price(struct q_call *call, struct q_job_row *row, struct q_writer *result,
                            struct q_error *err) {
    struct q_queue *queue = &call->daemon->queue;
    if (!q_json_flag(call->params, "dry_run")) {
        if (!q_admission_submit(queue, row, err)) return false;
        return q_put_job(call, row->id, result, err);
    }
    q_put_flag(result, "dry_run", true);
    q_put_text(result, "kind", row->kind);
    q_put_text(result, "source", row->source);
    q_put_text(result, "destination", row->destination);
    return q_admission_estimate(queue, row, result, err);
}

/* Adds what the call says of the job, and closes `options`. */
static bool submit(struct q_call *call, struct q_job_row row, struct q_writer *options,
                   struct q_writer *result, struct q_error *err) {
    q_put_end(options);
    row.options = options->text.data;
    row.key = q_json_text(call->params, "key", NULL);
    bool ok = q_buffer_ok(&options->text, err);
    if (ok) ok = q_row_read_owner(&row, call, call->params, err);
    if (ok) ok = q_row_read_after(&row.after, &row.after_count, call, call->params, err);
    if (ok) ok = submit_or_price(call, &row, result, err);
    q_writer_close(options);
    return ok;
}

static void begin_options(const struct q_call *call, struct q_writer *options) {
    q_writer_open(options);
    q_put_object(options, NULL);
    Q_JSON_EACH (option, q_json_get(call->params, "options"))
        q_put_tree(options, option->key, option);
}

bool q_method_submit(struct q_call *call, struct q_writer *result, struct q_error *err) {
    struct q_job_row row = {0};
    if (!q_row_read_paths(&row, call->params, err)) return false;
    struct q_writer options;
    begin_options(call, &options);
    return submit(call, row, &options, result, err);
}

bool q_method_assemble(struct q_call *call, struct q_writer *result, struct q_error *err) {
    const char *directory = q_json_text(call->params, "parts", "");
    if (*directory != '/')
        return q_fail(err, Q_INVALID, "\"%s\" must be an absolute path", directory);
    const struct q_json *job = q_parts_find_job(directory, &call->arena, err),
                        *given = q_json_get(call->params, "options");
    if (!job) return false;
    struct q_writer options;
    begin_options(call, &options);
    q_put_text(&options, "parts", directory);
    Q_JSON_EACH (option, q_json_get(job, "options"))
        if (option->key && !q_json_get(given, option->key) && strcmp(option->key, "parts") != 0 &&
            strcmp(option->key, "device") != 0 && strcmp(option->key, Q_VISIBILITY_KEY) != 0)
            q_put_tree(&options, option->key, option);
    const struct q_job_row row = {.kind = q_json_text(job, "kind", ""),
                                  .source = q_json_text(job, "source", ""),
                                  .destination = q_json_text(job, "second", NULL)};
    return submit(call, row, &options, result, err);
}
