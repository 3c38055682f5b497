#include "daemon/methods/replies.h"

#include "daemon/methods/params.h"
#include "daemon/methods/state.h"
#include "daemon/store/reader.h"
#include "daemon/store/row_json.h"
#include "daemon/store/sql.h"

enum { WORST_IN_JOB = 5 };

void q_put_job_row(struct q_call *call, sqlite3_stmt *row, struct q_writer *writer) {
    q_put_row(writer, row);
    struct q_progress progress;
    if (!q_queue_progress(&call->daemon->queue, sqlite3_column_int64(row, 0), &progress)) return;
    q_put_count(writer, "bytes_done", progress.bytes_done);
    q_put_count(writer, "bytes_total", progress.bytes_total);
}

static bool put_object(void *writer, sqlite3_stmt *row, struct q_error *err) {
    (void)err;
    q_put_object(writer, NULL);
    q_put_row(writer, row);
    q_put_end(writer);
    return true;
}

static bool put_worst_results(sqlite3 *database, int64_t job, struct q_writer *writer,
                              struct q_error *err) {
    const char *sql = "SELECT * FROM (" Q_SELECT_MEASURES Q_STORED_JUDGEMENT
                      " FROM result WHERE job_id = ?1" Q_WORST_FIRST
                      ") WHERE verdict != 'pass' OR max_abs_error > 0";
    sqlite3_stmt *worst = q_sql_prepare(database, err, sql, "ii", job, (int64_t)WORST_IN_JOB);
    q_put_array(writer, "worst");
    if (!q_reader_each(worst, put_object, writer, err)) return false;
    q_put_end(writer);
    return true;
}

struct job_output {
    struct q_call *call;
    struct q_writer *writer;
    bool found;
};

static bool put_found_job(void *context, sqlite3_stmt *row, struct q_error *err) {
    (void)err;
    struct job_output *output = context;
    output->found = true;
    q_put_job_row(output->call, row, output->writer);
    return true;
}

bool q_put_job(struct q_call *call, int64_t job, struct q_writer *writer, struct q_error *err) {
    if (!q_call_open_database(call, err)) return false;
    struct job_output output = {.call = call, .writer = writer};
    sqlite3_stmt *row = q_sql_prepare(call->database, err, Q_SELECT_JOBS " WHERE id = ?", "i", job);
    if (!q_reader_each(row, put_found_job, &output, err)) return false;
    if (!output.found) return q_fail_no_job(job, err);
    return put_worst_results(call->database, job, writer, err);
}

void q_put_progress(const struct q_progress *progress, struct q_writer *writer) {
    q_put_integer(writer, "job", progress->job);
    q_put_text(writer, "kind", progress->kind);
    q_put_text(writer, "state", q_state_names[progress->state]);
    q_put_count(writer, "bytes_done", progress->bytes_done);
    q_put_count(writer, "bytes_total", progress->bytes_total);
}

static bool add_row(void *call, sqlite3_stmt *row, struct q_error *err) {
    q_put_row(q_call_begin_row(call), row);
    return q_call_end_row(call, err);
}

bool q_put_table(struct q_call *call, sqlite3_stmt *rows, struct q_writer *result,
                 struct q_error *err) {
    rows = q_reader_spool(rows, err);
    if (!rows) return false;
    q_put_column_names(result, rows);
    if (!q_reader_each(rows, add_row, call, err)) return false;
    return q_call_put_rows(call, result, err);
}
