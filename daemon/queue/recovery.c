#include "daemon/queue/recovery.h"

#include <inttypes.h>
#include <string.h>

#include "common/log.h"
#include "daemon/queue/dependencies.h"

/* A job can also take the whole machine down, which looks like a power cut. */
enum { MOST_DEATHS_WITHOUT_PROGRESS = 25 };

struct recovery {
    struct q_queue *queue;
    bool crashed;
};

static bool note_death(const struct recovery *recovery, struct q_entry *entry,
                       struct q_deaths deaths, struct q_error *failure, struct q_error *err) {
    const int64_t saved = (int64_t)q_job_saved_progress(&entry->job);
    deaths.crashes += recovery->crashed;
    deaths.without_progress = saved == deaths.progress ? deaths.without_progress + 1 : 0;
    deaths.progress = saved;
    entry->crashes = deaths.crashes;
    if (deaths.crashes >= Q_MOST_CRASHES)
        q_error_set(failure, Q_CRASHED,
                    "quantd crashed or ran out of memory %d times while this job ran, so it was "
                    "given up; see the daemon's log, then `qctl retry`",
                    Q_MOST_CRASHES);
    else if (deaths.without_progress >= MOST_DEATHS_WITHOUT_PROGRESS)
        q_error_set(failure, Q_CRASHED,
                    "quantd was killed %d times in a row before this job got any further, so it "
                    "was given up; see the system's log, then `qctl retry`",
                    MOST_DEATHS_WITHOUT_PROGRESS);
    return q_store_requeue(recovery->queue->store, entry->id, deaths, err);
}

static bool take_up(void *context, const struct q_job_row *row, struct q_error *err) {
    const struct recovery *recovery = context;
    struct q_queue *queue = recovery->queue;
    struct q_error failure = {.code = Q_OK};
    struct q_entry *entry = q_queue_new_entry(queue, row, &failure);
    if (!entry) return q_store_end_job(queue->store, row->id, NULL, &failure, err);
    if (strcmp(row->state, q_state_names[Q_PAUSED]) == 0) entry->state = Q_PAUSED;
    q_queue_add(queue, entry);
    if (!q_dependencies_link(queue, entry, row, err)) return false;
    failure.code = Q_OK;
    if (strcmp(row->state, q_state_names[Q_RUNNING]) == 0) {
        if (!note_death(recovery, entry, row->deaths, &failure, err)) return false;
    }
    if (failure.code == Q_OK) {
        q_log(Q_LOG_INFO, "job %" PRId64 " is unfinished, and %s", row->id,
              q_state_names[entry->state]);
        return true;
    }
    q_queue_fail_job(queue, entry, &failure);
    return true;
}

static bool remove_if_orphan(void *context, const char *name, struct q_error *err) {
    const struct q_queue *queue = context;
    for (const struct q_entry *entry = queue->entries; entry; entry = entry->next)
        if (q_starts_with(name, entry->job.token)) return true;
    struct q_arena arena = {0};
    const char *path = q_path_join(&arena, queue->journals, name, err);
    const bool ok = path && q_path_remove(path, err);
    q_arena_free(&arena);
    return ok;
}

bool q_queue_recover(struct q_queue *queue, bool crashed, struct q_error *err) {
    pthread_mutex_lock(&queue->changes);
    struct recovery recovery = {.queue = queue, .crashed = crashed};
    bool ok = q_store_each_job(queue->store, 0, take_up, &recovery, err);
    if (ok) ok = q_directory_each(queue->journals, remove_if_orphan, queue, err);
    if (ok) q_queue_schedule(queue);
    pthread_mutex_unlock(&queue->changes);
    return ok;
}
