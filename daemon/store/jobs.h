/* The table of jobs. */
#pragma once

#include <sys/types.h>

#include "daemon/store/store.h"
#include "workers/execute.h"

/* Of the daemon, while a job ran. */
struct q_deaths {
    int64_t crashes, without_progress;
    int64_t progress; /* at the last one */
};

/* A job as submitted. */
struct q_job_row {
    int64_t id;
    const char *kind, *source, *destination, *codec, *options, *key, *token, *state, *verdict;
    int priority;
    struct q_user owner;
    const char *owner_name; /* only for adding it */
    struct q_deaths deaths;
    /* The jobs that it comes after. A stored row leaves out those that have succeeded. */
    const int64_t *after;
    size_t after_count;
    const char *batch;     /* the file of the batch that it belongs to, or NULL */
    uint64_t request_hash; /* only for adding a job of a batch */
};

/* Visits the job with this id or, given 0, every unfinished job. */
typedef bool q_job_visitor(void *context, const struct q_job_row *job, struct q_error *err);
bool q_store_each_job(const struct q_store *store, int64_t id, q_job_visitor *visit, void *context,
                      struct q_error *err);
/* Sets `id` to 0 if there is no such job. */
bool q_store_job_with_key(const struct q_store *store, uid_t owner, const char *key, int64_t *id,
                          struct q_error *err);

/* For use inside a transaction. Sets the row's id. */
bool q_store_insert_job(struct q_store *store, struct q_job_row *row, struct q_error *err);

/* These are on disk when they return. */
bool q_store_add_job(struct q_store *store, struct q_job_row *row, struct q_error *err);
/* Also forgets how the job ended, if it had. */
bool q_store_set_state(struct q_store *store, int64_t job, const char *state, struct q_error *err);
/* With the outcome if it is done, or else with the failure. */
bool q_store_end_job(struct q_store *store, int64_t job, const struct q_outcome *outcome,
                     const struct q_error *failure, struct q_error *err);
bool q_store_remove_job(struct q_store *store, int64_t job, struct q_error *err);
bool q_store_requeue(struct q_store *store, int64_t job, struct q_deaths deaths,
                     struct q_error *err);
/* Removes a batch of the jobs that ended at least `seconds` ago: the owner's, or with NULL
 * anyone's. */
bool q_store_prune(struct q_store *store, const uid_t *owner, int64_t seconds, uint64_t *removed,
                   struct q_error *err);

/* These may be lost to a power cut. */
bool q_store_start_run(struct q_store *store, int64_t job, struct q_error *err);
bool q_store_mark_awaited(struct q_store *store, int64_t job, uid_t by, struct q_error *err);
