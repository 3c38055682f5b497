/* What `status` says, and the totals and sizes that monitoring adds. Ended jobs are never read. */
#include <sys/resource.h>
#include <uv.h>

#include "daemon/methods/handlers.h"
#include "daemon/methods/params.h"
#include "daemon/store/files.h"
#include "daemon/store/sql.h"

static const char OLDEST_QUEUED_AGE[] =
    "SELECT max(0, strftime('%s', 'now') - strftime('%s', submitted_at)) FROM job INDEXED BY "
    "job_by_end"
    " WHERE finished_at IS NULL AND state = 'queued' ORDER BY id LIMIT 1";

/* A database that cannot be read is something to report, and no reason to report nothing. */
static void put_store(struct q_call *call, struct q_writer *result) {
    struct q_error err;
    int64_t age = 0;
    bool ok = q_call_open_database(call, &err);
    if (ok) ok = q_sql_integer(call->database, &age, &err, OLDEST_QUEUED_AGE, "");
    if (ok) q_put_integer(result, "oldest_queued_seconds", age);
    q_put_object(result, "store");
    q_put_flag(result, "ok", ok);
    q_put_count(result, "failed_writes", call->daemon->store.counters.failed_writes);
    q_database_files_describe(result);
    q_put_end(result);
}

static double seconds_of(struct timeval time) {
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static void put_process(const struct q_daemon *daemon, struct q_writer *result) {
    size_t resident;
    struct rusage usage;
    if (uv_resident_set_memory(&resident) == 0) q_put_count(result, "resident_bytes", resident);
    if (getrusage(RUSAGE_SELF, &usage) == 0)
        q_put_real(result, "cpu_seconds", seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime));
    q_put_integer(result, "started_at", daemon->start_time);
    q_put_count(result, "connections", daemon->connections);
    q_put_count(result, "max_connections", daemon->max_connections);
}

bool q_method_metrics(struct q_call *call, struct q_writer *result, struct q_error *err) {
    struct q_daemon *daemon = call->daemon;
    call->is_scrape = true;
    if (!q_method_status(call, result, err)) return false;
    q_put_integer(result, "max_running_jobs", daemon->queue.max_running_jobs);
    q_counters_describe(&daemon->store.counters, result);
    put_store(call, result);
    put_process(daemon, result);
    return true;
}
