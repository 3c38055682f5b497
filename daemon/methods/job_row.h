/* A new job's row, from the params of a call. Its text is in the call's arena. */
#pragma once

#include "daemon/rpc/call.h"
#include "daemon/store/jobs.h"

/* Reads `kind`, `source`, and `destination` or `candidate`. */
bool q_row_read_paths(struct q_job_row *row, const struct q_json *params, struct q_error *err);
/* Reads `priority`, and makes the caller the owner. */
bool q_row_read_owner(struct q_job_row *row, struct q_call *call, const struct q_json *params,
                      struct q_error *err);
/* Reads a list of whole numbers. */
bool q_row_read_after(const int64_t **after, size_t *count, struct q_call *call,
                      const struct q_json *params, struct q_error *err);
