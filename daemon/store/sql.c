#include "daemon/store/sql.h"

#include <stdarg.h>
#include <stddef.h>

bool q_sql_fail(sqlite3 *database, struct q_error *err) {
    const char *path = database ? sqlite3_db_filename(database, "main") : NULL;
    q_error_set(err, Q_DATABASE, "%s: %s", path ? path : "quantd.db", sqlite3_errmsg(database));
    switch (sqlite3_errcode(database)) {
    case SQLITE_NOMEM: err->code = Q_NO_MEMORY; break;
    case SQLITE_BUSY:
        err->code = Q_LOCKED;
        q_error_suffix(err, "end the transaction that another program has open on it");
        break;
    case SQLITE_FULL:
        err->code = Q_NO_SPACE;
        q_error_suffix(err, "free some space there");
        break;
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        q_error_suffix(err, "it was left as it is: with quantd stopped, move it away together with "
                            "any -wal file, and then restore it or start afresh");
        break;
    default: break;
    }
    return false;
}

sqlite3_stmt *q_sql_prepare(sqlite3 *database, struct q_error *err, const char *sql,
                            const char *types, ...) {
    sqlite3_stmt *statement;
    if (sqlite3_prepare_v2(database, sql, -1, &statement, NULL) != SQLITE_OK) {
        q_sql_fail(database, err);
        return NULL;
    }
    va_list values;
    va_start(values, types);
    for (int i = 0; types[i]; i++) {
        if (types[i] == 'i')
            sqlite3_bind_int64(statement, i + 1, va_arg(values, int64_t));
        else if (types[i] == 'b') {
            const void *bytes = va_arg(values, const void *);
            sqlite3_bind_blob64(statement, i + 1, bytes, va_arg(values, size_t), SQLITE_STATIC);
        } else
            sqlite3_bind_text(statement, i + 1, va_arg(values, const char *), -1, SQLITE_STATIC);
    }
    va_end(values);
    return statement;
}

bool q_sql_finish(sqlite3_stmt *statement, int64_t *value, struct q_error *err) {
    if (!statement) return false;
    const int status = sqlite3_step(statement);
    const bool ok = status == SQLITE_ROW || status == SQLITE_DONE;
    if (!ok) q_sql_fail(sqlite3_db_handle(statement), err);
    if (value) *value = status == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_finalize(statement);
    return ok;
}

bool q_sql_script(sqlite3 *database, const char *sql, struct q_error *err) {
    return sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK || q_sql_fail(database, err);
}
