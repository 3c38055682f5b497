/* A lossy codec cannot take a NaN, or a value beyond its range. A plan assumes that there is none.
 * When a chunk shows otherwise, one pass finds every such tensor, and the job is planned again. */
#pragma once

#include "workers/jobs/job.h"

/* Whether a chunk with these sums can be coded so. */
bool q_coding_takes(const struct q_coding *coding, const struct q_sums *sums);
bool q_survey_values(const struct q_values *values, struct q_sums *sums, struct q_scratch *scratch,
                     struct q_error *err);

/* Marks the reference's tensors that are `unfit` for their items' codings, and plans again. */
bool q_look_and_replan(struct q_plan *plan, const struct q_team *team, struct q_budget *budget,
                       struct q_error *err);
