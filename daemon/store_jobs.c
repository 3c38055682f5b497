#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "daemon/sql.h"
#include "daemon/store.h"

#define NOW "strftime('%Y-%m-%dT%H:%M:%fZ', 'now')"

bool q_store_add_job(struct q_store *store, struct q_job_row *row, struct q_error *err) {
    char room[4096];
    struct passwd entry, *user = NULL;
    getpwuid_r(row->owner, &entry, room, sizeof room, &user);
    if (!user) snprintf(room, sizeof room, "%u", row->owner);

    const bool ok =
        q_store_begin(store, Q_ON_DISK, err) &&
        q_sql_run(store->database, err,
                  "INSERT INTO job (kind, source, destination, codec, options, priority, owner,"
                  " owner_uid, key, token, state, submitted_at)"
                  " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', " NOW ")",
                  "tttttititt", row->kind, row->source, row->destination, row->codec, row->options,
                  (int64_t)row->priority, user ? user->pw_name : room, (int64_t)row->owner,
                  row->key, row->token);
    row->id = sqlite3_last_insert_rowid(store->database);
    return q_store_commit(store, ok, err);
}

bool q_store_set_state(struct q_store *store, int64_t job, const char *state, struct q_error *err) {
    const bool ok =
        q_store_begin(store, Q_ON_DISK, err) &&
        q_sql_run(store->database, err,
                  "UPDATE job SET state = ?, verdict = NULL, error_code = NULL, error = NULL,"
                  " summary = NULL, awaited = 0, finished_at = NULL WHERE id = ?",
                  "ti", state, job);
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

bool q_store_mark_awaited(struct q_store *store, int64_t job, struct q_error *err) {
    const bool ok =
        q_store_begin(store, Q_EVENTUALLY, err) &&
        q_sql_run(store->database, err,
                  "UPDATE job SET awaited = 1 WHERE id = ? AND finished_at IS NOT NULL", "i", job);
    return q_store_commit(store, ok, err);
}

bool q_store_remove_job(struct q_store *store, int64_t job, struct q_error *err) {
    const bool ok = q_store_begin(store, Q_ON_DISK, err) && drop_results(store, job, err) &&
                    q_sql_run(store->database, err, "DELETE FROM job WHERE id = ?", "i", job);
    return q_store_commit(store, ok, err);
}
