/* Running one part of a job: the same plan and the same pass, but into a spool of its own. */
#pragma once

#include "workers/run/job.h"

struct q_part_outcome {
    uint64_t bytes, resumed_bytes, data_bytes;
    double seconds;
};

/* As q_job_output_bytes, which lies in the layer above. */
typedef bool q_output_sizer(const struct q_job *job, const struct q_plan *plan, uint64_t available,
                            uint64_t *bytes, struct q_error *err);

/* Does what is left of the job's part, waiting while another process is at it. It uses neither the
 * token, the journal's path nor the host's store. Fails with Q_STOPPED if told to stop. */
bool q_job_run_part(struct q_job *job, q_output_sizer *output_bytes, struct q_part_outcome *outcome,
                    struct q_error *err);
