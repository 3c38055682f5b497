#include "daemon/store/reader.h"

#include <stddef.h>

#include "daemon/store/files.h"
#include "daemon/store/sql.h"

enum { LOCK_WAIT_MS = 5000 };

sqlite3 *q_reader_open(const char *path, struct q_error *err) {
    if (!q_database_files_check(err)) return NULL;
    sqlite3 *database;
    if (sqlite3_open_v2(path, &database, SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX, NULL) !=
        SQLITE_OK) {
        q_error_set(err, Q_DATABASE, "%s: %s", path, sqlite3_errmsg(database));
        sqlite3_close(database);
        return NULL;
    }
    sqlite3_busy_timeout(database, LOCK_WAIT_MS);
    return database;
}

sqlite3_stmt *q_reader_spool(sqlite3_stmt *statement, struct q_error *err) {
    if (!statement) return NULL;
    sqlite3 *database = sqlite3_db_handle(statement);
    char *select = sqlite3_expanded_sql(statement);
    char *copy = select ? sqlite3_mprintf("CREATE TEMP TABLE spool AS %s", select) : NULL;
    sqlite3_finalize(statement);
    const bool ok =
        copy ? q_sql_script(database, copy, err) : q_fail(err, Q_NO_MEMORY, "out of memory");
    sqlite3_free(select);
    sqlite3_free(copy);
    if (ok) return q_sql_prepare(database, err, "SELECT * FROM temp.spool ORDER BY rowid", "");
    if (err->code == Q_NO_SPACE)
        q_error_set(err, Q_NO_SPACE,
                    "there is no space for a temporary copy of the rows; free some in the "
                    "daemon's TMPDIR, or else in /var/tmp");
    return NULL;
}

static bool visit_rows(sqlite3_stmt *statement, q_row_visitor *visit, void *context,
                       struct q_error *err) {
    sqlite3 *database = sqlite3_db_handle(statement);
    for (;;) {
        const int status = sqlite3_step(statement);
        if (status == SQLITE_DONE) return true;
        if (status != SQLITE_ROW) return q_sql_fail(database, err);
        if (!visit(context, statement, err)) return false;
        /* A column that could not be had for lack of memory reads as NULL. */
        if (sqlite3_errcode(database) == SQLITE_NOMEM) return q_sql_fail(database, err);
    }
}

bool q_reader_each(sqlite3_stmt *statement, q_row_visitor *visit, void *context,
                   struct q_error *err) {
    if (!statement) return false;
    const bool ok = visit_rows(statement, visit, context, err);
    sqlite3_finalize(statement);
    return ok;
}
