#include "daemon/methods/job_row.h"

#include <stdlib.h>

#include "daemon/methods/params.h"
#include "daemon/queue/admission.h"
#include "daemon/queue/dependencies.h"

enum { PRIORITY_LIMIT = 1000000 };

bool q_row_read_paths(struct q_job_row *row, const struct q_json *params, struct q_error *err) {
    const struct q_command *kind = q_job_kind_named(q_json_text(params, "kind", ""), err);
    if (!kind) return false;
    const bool compares = kind->has_reference && kind->has_candidate;
    if (q_json_get(params, compares ? "destination" : "candidate"))
        return q_fail(
            err, Q_INVALID,
            "jobs that compare take a \"candidate\", and jobs that write take a \"destination\"");
    row->kind = kind->name;
    row->source = q_json_text(params, "source", "");
    row->destination = q_json_text(params, compares ? "candidate" : "destination", NULL);
    return true;
}

bool q_row_read_owner(struct q_job_row *row, struct q_call *call, const struct q_json *params,
                      struct q_error *err) {
    const int64_t priority = q_json_integer(params, "priority", 0);
    if (priority < -PRIORITY_LIMIT || priority > PRIORITY_LIMIT)
        return q_fail(err, Q_INVALID, "priority must be from %d to %d", -PRIORITY_LIMIT,
                      PRIORITY_LIMIT);
    if (priority > 0 && !q_call_is_privileged(call, "a priority above 0", err)) return false;
    row->priority = (int)priority;
    row->owner = call->caller->user;
    return q_admission_name(row, &call->arena, err);
}

bool q_row_read_after(const int64_t **after, size_t *count, struct q_call *call,
                      const struct q_json *params, struct q_error *err) {
    const struct q_json *list = q_json_get(params, "after");
    *count = 0;
    if (!q_json_first(list)) return true;
    if (list->count > Q_MOST_DEPENDENCIES)
        return q_fail(err, Q_LIMIT, "a job comes after %d others at most", Q_MOST_DEPENDENCIES);
    int64_t *numbers = q_arena_alloc(&call->arena, list->count, sizeof *numbers, err);
    if (!numbers) return false;
    Q_JSON_EACH (number, list)
        numbers[(*count)++] = strtoll(number->text, NULL, 10);
    *after = numbers;
    return true;
}
