/* The unfinished jobs, and which of them run. Each running job has a thread that drives it. */
#pragma once

#include "config/config.h"
#include "daemon/queue/entry.h"

enum { Q_MOST_CRASHES = 3 };

/* Changing the entries takes both locks, `changes` first. Reading them takes either. */
struct q_queue {
    const struct q_config *config;
    struct q_store *store;
    struct q_pool *pool;
    struct q_gpus *gpus;
    struct q_budget budget;
    struct q_runner_settings runner;
    const char *journals;
    _Atomic int64_t max_running_jobs;
    _Atomic double checkpoint_seconds;
    pthread_mutex_t changes; /* held across the store's writes, so never taken by the loop thread */
    pthread_mutex_t lock;    /* held for moments */
    pthread_cond_t moved;    /* with `lock`: some job changed state */
    struct q_entry *entries; /* oldest first */
    atomic_bool stopping;
};

void q_queue_init(struct q_queue *queue, const struct q_config *config, struct q_store *store,
                  struct q_pool *pool, struct q_gpus *gpus, const char *journals);
/* Stops the running jobs, which keep their place for the next daemon, and frees the rest. */
void q_queue_close(struct q_queue *queue);

struct q_progress {
    int64_t job;
    const char *kind;
    enum q_state state;
    uint64_t bytes_done, bytes_total;
};

/* These two do not block. The first is false if the job is not, or no longer, unfinished. */
bool q_queue_progress(struct q_queue *queue, int64_t job, struct q_progress *progress);
/* Counts the jobs in each state, and describes up to `most` running ones. */
void q_queue_census(struct q_queue *queue, size_t counts[Q_STATES], struct q_progress *running,
                    size_t most);

/* Returns once the job has ended, or q_seconds_now reaches `deadline`. */
void q_queue_wait(struct q_queue *queue, int64_t job, double deadline);

/* Free it with q_entry_free unless it is added to the queue. */
struct q_entry *q_queue_new_entry(struct q_queue *queue, const struct q_job_row *row,
                                  struct q_error *err);

/* The rest need `changes`. */

struct q_entry *q_queue_find(const struct q_queue *queue, int64_t job);
void q_queue_add(struct q_queue *queue, struct q_entry *entry);
void q_queue_remove(struct q_queue *queue, struct q_entry *entry);
void q_queue_set_state(struct q_queue *queue, struct q_entry *entry, enum q_state state);
void q_queue_set_ending(struct q_queue *queue, struct q_entry *entry, bool ending);
/* Ends and removes a job that is not running. Lets go of `changes` while it removes the files. */
void q_queue_fail_job(struct q_queue *queue, struct q_entry *entry, const struct q_error *failure);
/* Starts what should run, cancels what never can, and stops a running job if a more urgent one is
 * waiting. It may let go of `changes` meanwhile. */
void q_queue_schedule(struct q_queue *queue);
/* Returns the job once it is neither running nor ending, or NULL if it ended first. Lets go of
 * `changes` while it waits. */
struct q_entry *q_queue_halt(struct q_queue *queue, int64_t job, enum q_stop how);
