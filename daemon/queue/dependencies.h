/* Jobs that start only once others have succeeded. */
#pragma once

#include "daemon/queue/queue.h"

enum { Q_MOST_DEPENDENCIES = 1000 };

/* The paths of a request's inputs, in the form that outputs have, so that the two compare. */
struct q_resolved_inputs {
    const char *paths[Q_MAX_INPUTS];
};

/* Marks as pending each input that the writer's output is, holds or lies in. False if none is. */
bool q_dependencies_mark(struct q_request *request, const struct q_resolved_inputs *resolved,
                         const struct q_request *writer);

/* Notes which of the row's `after` are unfinished, and whether any has failed or is gone. It
 * needs `changes`. */
bool q_dependencies_link(const struct q_queue *queue, struct q_entry *entry,
                         const struct q_job_row *row, struct q_error *err);

/* These touch files, so call them without it. */

/* Links a job that is not in the queue yet, and marks as pending each of its inputs that an
 * unfinished job writes. */
bool q_dependencies_prepare(struct q_queue *queue, struct q_entry *entry,
                            const struct q_job_row *row, struct q_error *err);
bool q_dependencies_resolve(const struct q_request *request, struct q_resolved_inputs *resolved,
                            struct q_arena *arena, struct q_error *err);
