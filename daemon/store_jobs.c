#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "daemon/sql.h"
#include "daemon/store.h"

#define NOW "strftime('%Y-%m-%dT%H:%M:%fZ', 'now')"

bool q_store_add_job(struct q_store *store, struct q_job_row *row, struct q_error *err) {
    const struct q_label owner = q_account_name(row->owner.id);
    const bool ok =
        q_store_begin(store, Q_ON_DISK, err) &&
        q_sql_run(store->database, err,
                  "INSERT INTO job (kind, source, destination, codec, options, priority, owner,"
                  " owner_uid, owner_groups, key, token, state, submitted_at)"
                  " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', " NOW ")",
                  "tttttitibtt", row->kind, row->source, row->destination, row->codec, row->options,
                  (int64_t)row->priority, owner.text, (int64_t)row->owner.id, row->owner.groups,
                  row->owner.group_count * sizeof(gid_t), row->key, row->token);
    row->id = sqlite3_last_insert_rowid(store->database);
    return q_store_commit(store, ok, err);
}

bool q_store_set_state(struct q_store *store, int64_t job, const char *state, struct q_error *err) {
    const bool ok =
        q_store_begin(store, Q_ON_DISK, err) &&
        q_sql_run(store->database, err,
                  "UPDATE job SET state = ?, verdict = NULL, error_code = NULL, error = NULL,"
                  " crashes = iif(finished_at IS NULL, crashes, 0), deaths_without_progress = 0,"
                  " summary = NULL, awaited = 0, finished_at = NULL WHERE id = ?",
                  "ti", state, job);
    return q_store_commit(store, ok, err);
}

bool q_store_requeue(struct q_store *store, int64_t job, struct q_deaths deaths,
                     struct q_error *err) {
    const bool ok =
        q_store_begin(store, Q_ON_DISK, err) &&
        q_sql_run(store->database, err,
                  "UPDATE job SET state = 'queued', crashes = ?, deaths_without_progress = ?, "
                  "progress_at_death = ? WHERE id = ?",
                  "iiii", deaths.crashes, deaths.without_progress, deaths.progress, job);
    return q_store_commit(store, ok, err);
}

static bool drop_results(struct q_store *store, int64_t job, struct q_error *err) {
    return q_sql_run(store->database, err, "DELETE FROM result WHERE job_id = ?", "i", job);
}

bool q_store_start_run(struct q_store *store, int64_t job, struct q_error *err) {
    const bool ok =
        q_store_begin(store, Q_EVENTUALLY, err) && drop_results(store, job, err) &&
        q_sql_run(store->database, err,
                  "UPDATE job SET state = 'running', started_at = coalesce(started_at, " NOW
                  ") WHERE id = ?",
                  "i", job);
    return q_store_commit(store, ok, err);
}

static bool record_outcome(struct q_store *store, int64_t job, const struct q_outcome *outcome,
                           struct q_error *err) {
    return q_sql_run(store->database, err,
                     "UPDATE job SET state = 'done', verdict = ?, summary = ?, finished_at = " NOW
                     " WHERE id = ?",
                     "tti", q_verdict_names[outcome->verdict], outcome->summary.data, job) &&
           (!*outcome->published.text ||
            q_sql_run(
                store->database, err,
                "REPLACE INTO published_directory SELECT ?, destination FROM job WHERE id = ?",
                "ti", outcome->published.text, job));
}

static bool record_failure(struct q_store *store, int64_t job, const struct q_error *failure,
                           struct q_error *err) {
    /* Whoever cancels a job knows how it ended. */
    const bool cancelled = failure->code == Q_CANCELLED;
    struct q_buffer message = {0};
    q_add_clean(&message, failure->message, strlen(failure->message));
    const bool ok =
        q_buffer_ok(&message, err) &&
        q_sql_run(store->database, err,
                  "UPDATE job SET state = ?, error_code = ?, error = ?, awaited = ?,"
                  " finished_at = " NOW " WHERE id = ?",
                  "tttii", cancelled ? "cancelled" : "failed", q_code_name(failure->code),
                  q_buffer_text(&message), (int64_t)cancelled, job);
    q_buffer_free(&message);
    return ok;
}

bool q_store_end_job(struct q_store *store, int64_t job, const struct q_outcome *outcome,
                     const struct q_error *failure, struct q_error *err) {
    const bool ok = q_store_begin(store, Q_ON_DISK, err) &&
                    (outcome ? record_outcome(store, job, outcome, err)
                             : record_failure(store, job, failure, err));
    return q_store_commit(store, ok, err);
}

bool q_store_mark_awaited(struct q_store *store, int64_t job, uid_t by, struct q_error *err) {
    const bool ok =
        q_store_begin(store, Q_EVENTUALLY, err) &&
        q_sql_run(
            store->database, err,
            "UPDATE job SET awaited = 1 WHERE id = ? AND owner_uid = ? AND finished_at IS NOT NULL",
            "ii", job, (int64_t)by);
    return q_store_commit(store, ok, err);
}

bool q_store_remove_job(struct q_store *store, int64_t job, struct q_error *err) {
    const bool ok = q_store_begin(store, Q_ON_DISK, err) && drop_results(store, job, err) &&
                    q_sql_run(store->database, err, "DELETE FROM job WHERE id = ?", "i", job);
    return q_store_commit(store, ok, err);
}

bool q_store_prune(struct q_store *store, const uid_t *owner, int64_t seconds, uint64_t *removed,
                   struct q_error *err) {
    /* Other writers wait meanwhile, so a batch ends after about this many rows. */
    enum { ROWS = 20000 };
    bool ok = q_store_begin(store, Q_ON_DISK, err);
    const int64_t start = sqlite3_total_changes(store->database);
    uint64_t count = 0;
    for (int64_t job = 1; ok && job && sqlite3_total_changes(store->database) - start < ROWS;
         count += job != 0)
        ok = q_sql_integer(q_sql_prepare(store->database, err,
                                         "SELECT id FROM job INDEXED BY job_by_end WHERE "
                                         "finished_at <= strftime('%Y-%m-%dT%H:%M:%fZ', 'now', -? "
                                         "|| ' seconds') AND ? IN (-1, owner_uid)",
                                         "ii", seconds, owner ? (int64_t)*owner : -1),
                           &job, err) &&
             drop_results(store, job, err) &&
             q_sql_run(store->database, err, "DELETE FROM job WHERE id = ?", "i", job);
    ok = q_store_commit(store, ok, err);
    *removed = ok ? count : 0;
    return ok;
}

/* One whose parent is absent too may be on a disk that is not mounted. */
static void is_gone(sqlite3_context *context, int count, sqlite3_value **values) {
    (void)count;
    const char *path = (const char *)sqlite3_value_text(values[0]);
    char parent[PATH_MAX];
    if (path) snprintf(parent, sizeof parent, "%.*s", (int)(q_path_name(path) - path), path);
    sqlite3_result_int(context,
                       path && !q_path_exists(path) && errno == ENOENT && q_path_exists(parent));
}

bool q_store_prune_directories(struct q_store *store, struct q_error *err) {
    const bool ok =
        q_store_begin(store, Q_EVENTUALLY, err) &&
        (sqlite3_create_function(store->database, "is_gone", 1, SQLITE_UTF8, NULL, is_gone, NULL,
                                 NULL) == SQLITE_OK ||
         q_sql_fail(store->database, err)) &&
        q_sql_script(store->database, "DELETE FROM published_directory WHERE is_gone(path)", err);
    return q_store_commit(store, ok, err);
}
