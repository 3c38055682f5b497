/* Checking a job and adding it to the queue. Models and outputs may be on slow disks, so none is
 * touched while `changes` is held. */
#pragma once

#include "daemon/queue/queue.h"

/* Sets the row's id, to that of an earlier job if one has the same key. The job is on disk when
 * this returns. */
bool q_admission_submit(struct q_queue *queue, struct q_job_row *row, struct q_error *err);
/* Refuses what submitting would refuse, and otherwise prices the job. */
bool q_admission_estimate(struct q_queue *queue, const struct q_job_row *row,
                          struct q_writer *writer, struct q_error *err);

/* The steps of submitting, for a retry or a batch. */

/* Gives a new row its token and its owner's name. */
bool q_admission_name(struct q_job_row *row, struct q_arena *arena, struct q_error *err);
/* Makes the checks that touch files. */
bool q_admission_validate(struct q_queue *queue, struct q_entry *entry, const struct q_job_row *row,
                          struct q_error *err);
/* A new entry that has passed those. */
struct q_entry *q_admission_new_entry(struct q_queue *queue, const struct q_job_row *row,
                                      struct q_error *err);
/* Fills in what validating found: the true name of the row's destination, and its codec. */
void q_admission_complete_row(struct q_job_row *row, const struct q_entry *entry);

/* These need `changes`. The first makes the checks that depend on the other jobs. */
bool q_admission_check(struct q_queue *queue, struct q_entry *entry, const struct q_job_row *row,
                       struct q_error *err);
/* Takes the entry of a row that has been stored. */
void q_admission_add(struct q_queue *queue, struct q_entry *entry, const struct q_job_row *row);
