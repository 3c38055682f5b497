/* A batch as the params of a request. */
#pragma once

#include "client/batch/jobs.h"

/* The command line's --force, --device and --priority go to every job that sets none. */
void put_batch(struct client *client, const struct batch *batch, struct q_writer *params);
