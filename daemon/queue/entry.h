/* An unfinished job: its stored row, turned into one that can run. */
#pragma once

#include "daemon/store/jobs.h"

enum q_state { Q_QUEUED, Q_RUNNING, Q_PAUSED, Q_STATES };

extern const char *const q_state_names[Q_STATES];

struct q_entry {
    struct q_entry *next;
    struct q_queue *queue;
    struct q_store *store;
    int64_t id;
    enum q_state state;
    /* Callers that are waiting to pause or cancel it. It must not start meanwhile. */
    atomic_uint holds;
    bool ending;    /* its files are being removed, by a thread that has let go of the queue */
    bool succeeded; /* it ended with exit status 0 */
    bool is_in_batch;
    int64_t crashes;
    int64_t *waiting_for; /* unfinished jobs that must succeed before it starts */
    size_t waiting_count, waiting_capacity;
    int64_t blocked_by; /* one that did not succeed, or 0 */
    struct q_job job;
    struct q_arena arena;
};

/* Checks and copies the row. The job still needs its workers: see q_queue_new_entry. */
struct q_entry *q_entry_new(struct q_store *store, const char *journals,
                            const struct q_job_row *row, struct q_error *err);
void q_entry_free(struct q_entry *entry);

/* The jobs that it waits for. Once it is in the queue, these need the queue's `changes`. */
bool q_entry_reserve_waits(struct q_entry *entry, size_t more, struct q_error *err);
/* Room must have been reserved. */
void q_entry_wait_for(struct q_entry *entry, int64_t job);
bool q_entry_waits_for(const struct q_entry *entry, int64_t job);
void q_entry_note_end(struct q_entry *entry, const struct q_entry *ended);
