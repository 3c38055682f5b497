#include "daemon/store/jobs.h"

#include <string.h>

#include "daemon/store/deltas.h"
#include "daemon/store/dependencies.h"
#include "daemon/store/directories.h"
#include "daemon/store/evaluations.h"
#include "daemon/store/reader.h"
#include "daemon/store/sql.h"

#define NOW "strftime('%Y-%m-%dT%H:%M:%fZ', 'now')"

#define SELECT_JOB                                                                                 \
    "SELECT id, kind, source, destination, options, token, state, verdict, priority, owner_uid, "  \
    "owner_groups, crashes, deaths_without_progress, progress_at_death, batch FROM job "

struct job_visit {
    q_job_visitor *visit;
    void *context;
};

static const char *text_at(sqlite3_stmt *row, int column) {
    return (const char *)sqlite3_column_text(row, column);
}

static bool visit_job(void *context, sqlite3_stmt *row, struct q_error *err) {
    const struct job_visit *visit = context;
    struct q_job_row job = {
        .id = sqlite3_column_int64(row, 0),
        .kind = text_at(row, 1),
        .source = text_at(row, 2),
        .destination = text_at(row, 3),
        .options = text_at(row, 4),
        .token = text_at(row, 5),
        .state = text_at(row, 6),
        .verdict = text_at(row, 7),
        .priority = sqlite3_column_int(row, 8),
        .owner = {.id = (uid_t)sqlite3_column_int64(row, 9),
                  .groups = sqlite3_column_blob(row, 10),
                  .group_count = (size_t)sqlite3_column_bytes(row, 10) / sizeof(gid_t)},
        .deaths = {.crashes = sqlite3_column_int64(row, 11),
                   .without_progress = sqlite3_column_int64(row, 12),
                   .progress = sqlite3_column_int64(row, 13)},
        .batch = text_at(row, 14)};
    if (sqlite3_errcode(sqlite3_db_handle(row)) == SQLITE_NOMEM)
        return q_sql_fail(sqlite3_db_handle(row), err);
    struct q_buffer unmet = {0};
    bool ok = q_store_unmet(sqlite3_db_handle(row), job.id, &unmet, err);
    job.after = (const int64_t *)unmet.data;
    job.after_count = unmet.length / sizeof *job.after;
    if (ok) ok = visit->visit(visit->context, &job, err);
    q_buffer_free(&unmet);
    return ok;
}

bool q_store_each_job(const struct q_store *store, int64_t id, q_job_visitor *visit, void *context,
                      struct q_error *err) {
    sqlite3 *reader = q_reader_open(store->path, err);
    if (!reader) return false;
    sqlite3_stmt *jobs =
        id ? q_sql_prepare(reader, err, SELECT_JOB "WHERE id = ?", "i", id)
           : q_sql_prepare(reader, err, SELECT_JOB "WHERE finished_at IS NULL ORDER BY id", "");
    struct job_visit each = {.visit = visit, .context = context};
    const bool ok = q_reader_each(jobs, visit_job, &each, err);
    sqlite3_close(reader);
    return ok;
}

bool q_store_job_with_key(const struct q_store *store, uid_t owner, const char *key, int64_t *id,
                          struct q_error *err) {
    *id = 0;
    if (!key) return true;
    sqlite3 *reader = q_reader_open(store->path, err);
    if (!reader) return false;
    const char *sql = "SELECT id FROM job WHERE owner_uid = ? AND key = ?";
    const bool ok = q_sql_integer(reader, id, err, sql, "it", (int64_t)owner, key);
    sqlite3_close(reader);
    return ok;
}

bool q_store_insert_job(struct q_store *store, struct q_job_row *row, struct q_error *err) {
    if (!q_sql_run(store->database, err,
                   "INSERT INTO job (kind, source, destination, codec, options, priority, owner,"
                   " owner_uid, owner_groups, key, token, batch, request_hash, state, submitted_at)"
                   " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', " NOW ")",
                   "tttttitibttti", row->kind, row->source, row->destination, row->codec,
                   row->options, (int64_t)row->priority, row->owner_name, (int64_t)row->owner.id,
                   row->owner.groups, row->owner.group_count * sizeof(gid_t), row->key, row->token,
                   row->batch, (int64_t)row->request_hash))
        return false;
    row->id = sqlite3_last_insert_rowid(store->database);
    for (size_t i = 0; i < row->after_count; i++)
        if (!q_store_add_dependency(store, row->id, row->after[i], err)) return false;
    return true;
}

bool q_store_add_job(struct q_store *store, struct q_job_row *row, struct q_error *err) {
    if (!q_store_begin(store, Q_ON_DISK, err)) return false;
    const bool ok = q_store_insert_job(store, row, err);
    return q_store_commit(store, ok, err);
}

bool q_store_set_state(struct q_store *store, int64_t job, const char *state, struct q_error *err) {
    if (!q_store_begin(store, Q_ON_DISK, err)) return false;
    const bool ok =
        q_sql_run(store->database, err,
                  "UPDATE job SET state = ?, verdict = NULL, error_code = NULL, error = NULL,"
                  " crashes = iif(finished_at IS NULL, crashes, 0), deaths_without_progress = 0,"
                  " summary = NULL, awaited = 0, finished_at = NULL WHERE id = ?",
                  "ti", state, job);
    return q_store_commit(store, ok, err);
}

bool q_store_requeue(struct q_store *store, int64_t job, struct q_deaths deaths,
                     struct q_error *err) {
    if (!q_store_begin(store, Q_ON_DISK, err)) return false;
    const bool ok =
        q_sql_run(store->database, err,
                  "UPDATE job SET state = 'queued', crashes = ?, deaths_without_progress = ?, "
                  "progress_at_death = ? WHERE id = ?",
                  "iiii", deaths.crashes, deaths.without_progress, deaths.progress, job);
    return q_store_commit(store, ok, err);
}

static bool drop_results(struct q_store *store, int64_t job, struct q_error *err) {
    if (!q_store_drop_evaluation(store, job, err)) return false;
    return q_sql_run(store->database, err, "DELETE FROM result WHERE job_id = ?", "i", job);
}

bool q_store_start_run(struct q_store *store, int64_t job, struct q_error *err) {
    if (!q_store_begin(store, Q_EVENTUALLY, err)) return false;
    bool ok = drop_results(store, job, err);
    if (ok)
        ok = q_sql_run(store->database, err,
                       "UPDATE job SET state = 'running', started_at = coalesce(started_at, " NOW
                       ") WHERE id = ?",
                       "i", job);
    return q_store_commit(store, ok, err);
}

static bool record_outcome(struct q_store *store, int64_t job, const struct q_outcome *outcome,
                           struct q_error *err) {
    const char *sql = "UPDATE job SET state = 'done', verdict = ?, summary = ?, finished_at = " NOW
                      ", inputs_fingerprint = ?, output_fingerprint = ? WHERE id = ?";
    const char *verdict = q_verdict_names[outcome->verdict];
    if (!q_sql_run(store->database, err, sql, "ttiii", verdict, outcome->summary.data,
                   (int64_t)outcome->fingerprints.inputs, (int64_t)outcome->fingerprints.output,
                   job))
        return false;
    if (outcome->verdict != Q_FAIL) {
        if (!q_store_meet_dependencies(store, job, err)) return false;
    }
    if (!q_store_add_evaluation(store, job, err)) return false;
    if (!q_store_add_delta(store, job, err)) return false;
    if (!*outcome->published.text) return true;
    return q_store_add_directory(store, job, outcome->published.text, err);
}

static bool record_failure(struct q_store *store, int64_t job, const struct q_error *failure,
                           struct q_error *err) {
    /* Whoever cancels a job knows how it ended. */
    const bool awaited = failure->code == Q_CANCELLED;
    const bool cancelled = awaited || failure->code == Q_NOT_STARTED;
    struct q_buffer message = {0};
    q_add_clean(&message, failure->message, strlen(failure->message));
    bool ok = q_buffer_ok(&message, err);
    if (ok)
        ok = q_sql_run(store->database, err,
                       "UPDATE job SET state = ?, error_code = ?, error = ?, awaited = ?,"
                       " finished_at = " NOW " WHERE id = ?",
                       "tttii", cancelled ? "cancelled" : "failed", q_code_name(failure->code),
                       q_buffer_text(&message), (int64_t)awaited, job);
    q_buffer_free(&message);
    return ok;
}

bool q_store_end_job(struct q_store *store, int64_t job, const struct q_outcome *outcome,
                     const struct q_error *failure, struct q_error *err) {
    if (!q_store_begin(store, Q_ON_DISK, err)) return false;
    const bool ok = outcome ? record_outcome(store, job, outcome, err)
                            : record_failure(store, job, failure, err);
    return q_store_commit(store, ok, err);
}

bool q_store_mark_awaited(struct q_store *store, int64_t job, uid_t by, struct q_error *err) {
    if (!q_store_begin(store, Q_EVENTUALLY, err)) return false;
    const bool ok = q_sql_run(
        store->database, err,
        "UPDATE job SET awaited = 1 WHERE id = ? AND owner_uid = ? AND finished_at IS NOT NULL",
        "ii", job, (int64_t)by);
    return q_store_commit(store, ok, err);
}

static bool drop_job(struct q_store *store, int64_t job, struct q_error *err) {
    if (!drop_results(store, job, err)) return false;
    if (!q_store_drop_dependencies(store, job, err)) return false;
    return q_sql_run(store->database, err, "DELETE FROM job WHERE id = ?", "i", job);
}

bool q_store_remove_job(struct q_store *store, int64_t job, struct q_error *err) {
    if (!q_store_begin(store, Q_ON_DISK, err)) return false;
    const bool ok = drop_job(store, job, err);
    return q_store_commit(store, ok, err);
}

static bool drop_old_jobs(struct q_store *store, const uid_t *owner, int64_t seconds,
                          uint64_t *removed, struct q_error *err) {
    /* Other writers wait meanwhile, so a batch ends after about this many rows. */
    enum { ROWS = 20000 };
    const char *sql =
        "SELECT id FROM job INDEXED BY job_by_end"
        " WHERE finished_at <= strftime('%Y-%m-%dT%H:%M:%fZ', 'now', -? || ' seconds')"
        " AND ? IN (-1, owner_uid)";
    const int64_t start = sqlite3_total_changes(store->database);
    for (*removed = 0; sqlite3_total_changes(store->database) - start < ROWS; ++*removed) {
        int64_t job;
        if (!q_sql_integer(store->database, &job, err, sql, "ii", seconds,
                           owner ? (int64_t)*owner : -1))
            return false;
        if (!job) break;
        if (!drop_job(store, job, err)) return false;
    }
    return true;
}

bool q_store_prune(struct q_store *store, const uid_t *owner, int64_t seconds, uint64_t *removed,
                   struct q_error *err) {
    if (!q_store_begin(store, Q_ON_DISK, err)) return false;
    const bool ok = drop_old_jobs(store, owner, seconds, removed, err);
    return q_store_commit(store, ok, err);
}
