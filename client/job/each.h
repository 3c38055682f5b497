/* Commands that take several job ids. */
#pragma once

#include "client/core/client.h"

/* A `job` of 0 is the latest. */
typedef enum exit_status job_action(struct client *client, int64_t job);

/* Acts on each job that the words name, or with none on the latest, and gives the worst status.
 * One job's trouble does not keep the others from their turn. */
enum exit_status for_each_job(struct client *client, job_action *act);
enum exit_status worse_status(enum exit_status a, enum exit_status b);
/* The jobs that the command's words name, or else the latest, as a list that lasts as long as the
 * client. */
const struct q_json *fetch_jobs(struct client *client);
