#pragma once

#include "client/slurm/submission.h"

/* Ends the program unless there is room for the parts, and for the output while they are still
 * there. `estimate` is the job's dry run. */
void check_space_for_parts(const struct submission *submission, const struct q_json *estimate);
