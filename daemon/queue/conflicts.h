/* Keeping a new job's output clear of the unfinished jobs. The checks fail with Q_OUTPUT_CONFLICT.
 */
#pragma once

#include "daemon/queue/queue.h"

/* Whether the output would replace something that another job reads. It follows those jobs' links,
 * so call it without `changes`. A job that arrives meanwhile counts as having come later. */
bool q_conflicts_check_inputs(struct q_queue *queue, const struct q_entry *writer,
                              struct q_error *err);
/* Whether another job writes there. It needs `changes`, and touches no file. */
bool q_conflicts_check_outputs(const struct q_queue *queue, const struct q_request *request,
                               struct q_error *err);
/* A path that both would write, or NULL. */
const char *q_conflicts_shared_output(const struct q_request *request,
                                      const struct q_request *other);
