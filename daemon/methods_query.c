/* Users' own SQL. The connection is read-only, and the authorizer also keeps it from other files.
 */
#include <string.h>
#include <strings.h>

#include "common/numbers.h"
#include "daemon/methods.h"
#include "daemon/reader.h"

enum { LONGEST_VALUE = 16 << 20, STEPS_BETWEEN_CHECKS = 10000 };

static bool only_describes(const char *pragma, const char *argument) {
    static const char *const with_argument[] = {"table_info", "table_xinfo", "table_list",
                                                "index_list", "index_info",  "integrity_check",
                                                "quick_check"};
    for (size_t i = 0; i < Q_COUNT(with_argument); i++)
        if (strcasecmp(pragma, with_argument[i]) == 0) return true;
    return !argument &&
           (strcasecmp(pragma, "user_version") == 0 || strcasecmp(pragma, "journal_mode") == 0);
}

static int authorize(void *refused, int action, const char *first, const char *second,
                     const char *database, const char *trigger) {
    (void)database, (void)trigger;
    /* Table-valued functions such as json_each declare their columns as an update of the schema,
     * which is never run. */
    const bool allowed = action == SQLITE_SELECT || action == SQLITE_READ ||
                         action == SQLITE_FUNCTION || action == SQLITE_RECURSIVE ||
                         (action == SQLITE_UPDATE && strcmp(first, "sqlite_master") == 0) ||
                         (action == SQLITE_PRAGMA && only_describes(first, second));
    *(bool *)refused |= !allowed;
    return allowed ? SQLITE_OK : SQLITE_DENY;
}

static int has_gone(void *caller) {
    return ((struct q_caller *)caller)->gone;
}

static bool add_row(void *call, sqlite3_stmt *row, struct q_error *err) {
    struct q_writer *writer = q_call_begin_row(call);
    for (int column = 0; column < sqlite3_column_count(row); column++)
        q_put_column(writer, row, column);
    return q_call_end_row(call, err);
}

static sqlite3_stmt *prepare_one(sqlite3 *database, const char *sql, struct q_error *err) {
    sqlite3_stmt *statement = NULL, *another = NULL;
    if (sqlite3_prepare_v2(database, sql, -1, &statement, &sql) != SQLITE_OK)
        q_error_set(err, Q_BAD_QUERY, "%s; the views are `jobs` and `results`",
                    sqlite3_errmsg(database));
    else if (!statement || sqlite3_prepare_v2(database, sql, -1, &another, NULL) != SQLITE_OK ||
             another)
        q_error_set(err, Q_BAD_QUERY, "give exactly one SQL statement");
    else
        return statement;
    sqlite3_finalize(statement);
    sqlite3_finalize(another);
    return NULL;
}

bool q_method_query(struct q_call *call, struct q_writer *result, struct q_error *err) {
    sqlite3 *database = q_call_database(call, err);
    if (!database) return false;
    bool refused = false;
    sqlite3_limit(database, SQLITE_LIMIT_LENGTH, LONGEST_VALUE);
    sqlite3_limit(database, SQLITE_LIMIT_ATTACHED, 0);
    sqlite3_set_authorizer(database, authorize, &refused);
    sqlite3_progress_handler(database, STEPS_BETWEEN_CHECKS, has_gone, call->caller);

    sqlite3_stmt *statement = prepare_one(database, q_json_text(call->params, "sql", ""), err);
    if (statement) q_put_column_names(result, statement, false);
    const bool ok =
        q_reader_each(statement, add_row, call, err) && q_call_put_rows(call, result, err);
    sqlite3_set_authorizer(database, NULL, NULL);
    if (ok) return true;
    if (refused || sqlite3_errcode(database) == SQLITE_READONLY ||
        strstr(err->message, "cannot modify"))
        return q_fail(err, Q_BAD_QUERY, "queries are read-only; to remove jobs, use `qctl rm`");
    if (err->code == Q_DATABASE) q_error_set(err, Q_BAD_QUERY, "%s", sqlite3_errmsg(database));
    return false;
}
