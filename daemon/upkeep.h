/* A thread for what the daemon does unasked and the loop must not wait for: reloading its settings,
 * forgetting old jobs, and noticing that the database has gone. */
#pragma once

#include <pthread.h>

#include "daemon/methods/state.h"

struct q_upkeep {
    struct q_daemon *daemon;
    char **argv;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wanted;
    bool reload_wanted, stopping;
    atomic_bool lost_database;
};

/* Puts the settings that can change while the daemon runs into force. */
bool q_settings_apply(struct q_daemon *daemon, const struct q_config *config, struct q_error *err);

/* The first two members must be set. */
bool q_upkeep_start(struct q_upkeep *upkeep, struct q_error *err);
/* Does not block. */
void q_upkeep_reload(struct q_upkeep *upkeep);
void q_upkeep_stop(struct q_upkeep *upkeep);
