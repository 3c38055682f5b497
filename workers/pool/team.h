/* For work on a whole tensor, which one thread leads through several rounds of tasks. */
#pragma once

#include "workers/pool/pool.h"

struct q_team {
    struct q_scratch *scratch; /* the leader's */
    /* Without a pool, the leader does the tasks itself. A worker must not lead with one. */
    struct q_pool *pool;
    int priority;
    bool (*is_stopped)(const void *context); /* optional */
    const void *context;
};

/* Fails with Q_STOPPED once the team is stopped. */
bool q_team_goes_on(const struct q_team *team, struct q_error *err);
/* Runs the tasks from 0 to `end`, and returns when all are committed. */
bool q_team_run(const struct q_team *team, struct q_pass_plan tasks, struct q_error *err);
