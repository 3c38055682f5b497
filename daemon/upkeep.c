#include "daemon/upkeep.h"

#include <inttypes.h>
#include <string.h>

#include "common/log.h"
#include "common/numbers.h"
#include "common/roots.h"
#include "common/threads.h"
#include "daemon/options.h"
#include "daemon/queue/control.h"
#include "daemon/systemd.h"

enum { SECONDS_BETWEEN_CHECKS = 1, SECONDS_BETWEEN_PRUNINGS = 3600, SECONDS_IN_DAY = 86400 };

bool q_settings_apply(struct q_daemon *daemon, const struct q_config *config, struct q_error *err) {
    static const char *const nowhere[] = {NULL};
    struct q_queue *queue = &daemon->queue;
    /* Whether the daemon is shared was settled when it started. */
    if (!config->roots && !daemon->config.group)
        q_roots_clear();
    else if (!q_roots_set(config->roots ? config->roots : nowhere,
                          (const char *[]){daemon->config.file, NULL}, err))
        return false;
    q_log_set_level((enum q_log_level)config->log_level);
    q_budget_set_limit(&queue->budget, (uint64_t)config->memory_mib * Q_MIB);
    queue->runner.cache_mib = config->evaluation_cache_mib;
    queue->runner.patience_seconds = config->runner_patience_seconds;
    queue->max_running_jobs = config->max_running_jobs;
    queue->checkpoint_seconds = config->checkpoint_seconds;
    daemon->gpus.limits.patience_seconds = config->gpu_patience_seconds;
    daemon->gpus.retry_seconds = config->gpu_retry_seconds;
    daemon->idle_exit_seconds = config->idle_exit_seconds;
    daemon->retention_days = config->retention_days;
    daemon->query_seconds = config->query_seconds;
    daemon->query_temp_mib = config->query_temp_mib;
    return true;
}

static void reload(struct q_upkeep *upkeep) {
    struct q_daemon *daemon = upkeep->daemon;
    struct q_config fresh;
    struct q_error err;
    enum q_action unused;
    q_systemd_announce("RELOADING=1");
    q_config_init(&fresh);
    bool ok = q_options_read(upkeep->argv, &fresh, &unused, &err);
    if (ok) ok = q_settings_apply(daemon, &fresh, &err);
    if (ok) {
        for (const char *key = q_config_next_needing_restart(&daemon->config, &fresh, NULL); key;
             key = q_config_next_needing_restart(&daemon->config, &fresh, key))
            q_log(Q_LOG_WARNING, "the new value of %s takes effect when quantd restarts", key);
        q_gpus_search_again(&daemon->gpus);
        q_log(Q_LOG_INFO, "reloaded the settings");
        pthread_mutex_lock(&daemon->queue.changes);
        q_queue_schedule(&daemon->queue);
        pthread_mutex_unlock(&daemon->queue.changes);
    } else {
        q_log(Q_LOG_ERROR, "the settings stay as they were: %s", err.message);
    }
    q_config_free(&fresh);
    q_systemd_announce("READY=1");
}

static void prune(struct q_daemon *daemon) {
    const int64_t days = daemon->retention_days;
    struct q_error err;
    uint64_t removed = 0;
    if (!days) return;
    if (!q_control_prune(&daemon->queue, NULL, days * SECONDS_IN_DAY, &removed, &err))
        q_log(Q_LOG_WARNING, "cannot remove old jobs: %s", err.message);
    if (removed)
        q_log(Q_LOG_INFO, "removed %" PRIu64 " job%s that ended over %" PRId64 " days ago", removed,
              q_plural(removed), days);
}

/* Jobs keep their place, and go on if the next daemon finds the database that knows them. */
static void check_database(struct q_upkeep *upkeep) {
    struct q_error err;
    if (upkeep->lost_database) return;
    if (q_store_check_files(&upkeep->daemon->store, &err)) return;
    upkeep->lost_database = true;
    q_queue_close(&upkeep->daemon->queue);
    q_log(Q_LOG_ERROR, "%s", err.message);
}

static void *run(void *argument) {
    struct q_upkeep *upkeep = argument;
    double pruning_due = 0;
    pthread_mutex_lock(&upkeep->lock);
    while (!upkeep->stopping) {
        const bool reloading = upkeep->reload_wanted;
        upkeep->reload_wanted = false;
        pthread_mutex_unlock(&upkeep->lock);
        if (reloading) reload(upkeep);
        check_database(upkeep);
        if (reloading || q_seconds_now() >= pruning_due) {
            prune(upkeep->daemon);
            pruning_due = q_seconds_now() + SECONDS_BETWEEN_PRUNINGS;
        }
        pthread_mutex_lock(&upkeep->lock);
        if (!upkeep->stopping && !upkeep->reload_wanted)
            q_condition_wait_until(&upkeep->wanted, &upkeep->lock,
                                   q_seconds_now() + SECONDS_BETWEEN_CHECKS);
    }
    pthread_mutex_unlock(&upkeep->lock);
    return NULL;
}

bool q_upkeep_start(struct q_upkeep *upkeep, struct q_error *err) {
    pthread_mutex_init(&upkeep->lock, NULL);
    q_condition_init(&upkeep->wanted);
    return q_thread_start(&upkeep->thread, "upkeep", run, upkeep, err);
}

static void raise_flag(struct q_upkeep *upkeep, bool *flag) {
    pthread_mutex_lock(&upkeep->lock);
    *flag = true;
    pthread_cond_signal(&upkeep->wanted);
    pthread_mutex_unlock(&upkeep->lock);
}

void q_upkeep_reload(struct q_upkeep *upkeep) {
    raise_flag(upkeep, &upkeep->reload_wanted);
}

void q_upkeep_stop(struct q_upkeep *upkeep) {
    raise_flag(upkeep, &upkeep->stopping);
    pthread_join(upkeep->thread, NULL);
}
