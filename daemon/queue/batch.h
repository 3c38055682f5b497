/* Several jobs that are checked together and added together, less those that are done already. */
#pragma once

#include "daemon/queue/dependencies.h"

enum q_step_action { Q_STEP_RUN, Q_STEP_UNFINISHED, Q_STEP_UP_TO_DATE };

struct q_step {
    /* The caller sets these. */
    const char *label;    /* begins each error about it */
    struct q_job_row row; /* its paths, owner and priority */
    const struct q_json *options;
    bool *needs; /* for each earlier step; one whose output it reads is added */

    /* Planning sets these, and the row's id unless the step must run. */
    enum q_step_action action;
    const char *reason;            /* why it must run */
    const struct q_json *estimate; /* of one that must, if its inputs are there to be read */
    struct q_entry *entry;
    struct q_request request; /* its entry's, until the batch is submitted */
    struct q_resolved_inputs inputs;
    int64_t *after;
};

struct q_job_batch {
    struct q_queue *queue;
    sqlite3 *reader;
    struct q_arena *arena;
    const char *file;
    const int64_t *after; /* jobs that every step comes after */
    size_t after_count;
    struct q_step *steps;
    size_t step_count;
};

/* Decides what must run, and refuses the batch if any of that would be refused. */
bool q_job_batch_plan(struct q_job_batch *batch, struct q_error *err);
/* Fails if the new outputs do not fit on their disks together. */
bool q_job_batch_check_space(const struct q_job_batch *batch, struct q_error *err);
/* Adds every step that must run, or none. */
bool q_job_batch_submit(struct q_job_batch *batch, struct q_error *err);
void q_job_batch_close(struct q_job_batch *batch);
