/* What a batch came to, with one row for each model that it wrote or judged. */
#pragma once

#include "client/batch/jobs.h"

/* A job of the batch: the daemon's plan for it, and how it ended. */
struct batch_result {
    const struct q_json *step, *job;
};

/* A job that was cancelled because another of the batch failed has that one's status. */
enum exit_status status_in_batch(const struct batch_result *results, size_t index);
/* The members of the batch's JSON object. */
void put_outcome(const struct batch *batch, const struct batch_result *results,
                 struct q_writer *out);
