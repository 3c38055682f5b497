#include "daemon/store/counters.h"

#include <string.h>

#include "common/commands.h"
#include "common/numbers.h"
#include "daemon/store/sql.h"

/* A job's verdict, or why it has none. */
static const char *const endings[] = {"pass", "warn", "fail", "error", "cancelled"};

struct q_kind_totals {
    uint64_t jobs[Q_COUNT(endings)];
    uint64_t processed_bytes, output_bytes;
    double seconds;
};

/* A trigger sees every way in which a job can end. A temporary one leaves the file as it is. */
enum { KIND, ENDING, PROCESSED_BYTES, OUTPUT_BYTES, SECONDS, ARGUMENTS };
static const char TRIGGER[] =
    "PRAGMA temp_store = MEMORY;"
    "CREATE TEMP TRIGGER count_ended_job AFTER UPDATE OF finished_at ON main.job"
    " WHEN old.finished_at IS NULL AND new.finished_at IS NOT NULL BEGIN"
    " SELECT count_job(new.kind, coalesce(new.verdict, replace(new.state, 'failed', 'error')),"
    "  json_extract(new.summary, '$.processed_bytes'), json_extract(new.summary, '$.output_bytes'),"
    "  json_extract(new.summary, '$.seconds'));"
    " END";

static void count_job(sqlite3_context *context, int count, sqlite3_value **values) {
    (void)count;
    const struct q_counters *counters = sqlite3_user_data(context);
    const char *kind_name = (const char *)sqlite3_value_text(values[KIND]);
    const char *ending = (const char *)sqlite3_value_text(values[ENDING]);
    if (!kind_name || !ending) {
        sqlite3_result_error_nomem(context);
        return;
    }
    const struct q_command *kind = q_command_named(kind_name);
    if (!kind) return; /* a newer quantd submitted it */
    struct q_kind_totals *totals = &counters->in_transaction[kind - q_commands];
    for (size_t i = 0; i < Q_COUNT(endings); i++)
        if (strcmp(ending, endings[i]) == 0) totals->jobs[i]++;
    totals->processed_bytes += (uint64_t)sqlite3_value_int64(values[PROCESSED_BYTES]);
    totals->output_bytes += (uint64_t)sqlite3_value_int64(values[OUTPUT_BYTES]);
    totals->seconds += sqlite3_value_double(values[SECONDS]);
}

bool q_counters_attach(struct q_counters *counters, sqlite3 *database, struct q_error *err) {
    counters->committed = q_alloc(2 * q_command_count, sizeof *counters->committed, err);
    if (!counters->committed) return false;
    counters->in_transaction = counters->committed + q_command_count;
    pthread_mutex_init(&counters->lock, NULL);
    const int status = sqlite3_create_function(database, "count_job", ARGUMENTS, SQLITE_UTF8,
                                               counters, count_job, NULL, NULL);
    if (status != SQLITE_OK) return q_sql_fail(database, err);
    return q_sql_script(database, TRIGGER, err);
}

void q_counters_end_transaction(struct q_counters *counters, bool committed) {
    if (!counters->committed) return;
    const size_t size = q_command_count * sizeof *counters->committed;
    pthread_mutex_lock(&counters->lock);
    if (committed) {
        memcpy(counters->committed, counters->in_transaction, size);
    } else {
        memcpy(counters->in_transaction, counters->committed, size);
        counters->failed_writes++;
    }
    pthread_mutex_unlock(&counters->lock);
}

static void describe_kind(const char *kind, const struct q_kind_totals *totals,
                          struct q_writer *writer) {
    q_put_object(writer, NULL);
    q_put_text(writer, "kind", kind);
    q_put_object(writer, "finished");
    for (size_t i = 0; i < Q_COUNT(endings); i++)
        q_put_count(writer, endings[i], totals->jobs[i]);
    q_put_end(writer);
    q_put_count(writer, "processed_bytes", totals->processed_bytes);
    q_put_count(writer, "output_bytes", totals->output_bytes);
    q_put_real(writer, "seconds", totals->seconds);
    q_put_end(writer);
}

void q_counters_describe(struct q_counters *counters, struct q_writer *writer) {
    pthread_mutex_lock(&counters->lock);
    q_put_array(writer, "kinds");
    for (size_t i = 0; i < q_command_count; i++)
        if (q_commands[i].is_job_kind)
            describe_kind(q_commands[i].name, &counters->committed[i], writer);
    q_put_end(writer);
    pthread_mutex_unlock(&counters->lock);
}

void q_counters_free(struct q_counters *counters) {
    if (counters->committed) pthread_mutex_destroy(&counters->lock);
    q_free(counters->committed);
}
