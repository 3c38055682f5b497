/* Several evaluations, side by side. */
#pragma once

#include "client/core/client.h"

/* As fetch_jobs, but refuses a job that has no evaluation, or whose figures cannot stand beside the
 * first's. */
const struct q_json *fetch_evaluations(struct client *client);
