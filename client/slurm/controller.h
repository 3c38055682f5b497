/* Slurm's own commands: sbatch, squeue and scancel. */
#pragma once

#include "client/slurm/submission.h"

/* Saves the script in the submission's directory, runs it, and sets the submission's ids. */
void submit_script(struct submission *submission, const struct q_buffer *script);
/* Whether the assembly is still waiting or running. */
bool is_still_queued(const struct submission *submission);
bool cancel_submission(const struct submission *submission);
