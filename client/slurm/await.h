#pragma once

#include "client/slurm/submission.h"

/* Shows the parts' progress until the assembly has ended, and gives the job that it wrote, or NULL
 * if it wrote none. Ctrl-C cancels the submission, and ends the program. */
const struct q_json *await_submission(const struct submission *submission);
