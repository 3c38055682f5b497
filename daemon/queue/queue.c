#include "daemon/queue/queue.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/threads.h"

void q_queue_init(struct q_queue *queue, const struct q_config *config, struct q_store *store,
                  struct q_pool *pool, struct q_gpus *gpus, const char *journals) {
    *queue = (struct q_queue){
        .config = config, .store = store, .pool = pool, .gpus = gpus, .journals = journals};
    q_budget_init(&queue->budget);
    pthread_mutex_init(&queue->changes, NULL);
    pthread_mutex_init(&queue->lock, NULL);
    q_condition_init(&queue->moved);
}

struct q_entry *q_queue_new_entry(struct q_queue *queue, const struct q_job_row *row,
                                  struct q_error *err) {
    struct q_entry *entry = q_entry_new(queue->store, queue->journals, row, err);
    if (!entry) return NULL;
    entry->queue = queue;
    entry->job.for_group = queue->config->group != NULL;
    entry->job.pool = queue->pool;
    entry->job.gpus = queue->gpus;
    entry->job.budget = &queue->budget;
    entry->job.runner = &queue->runner;
    return entry;
}

struct q_entry *q_queue_find(const struct q_queue *queue, int64_t job) {
    struct q_entry *entry = queue->entries;
    while (entry && entry->id != job)
        entry = entry->next;
    return entry;
}

static void announce_and_unlock(struct q_queue *queue) {
    pthread_cond_broadcast(&queue->moved);
    pthread_mutex_unlock(&queue->lock);
}

static struct q_entry **link_to(struct q_queue *queue, const struct q_entry *entry) {
    struct q_entry **link = &queue->entries;
    while (*link != entry)
        link = &(*link)->next;
    return link;
}

void q_queue_add(struct q_queue *queue, struct q_entry *entry) {
    pthread_mutex_lock(&queue->lock);
    *link_to(queue, NULL) = entry;
    pthread_mutex_unlock(&queue->lock);
}

void q_queue_remove(struct q_queue *queue, struct q_entry *entry) {
    pthread_mutex_lock(&queue->lock);
    *link_to(queue, entry) = entry->next;
    for (struct q_entry *other = queue->entries; other; other = other->next)
        q_entry_note_end(other, entry);
    announce_and_unlock(queue);
    q_entry_free(entry);
}

void q_queue_set_state(struct q_queue *queue, struct q_entry *entry, enum q_state state) {
    pthread_mutex_lock(&queue->lock);
    entry->state = state;
    announce_and_unlock(queue);
}

void q_queue_set_ending(struct q_queue *queue, struct q_entry *entry, bool ending) {
    pthread_mutex_lock(&queue->lock);
    entry->ending = ending;
    announce_and_unlock(queue);
}

static void log_error(const struct q_entry *entry, const struct q_error *err) {
    q_log(Q_LOG_ERROR, "job %" PRId64 ": %s", entry->id, err->message);
}

/* Twice, as what made a job fail may be a passing fault that is still there. */
static void discard(const struct q_entry *entry) {
    struct q_error err;
    for (int tries = 0; tries < 2; tries++) {
        if (q_job_discard(&entry->job, &err)) return;
        log_error(entry, &err);
    }
}

/* A published output's journal stays until the store knows of it, so that a crash in between
 * cannot make the job trip over its own output. Anything else goes first, to free the disk. */
static void end_job(struct q_entry *entry, const struct q_outcome *outcome,
                    const struct q_error *failure) {
    struct q_queue *queue = entry->queue;
    const bool published = outcome && outcome->verdict != Q_FAIL;
    struct q_error err;
    if (!published) discard(entry);
    for (unsigned tries = 0;; tries++) {
        if (q_store_end_job(queue->store, entry->id, outcome, failure, &err)) break;
        log_error(entry, &err);
        if (queue->stopping) return;
        if (tries) sleep(1);
    }
    if (published) discard(entry);
    if (outcome)
        q_log(Q_LOG_INFO, "job %" PRId64 " done: %s", entry->id, q_verdict_names[outcome->verdict]);
    else if (failure->code == Q_NOT_STARTED)
        q_log(Q_LOG_INFO, "job %" PRId64 " cancelled: %s", entry->id, failure->message);
    else
        q_log(Q_LOG_WARNING, "job %" PRId64 " failed: %s", entry->id, failure->message);
}

void q_queue_fail_job(struct q_queue *queue, struct q_entry *entry, const struct q_error *failure) {
    q_queue_set_ending(queue, entry, true);
    pthread_mutex_unlock(&queue->changes);
    end_job(entry, NULL, failure);
    pthread_mutex_lock(&queue->changes);
    q_queue_remove(queue, entry);
}

/* The inputs' fingerprint comes first, so that a change at any later time makes the job stale. */
static bool run(struct q_entry *entry, struct q_outcome *outcome, struct q_error *err) {
    const struct q_request *request = &entry->job.request;
    if (!entry->job.host.forget(entry, err)) return false;
    const uint64_t inputs = entry->is_in_batch ? q_fingerprint_inputs(request) : 0;
    if (!q_job_run(&entry->job, outcome, err)) return false;
    outcome->fingerprints.inputs = inputs;
    if (entry->is_in_batch && request->destination && outcome->verdict != Q_FAIL)
        outcome->fingerprints.output = q_fingerprint_output(request->destination);
    return true;
}

static void *drive_job(void *argument) {
    struct q_entry *entry = argument;
    struct q_queue *queue = entry->queue;
    struct q_outcome outcome = {0};
    struct q_error failure, err;
    q_log(Q_LOG_DEBUG, "job %" PRId64 " starts", entry->id);
    const bool ok = run(entry, &outcome, &failure);
    const bool stopped = !ok && failure.code == Q_STOPPED;
    if (!stopped)
        end_job(entry, ok ? &outcome : NULL, &failure);
    else if (!q_store_set_state(queue->store, entry->id, q_state_names[Q_QUEUED], &err))
        log_error(entry, &err);
    q_buffer_free(&outcome.summary);

    pthread_mutex_lock(&queue->changes);
    entry->succeeded = ok && outcome.verdict != Q_FAIL;
    if (stopped)
        q_queue_set_state(queue, entry, Q_QUEUED);
    else
        q_queue_remove(queue, entry);
    q_queue_schedule(queue);
    pthread_mutex_unlock(&queue->changes);
    return NULL;
}

static void start(struct q_queue *queue, struct q_entry *entry) {
    pthread_t thread;
    struct q_error failure;
    entry->job.checkpoint_seconds = queue->checkpoint_seconds;
    entry->job.stop = Q_KEEP_GOING;
    for (size_t i = 0; i < entry->job.request.input_count; i++)
        entry->job.request.inputs[i].is_pending = false;
    q_queue_set_state(queue, entry, Q_RUNNING);
    if (q_thread_start(&thread, "job", drive_job, entry, &failure))
        pthread_detach(thread);
    else
        q_queue_fail_job(queue, entry, &failure);
}

/* It then runs alone, so that the job to blame takes no other with it. */
static bool is_on_last_chance(const struct q_entry *entry) {
    return entry->crashes == Q_MOST_CRASHES - 1;
}

static bool can_start(const struct q_entry *entry) {
    return entry->state == Q_QUEUED && !entry->holds && !entry->ending && !entry->waiting_count &&
           !entry->blocked_by;
}

/* Cancels one job that can never start, if there is any. */
static bool cancel_blocked(struct q_queue *queue) {
    for (struct q_entry *entry = queue->entries; entry; entry = entry->next) {
        if (!entry->blocked_by || entry->holds || entry->ending) continue;
        struct q_error failure;
        q_error_set(&failure, Q_NOT_STARTED,
                    "it was to run after job %" PRId64
                    ", which did not succeed; `qctl show %" PRId64 "` says why",
                    entry->blocked_by, entry->blocked_by);
        q_queue_fail_job(queue, entry, &failure);
        return true;
    }
    return false;
}

/* A runner takes every core and does not share them, so one works at a time, and only while no job
 * is more urgent. Stops one that is in the way, and gives the priority that another needs. */
static int64_t make_way_among_runners(struct q_queue *queue) {
    int64_t highest = INT64_MIN;
    for (const struct q_entry *entry = queue->entries; entry; entry = entry->next)
        if ((entry->state == Q_RUNNING || can_start(entry)) && entry->job.priority > highest)
            highest = entry->job.priority;
    for (struct q_entry *entry = queue->entries; entry; entry = entry->next) {
        if (entry->state != Q_RUNNING || !entry->job.request.runner_task) continue;
        if (entry->job.priority < highest && !entry->job.stop) entry->job.stop = Q_STOP_AND_KEEP;
        return INT64_MAX;
    }
    return highest;
}

void q_queue_schedule(struct q_queue *queue) {
    while (!queue->stopping) {
        if (cancel_blocked(queue)) continue;
        const int64_t for_runner = make_way_among_runners(queue);
        struct q_entry *next = NULL, *least_urgent = NULL;
        int64_t running = 0;
        bool one_is_leaving = false, one_is_suspect = false;
        for (struct q_entry *entry = queue->entries; entry; entry = entry->next) {
            if (entry->state == Q_RUNNING) {
                running++;
                one_is_suspect |= is_on_last_chance(entry);
                one_is_leaving |= entry->job.stop != Q_KEEP_GOING;
                if (!least_urgent || entry->job.priority <= least_urgent->job.priority)
                    least_urgent = entry;
            } else if (can_start(entry) &&
                       (!entry->job.request.runner_task || entry->job.priority >= for_runner)) {
                if (!next || entry->job.priority > next->job.priority) next = entry;
            }
        }
        if (!next) return;
        if (least_urgent &&
            (running >= queue->max_running_jobs || one_is_suspect || is_on_last_chance(next))) {
            if (!one_is_leaving && next->job.priority > least_urgent->job.priority)
                least_urgent->job.stop = Q_STOP_AND_KEEP;
            return;
        }
        start(queue, next);
    }
}

static bool is_busy(const struct q_entry *entry) {
    return entry->state == Q_RUNNING || entry->ending;
}

/* An entry without a hold is the same job retried since: the run that was meant has ended. */
static struct q_entry *find_held(const struct q_queue *queue, int64_t job) {
    struct q_entry *entry = q_queue_find(queue, job);
    return entry && entry->holds ? entry : NULL;
}

static void wait_while_busy(struct q_queue *queue, int64_t job) {
    pthread_mutex_lock(&queue->lock);
    for (;;) {
        const struct q_entry *entry = find_held(queue, job);
        if (!entry || !is_busy(entry)) break;
        pthread_cond_wait(&queue->moved, &queue->lock);
    }
    pthread_mutex_unlock(&queue->lock);
}

struct q_entry *q_queue_halt(struct q_queue *queue, int64_t job, enum q_stop how) {
    struct q_entry *entry = q_queue_find(queue, job);
    while (entry && is_busy(entry)) {
        entry->holds++;
        entry->job.stop = how;
        pthread_mutex_unlock(&queue->changes);
        wait_while_busy(queue, job);
        pthread_mutex_lock(&queue->changes);
        entry = find_held(queue, job);
        if (entry) entry->holds--;
    }
    return entry;
}

void q_queue_close(struct q_queue *queue) {
    pthread_mutex_lock(&queue->changes);
    queue->stopping = true;
    for (struct q_entry *entry = queue->entries; entry; entry = entry->next)
        entry->job.stop = Q_STOP_AND_KEEP;
    while (queue->entries) {
        struct q_entry *entry = q_queue_halt(queue, queue->entries->id, Q_STOP_AND_KEEP);
        if (entry) q_queue_remove(queue, entry);
    }
    pthread_mutex_unlock(&queue->changes);
}

static struct q_progress progress_of(const struct q_entry *entry) {
    return (struct q_progress){.job = entry->id,
                               .kind = entry->job.request.kind->name,
                               .state = entry->state,
                               .bytes_done = entry->job.bytes_done,
                               .bytes_total = entry->job.bytes_total};
}

bool q_queue_progress(struct q_queue *queue, int64_t job, struct q_progress *progress) {
    pthread_mutex_lock(&queue->lock);
    const struct q_entry *entry = q_queue_find(queue, job);
    if (entry) *progress = progress_of(entry);
    pthread_mutex_unlock(&queue->lock);
    return entry != NULL;
}

void q_queue_census(struct q_queue *queue, size_t counts[Q_STATES], struct q_progress *running,
                    size_t most) {
    memset(counts, 0, Q_STATES * sizeof *counts);
    pthread_mutex_lock(&queue->lock);
    for (const struct q_entry *entry = queue->entries; entry; entry = entry->next) {
        if (entry->state == Q_RUNNING && counts[Q_RUNNING] < most)
            running[counts[Q_RUNNING]] = progress_of(entry);
        counts[entry->state]++;
    }
    pthread_mutex_unlock(&queue->lock);
}

void q_queue_wait(struct q_queue *queue, int64_t job, double deadline) {
    pthread_mutex_lock(&queue->lock);
    for (bool in_time = true; in_time && q_queue_find(queue, job);)
        in_time = q_condition_wait_until(&queue->moved, &queue->lock, deadline);
    pthread_mutex_unlock(&queue->lock);
}
