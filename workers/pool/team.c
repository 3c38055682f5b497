#include "workers/pool/team.h"

#include "common/threads.h"

static const double TICK_SECONDS = 0.05;

bool q_team_goes_on(const struct q_team *team, struct q_error *err) {
    return !team->is_stopped || !team->is_stopped(team->context) ||
           q_fail(err, Q_STOPPED, "stopped");
}

static bool run_alone(const struct q_team *team, const struct q_pass_plan *tasks,
                      struct q_error *err) {
    struct q_buffer held = {0};
    bool ok = true;
    for (uint64_t task = 0; ok && task < tasks->end; task++)
        ok = q_team_goes_on(team, err) &&
             tasks->work(tasks->context, task, &held, team->scratch, err) &&
             (!tasks->commit || tasks->commit(tasks->context, task, err));
    q_buffer_free(&held);
    return ok;
}

bool q_team_run(const struct q_team *team, struct q_pass_plan tasks, struct q_error *err) {
    if (!team->pool) return run_alone(team, &tasks, err);
    tasks.priority = team->priority;
    struct q_pass *pass = q_pass_begin(team->pool, &tasks, err);
    if (!pass) return false;
    bool ok = true;
    for (uint64_t done = 0; ok && done < tasks.end;)
        ok = q_team_goes_on(team, err) &&
             q_pass_advance(pass, tasks.end, tasks.end, q_seconds_now() + TICK_SECONDS, &done, err);
    q_pass_end(pass);
    return ok;
}
