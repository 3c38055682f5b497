/* Keeping --force from replacing what a delta needs. */
#pragma once

#include "workers/run/job.h"

/* Refuses a destination that is, holds or lies in the base of a delta that the host knows of. */
bool q_spare_bases(const char *destination, const struct q_job_host *host, struct q_arena *arena,
                   struct q_error *err);
