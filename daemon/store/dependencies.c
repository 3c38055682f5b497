#include "daemon/store/dependencies.h"

#include "daemon/store/reader.h"
#include "daemon/store/sql.h"

#define SUCCEEDED "coalesce(verdict != 'fail', 0)"

bool q_store_standing(const struct q_store *store, int64_t job, enum q_standing *standing,
                      struct q_error *err) {
    sqlite3 *reader = q_reader_open(store->path, err);
    if (!reader) return false;
    int64_t found = Q_JOB_ABSENT;
    const bool ok =
        q_sql_integer(reader, &found, err, "SELECT iif(" SUCCEEDED ", ?, ?) FROM job WHERE id = ?",
                      "iii", (int64_t)Q_JOB_SUCCEEDED, (int64_t)Q_JOB_NOT_SUCCEEDED, job);
    sqlite3_close(reader);
    *standing = (enum q_standing)found;
    return ok;
}

static bool add_id(void *ids, sqlite3_stmt *row, struct q_error *err) {
    const int64_t id = sqlite3_column_int64(row, 0);
    q_buffer_add(ids, &id, sizeof id);
    return q_buffer_ok(ids, err);
}

bool q_store_unmet(sqlite3 *reader, int64_t job, struct q_buffer *ids, struct q_error *err) {
    const char *sql = "SELECT after_id FROM dependency WHERE job_id = ? AND NOT met";
    return q_reader_each(q_sql_prepare(reader, err, sql, "i", job), add_id, ids, err);
}

bool q_store_add_dependency(struct q_store *store, int64_t job, int64_t after,
                            struct q_error *err) {
    const char *sql = "REPLACE INTO dependency SELECT ?, id, " SUCCEEDED " FROM job WHERE id = ?";
    return q_sql_run(store->database, err, sql, "ii", job, after);
}

bool q_store_meet_dependencies(struct q_store *store, int64_t succeeded, struct q_error *err) {
    const char *sql = "UPDATE dependency SET met = 1 WHERE after_id = ? AND NOT met";
    return q_sql_run(store->database, err, sql, "i", succeeded);
}

bool q_store_drop_dependencies(struct q_store *store, int64_t job, struct q_error *err) {
    return q_sql_run(store->database, err, "DELETE FROM dependency WHERE job_id = ?", "i", job);
}
