/* What clients can do to jobs. Each call blocks until the change is on disk. */
#pragma once

#include "daemon/queue/queue.h"

typedef bool q_control(struct q_queue *queue, int64_t job, struct q_error *err);
q_control q_control_pause, q_control_resume, q_control_cancel, q_control_retry, q_control_remove;

/* Removes the jobs that ended at least `seconds` ago: the owner's, or with NULL anyone's. */
bool q_control_prune(struct q_queue *queue, const uid_t *owner, int64_t seconds, uint64_t *removed,
                     struct q_error *err);
