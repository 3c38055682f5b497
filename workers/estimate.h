/* What a job will take, from its real plan and the real coding of a small sample. */
#pragma once

#include "workers/run/job.h"

/* The most that the output can take, if that is within `available`. Otherwise an estimate. */
bool q_job_output_bytes(const struct q_job *job, const struct q_plan *plan, uint64_t available,
                        uint64_t *bytes, struct q_error *err);
/* Refuses a plan whose output will not fit where it goes. */
bool q_job_check_space(const struct q_job *job, struct q_plan *plan, struct q_error *err);
/* Prices the job without writing anything, as members of a JSON object. */
bool q_job_estimate(const struct q_job *job, struct q_writer *writer, struct q_error *err);
