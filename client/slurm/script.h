#pragma once

#include "client/slurm/submission.h"

/* One script. With no argument it submits itself, as an array of parts and as the step that
 * assembles them, and prints the two ids, and then their cluster if sbatch named one. */
void add_slurm_script(const struct submission *submission, struct q_buffer *out);
