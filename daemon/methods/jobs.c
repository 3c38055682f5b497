/* Methods that read jobs from the store. */
#include "daemon/methods/handlers.h"
#include "daemon/methods/params.h"
#include "daemon/methods/replies.h"
#include "daemon/store/reader.h"
#include "daemon/store/sql.h"

bool q_method_show(struct q_call *call, struct q_writer *result, struct q_error *err) {
    int64_t job;
    if (!q_call_job(call, "job", &job, err)) return false;
    return q_put_job(call, job, result, err);
}

static bool add_job(void *call, sqlite3_stmt *row, struct q_error *err) {
    q_put_job_row(call, row, q_call_begin_row(call));
    return q_call_end_row(call, err);
}

bool q_method_jobs(struct q_call *call, struct q_writer *result, struct q_error *err) {
    int64_t limit;
    if (!q_call_open_database(call, err)) return false;
    if (!q_call_limit(call, "limit", &limit, err)) return false;
    const char *sql = Q_SELECT_JOBS
        " WHERE id IN (SELECT id FROM job WHERE NOT ? OR (owner_uid = ? AND NOT awaited)"
        " ORDER BY id DESC LIMIT ?) ORDER BY id";
    const int64_t unawaited = q_json_flag(call->params, "unawaited"),
                  caller = call->caller->user.id;
    sqlite3_stmt *jobs = q_sql_prepare(call->database, err, sql, "iii", unawaited, caller, limit);
    if (!q_reader_each(q_reader_spool(jobs, err), add_job, call, err)) return false;
    return q_call_put_rows(call, result, err);
}
