/* Models and outputs may be on slow disks, so none is touched while `changes` is held. */
#include "daemon/queue/control.h"

#include <inttypes.h>
#include <string.h>

#include "common/log.h"
#include "daemon/queue/admission.h"
#include "daemon/store/directories.h"

static void schedule_and_unlock(struct q_queue *queue) {
    q_queue_schedule(queue);
    pthread_mutex_unlock(&queue->changes);
}

/* A change to one job, which is made while `changes` is held. */
static bool change(struct q_queue *queue, q_control *make, int64_t job, struct q_error *err) {
    pthread_mutex_lock(&queue->changes);
    const bool ok = make(queue, job, err);
    schedule_and_unlock(queue);
    return ok;
}

static bool fail_ended(int64_t job, const char *verb, struct q_error *err) {
    return q_fail(err, Q_WRONG_STATE, "job %" PRId64 " has ended, so there is nothing to %s", job,
                  verb);
}

static bool check_ended(const struct q_queue *queue, int64_t job, struct q_error *err) {
    const struct q_entry *entry = q_queue_find(queue, job);
    return !entry ||
           q_fail(err, Q_WRONG_STATE, "job %" PRId64 " is %s; wait for it, or cancel it first", job,
                  q_state_names[entry->state]);
}

static bool move_to(struct q_queue *queue, struct q_entry *entry, enum q_state state,
                    struct q_error *err) {
    if (!q_store_set_state(queue->store, entry->id, q_state_names[state], err)) return false;
    q_queue_set_state(queue, entry, state);
    return true;
}

static bool pause_job(struct q_queue *queue, int64_t job, struct q_error *err) {
    struct q_entry *entry = q_queue_halt(queue, job, Q_STOP_AND_KEEP);
    if (!entry) return fail_ended(job, "pause", err);
    return move_to(queue, entry, Q_PAUSED, err);
}

static bool resume_job(struct q_queue *queue, int64_t job, struct q_error *err) {
    struct q_entry *entry = q_queue_find(queue, job);
    if (!entry || entry->ending) return fail_ended(job, "resume", err);
    if (entry->state != Q_PAUSED) return true;
    return move_to(queue, entry, Q_QUEUED, err);
}

static bool cancel_job(struct q_queue *queue, int64_t job, struct q_error *err) {
    static const struct q_error cancelled = {.code = Q_CANCELLED,
                                             .message = "the job was cancelled"};
    struct q_entry *entry = q_queue_halt(queue, job, Q_STOP_AND_DROP);
    if (!entry) return fail_ended(job, "cancel", err);
    q_queue_set_ending(queue, entry, true);
    schedule_and_unlock(queue);
    if (!q_job_discard(&entry->job, err))
        q_log(Q_LOG_ERROR, "job %" PRId64 ": %s", job, err->message);
    pthread_mutex_lock(&queue->changes);
    if (!q_store_end_job(queue->store, job, NULL, &cancelled, err)) {
        q_queue_set_ending(queue, entry, false);
        return false;
    }
    q_log(Q_LOG_INFO, "job %" PRId64 " cancelled", job);
    q_queue_remove(queue, entry);
    return true;
}

static bool remove_job(struct q_queue *queue, int64_t job, struct q_error *err) {
    if (!check_ended(queue, job, err)) return false;
    return q_store_remove_job(queue->store, job, err);
}

bool q_control_pause(struct q_queue *queue, int64_t job, struct q_error *err) {
    return change(queue, pause_job, job, err);
}

bool q_control_resume(struct q_queue *queue, int64_t job, struct q_error *err) {
    return change(queue, resume_job, job, err);
}

bool q_control_cancel(struct q_queue *queue, int64_t job, struct q_error *err) {
    return change(queue, cancel_job, job, err);
}

bool q_control_remove(struct q_queue *queue, int64_t job, struct q_error *err) {
    return change(queue, remove_job, job, err);
}

struct retry {
    struct q_queue *queue;
    struct q_entry *entry; /* from when it is valid until it is queued */
};

static bool check_unsuccessful(const struct q_job_row *row, struct q_error *err) {
    return !row->verdict || strcmp(row->verdict, q_verdict_names[Q_FAIL]) == 0 ||
           q_fail(err, Q_WRONG_STATE, "job %" PRId64 " succeeded; submit a new job to do it again",
                  row->id);
}

static bool validate_again(void *context, const struct q_job_row *row, struct q_error *err) {
    struct retry *retry = context;
    if (!check_unsuccessful(row, err)) return false;
    retry->entry = q_admission_new_entry(retry->queue, row, err);
    return retry->entry != NULL;
}

/* While it was validated, another client may have retried or removed the job. */
static bool queue_again(void *context, const struct q_job_row *row, struct q_error *err) {
    struct retry *retry = context;
    struct q_queue *queue = retry->queue;
    if (!check_ended(queue, row->id, err)) return false;
    if (!check_unsuccessful(row, err)) return false;
    if (!q_admission_check(queue, retry->entry, row, err)) return false;
    if (retry->entry->blocked_by)
        return q_fail(err, Q_WRONG_STATE,
                      "job %" PRId64 " runs after job %" PRId64
                      ", which has not succeeded; retry that one first",
                      row->id, retry->entry->blocked_by);
    if (!q_store_set_state(queue->store, row->id, q_state_names[Q_QUEUED], err)) return false;
    retry->entry->crashes = 0;
    q_queue_add(queue, retry->entry);
    retry->entry = NULL;
    return true;
}

bool q_control_retry(struct q_queue *queue, int64_t job, struct q_error *err) {
    struct retry retry = {.queue = queue};
    pthread_mutex_lock(&queue->changes);
    bool ok = check_ended(queue, job, err);
    pthread_mutex_unlock(&queue->changes);
    if (ok) ok = q_store_each_job(queue->store, job, validate_again, &retry, err);
    if (ok && retry.entry) {
        pthread_mutex_lock(&queue->changes);
        ok = q_store_each_job(queue->store, job, queue_again, &retry, err);
        schedule_and_unlock(queue);
    }
    q_entry_free(retry.entry);
    return ok;
}

bool q_control_prune(struct q_queue *queue, const uid_t *owner, int64_t seconds, uint64_t *removed,
                     struct q_error *err) {
    *removed = 0;
    for (uint64_t batch = 1; batch && !queue->stopping; *removed += batch) {
        pthread_mutex_lock(&queue->changes);
        const bool ok = q_store_prune(queue->store, owner, seconds, &batch, err);
        pthread_mutex_unlock(&queue->changes);
        if (!ok) return false;
    }
    return q_store_prune_directories(queue->store, err);
}
