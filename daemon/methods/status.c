/* Methods about the daemon itself. None waits for a job or for a lock on the database. */
#include <unistd.h>

#include "common/endpoint.h"
#include "common/numbers.h"
#include "common/roots.h"
#include "common/threads.h"
#include "daemon/methods/handlers.h"
#include "daemon/methods/params.h"
#include "daemon/methods/replies.h"
#include "daemon/store/files.h"
#include "lib/formats/qz/qz.h"

bool q_method_hello(struct q_call *call, struct q_writer *result, struct q_error *err) {
    (void)call, (void)err;
    q_put_text(result, "version", Q_VERSION);
    q_put_integer(result, "protocol", Q_PROTOCOL_VERSION);
    q_put_integer(result, "database_schema", q_migration_count);
    q_put_integer(result, "qz_format", Q_QZ_VERSION);
    return true;
}

bool q_method_status(struct q_call *call, struct q_writer *result, struct q_error *err) {
    struct q_daemon *daemon = call->daemon;
    size_t counts[Q_STATES];
    struct q_progress running[256];
    q_queue_census(&daemon->queue, counts, running, Q_COUNT(running));

    q_method_hello(call, result, err);
    q_put_integer(result, "pid", getpid());
    q_put_count(result, "uptime_seconds", (uint64_t)(q_seconds_now() - daemon->started));
    q_put_text(result, "socket", daemon->socket);
    q_put_text(result, "group", daemon->config.group);
    q_roots_describe(result);
    q_put_text(result, "state_dir", daemon->config.state_dir);
    q_put_text(result, "database", daemon->store.path);
    struct q_error trouble;
    const bool is_in_place = q_database_files_check(&trouble);
    q_put_text(result, "database_trouble", is_in_place ? NULL : trouble.message);
    q_put_integer(result, "threads", daemon->config.threads);
    q_put_text(result, "kernels", daemon->kernels.name);
    q_budget_describe(&daemon->queue.budget, result);
    q_gpus_describe(&daemon->gpus, result);
    for (enum q_state state = 0; state < Q_STATES; state++)
        q_put_count(result, q_state_names[state], counts[state]);
    q_put_array(result, "running_jobs");
    for (size_t i = 0; i < q_min(counts[Q_RUNNING], Q_COUNT(running)); i++) {
        q_put_object(result, NULL);
        q_put_progress(&running[i], result);
        q_put_end(result);
    }
    q_put_end(result);
    return true;
}

bool q_method_shutdown(struct q_call *call, struct q_writer *result, struct q_error *err) {
    if (!q_call_is_privileged(call, "shutdown", err)) return false;
    size_t counts[Q_STATES];
    q_queue_census(&call->daemon->queue, counts, NULL, 0);
    q_put_integer(result, "pid", getpid());
    q_put_count(result, "unfinished_jobs", counts[Q_QUEUED] + counts[Q_RUNNING] + counts[Q_PAUSED]);
    call->shuts_down = true;
    return true;
}
