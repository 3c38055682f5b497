/* Reading a batch file into the jobs that it stands for. */
#pragma once

#include "client/batch/jobs.h"

struct batch read_batch_file(struct client *client, const char *word);
/* Whether the job's `after` names the step of the earlier one. */
bool comes_after(const struct batch_job *job, const struct batch_job *earlier);
