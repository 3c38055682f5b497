/* The method that starts several jobs at once. */
#include "daemon/queue/batch.h"

#include <inttypes.h>

#include "common/endpoint.h"
#include "daemon/methods/handlers.h"
#include "daemon/methods/job_row.h"
#include "daemon/methods/params.h"

static const struct q_field step_fields[] = {
    {.name = "label", .type = Q_FIELD_TEXT},
    {.name = "kind", .type = Q_FIELD_TEXT, .required = true},
    {.name = "source", .type = Q_FIELD_TEXT, .required = true},
    {.name = "destination", .type = Q_FIELD_TEXT},
    {.name = "candidate", .type = Q_FIELD_TEXT},
    {.name = "options", .type = Q_FIELD_OBJECT},
    {.name = "priority", .type = Q_FIELD_INTEGER},
    {.name = "after", .type = Q_FIELD_INTEGERS},
    {0},
};

static const char *const action_names[] = {
    [Q_STEP_RUN] = "run", [Q_STEP_UNFINISHED] = "unfinished", [Q_STEP_UP_TO_DATE] = "up_to_date"};

static bool read_step(struct q_call *call, const struct q_json *params, size_t index,
                      struct q_step *step, struct q_error *err) {
    const int64_t *after;
    size_t after_count;
    if (!q_json_check(params, step_fields, err)) return false;
    if (!q_row_read_paths(&step->row, params, err)) return false;
    if (!q_row_read_owner(&step->row, call, params, err)) return false;
    if (!q_row_read_after(&after, &after_count, call, params, err)) return false;
    step->options = q_json_get(params, "options");
    step->needs = q_arena_alloc(&call->arena, index + 1, sizeof *step->needs, err);
    if (!step->needs) return false;
    for (size_t i = 0; i < after_count; i++) {
        if (after[i] < 0 || after[i] >= (int64_t)index)
            return q_fail(err, Q_INVALID, "%" PRId64 " is not the index of an earlier step",
                          after[i]);
        step->needs[after[i]] = true;
    }
    return true;
}

static bool read_batch(struct q_call *call, struct q_job_batch *batch, struct q_error *err) {
    const struct q_json *steps = q_json_get(call->params, "steps");
    if (steps->count < 1 || steps->count > Q_MOST_STEPS)
        return q_fail(err, Q_LIMIT, "a batch has from 1 to %d jobs", Q_MOST_STEPS);
    if (!q_row_read_after(&batch->after, &batch->after_count, call, call->params, err))
        return false;
    batch->steps = q_arena_alloc(batch->arena, steps->count, sizeof *batch->steps, err);
    if (!batch->steps) return false;
    Q_JSON_EACH (params, steps) {
        const size_t index = batch->step_count++;
        struct q_step *step = &batch->steps[index];
        step->label = q_json_text(params, "label", NULL);
        if (!step->label) step->label = q_arena_printf(batch->arena, err, "step %zu", index);
        if (!step->label) return false;
        if (!read_step(call, params, index, step, err)) return q_fail_in(err, "%s", step->label);
    }
    return true;
}

/* An estimate's lists have a row for each tensor, which is too much for a thousand steps. */
static void put_estimate(const struct q_json *estimate, struct q_writer *result) {
    q_put_object(result, "estimate");
    Q_JSON_EACH (figure, estimate)
        if (figure->type != Q_JSON_ARRAY) q_put_tree(result, figure->key, figure);
    q_put_end(result);
}

static void put_step(const struct q_step *step, size_t index, struct q_writer *result) {
    q_put_object(result, NULL);
    q_put_text(result, "action", action_names[step->action]);
    if (step->row.id) q_put_integer(result, "job", step->row.id);
    if (step->reason) q_put_text(result, "reason", step->reason);
    q_put_array(result, "after");
    for (size_t i = 0; i < index; i++)
        if (step->needs[i]) q_put_count(result, NULL, i);
    q_put_end(result);
    if (step->estimate) put_estimate(step->estimate, result);
    q_put_end(result);
}

/* A dry run goes on past a lack of space, so that its sizes can be seen. */
static bool submit_or_warn(struct q_call *call, struct q_job_batch *batch, struct q_writer *result,
                           struct q_error *err) {
    const bool fits = q_job_batch_check_space(batch, err);
    if (!q_json_flag(call->params, "dry_run")) {
        if (!fits || !q_call_check_caller(call, err)) return false;
        return q_job_batch_submit(batch, err);
    }
    if (!fits && err->code != Q_NO_SPACE) return false;
    q_put_array(result, "notes");
    if (!fits) q_put_text(result, NULL, err->message);
    q_put_end(result);
    return true;
}

bool q_method_batch(struct q_call *call, struct q_writer *result, struct q_error *err) {
    if (!q_call_open_database(call, err)) return false;
    struct q_job_batch batch = {.queue = &call->daemon->queue,
                                .reader = call->database,
                                .arena = &call->arena,
                                .file = q_json_text(call->params, "file", "")};
    if (!q_check_job_path(batch.file, err)) return false;
    if (!read_batch(call, &batch, err)) return false;
    bool ok = q_job_batch_plan(&batch, err);
    if (ok) ok = submit_or_warn(call, &batch, result, err);
    q_job_batch_close(&batch);
    if (!ok) return false;
    q_put_array(result, "steps");
    for (size_t i = 0; i < batch.step_count; i++)
        put_step(&batch.steps[i], i, result);
    q_put_end(result);
    return true;
}
