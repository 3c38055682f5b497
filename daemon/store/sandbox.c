#include "daemon/store/sandbox.h"

#include <string.h>
#include <strings.h>

#include "common/numbers.h"
#include "daemon/store/reader.h"
#include "daemon/store/sql.h"

/* Lists of words. Some of them exist only in newer versions of SQLite. */
static const char FUNCTIONS[] =
    /* core */
    "abs changes char coalesce concat concat_ws format glob hex if ifnull iif instr "
    "last_insert_rowid length like likelihood likely lower ltrim max min nullif octet_length "
    "printf quote random randomblob replace round rtrim sign soundex sqlite_compileoption_get "
    "sqlite_compileoption_used sqlite_source_id sqlite_version substr substring total_changes trim "
    "typeof unhex unicode unistr unistr_quote unlikely upper zeroblob "
    /* aggregate */
    "avg count group_concat median percentile percentile_cont percentile_disc string_agg sum total "
    /* window */
    "cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank "
    "row_number "
    /* math */
    "acos acosh asin asinh atan atan2 atanh ceil ceiling cos cosh degrees exp floor ln log log10 "
    "log2 mod pi pow power radians sin sinh sqrt tan tanh trunc "
    /* date and time */
    "current_date current_time current_timestamp date datetime julianday strftime time timediff "
    "unixepoch "
    /* JSON */
    "-> ->> json json_array json_array_length json_error_position json_extract json_group_array "
    "json_group_object json_insert json_object json_patch json_pretty json_quote json_remove "
    "json_replace json_set json_type json_valid jsonb jsonb_array jsonb_extract jsonb_group_array "
    "jsonb_group_object jsonb_insert jsonb_object jsonb_patch jsonb_remove jsonb_replace jsonb_set";
static const char DESCRIBING_PRAGMAS[] =
    "table_info table_xinfo table_list index_list index_info integrity_check quick_check";
/* With an argument, these would set something. */
static const char READABLE_PRAGMAS[] = "user_version journal_mode";
/* The pragma_* tables are no modules, and the lists above govern them. */
static const char *virtual_tables[] = {"json_each", "json_tree", NULL};

static const struct {
    int option, value;
} switches[] = {
    {.option = SQLITE_DBCONFIG_DEFENSIVE, .value = 1},
    {.option = SQLITE_DBCONFIG_TRUSTED_SCHEMA, .value = 0},
    {.option = SQLITE_DBCONFIG_ENABLE_TRIGGER, .value = 0},
    {.option = SQLITE_DBCONFIG_ENABLE_FTS3_TOKENIZER, .value = 0},
    {.option = SQLITE_DBCONFIG_ENABLE_LOAD_EXTENSION, .value = 0},
};

static const struct {
    int limit, value;
} limits[] = {
    {.limit = SQLITE_LIMIT_LENGTH, .value = 16 << 20},
    {.limit = SQLITE_LIMIT_SQL_LENGTH, .value = 1 << 20},
    {.limit = SQLITE_LIMIT_COLUMN, .value = 1000},
    {.limit = SQLITE_LIMIT_VDBE_OP, .value = 1000000},
    {.limit = SQLITE_LIMIT_LIKE_PATTERN_LENGTH, .value = 1000},
    {.limit = SQLITE_LIMIT_VARIABLE_NUMBER, .value = 100},
    {.limit = SQLITE_LIMIT_ATTACHED, .value = 0},
    {.limit = SQLITE_LIMIT_WORKER_THREADS, .value = 0},
};

static bool is_listed(const char *list, const char *word) {
    while (*list) {
        const size_t length = strcspn(list, " ");
        if (length == strlen(word) && strncasecmp(list, word, length) == 0) return true;
        list += length + strspn(list + length, " ");
    }
    return false;
}

static bool fail_read_only(struct q_error *err) {
    return q_fail(err, Q_BAD_QUERY, "queries are read-only; to remove jobs, use `qctl rm`");
}

static bool permits(int action, const char *first, const char *second, struct q_error *err) {
    switch (action) {
    case SQLITE_SELECT:
    case SQLITE_READ:
    case SQLITE_RECURSIVE: return true;
    case SQLITE_FUNCTION:
        return is_listed(FUNCTIONS, second) ||
               q_fail(err, Q_BAD_QUERY,
                      "a query may not call %s(); use SQLite's core, aggregate, window, math, date "
                      "and JSON functions",
                      second);
    case SQLITE_PRAGMA:
        return is_listed(DESCRIBING_PRAGMAS, first) ||
               (!second && is_listed(READABLE_PRAGMAS, first)) || fail_read_only(err);
    /* A virtual table declares its columns as an update of the schema, which is never run. */
    case SQLITE_UPDATE: return strcmp(first, "sqlite_master") == 0 || fail_read_only(err);
    default: return fail_read_only(err);
    }
}

static int authorize(void *context, int action, const char *first, const char *second,
                     const char *database, const char *trigger) {
    (void)database, (void)trigger;
    struct q_sandbox *sandbox = context;
    struct q_error why;
    if (permits(action, first, second, &why)) return SQLITE_OK;
    if (sandbox->refusal.code == Q_OK) sandbox->refusal = why;
    return SQLITE_DENY;
}

bool q_sandbox_open(struct q_sandbox *sandbox, const char *path, struct q_error *err) {
    sqlite3 *database = q_reader_open(path, err);
    *sandbox = (struct q_sandbox){.database = database};
    if (!database) return false;
    for (size_t i = 0; i < Q_COUNT(switches); i++)
        if (sqlite3_db_config(database, switches[i].option, switches[i].value, NULL) != SQLITE_OK)
            return q_sql_fail(database, err);
    for (size_t i = 0; i < Q_COUNT(limits); i++)
        sqlite3_limit(database, limits[i].limit, limits[i].value);
    if (sqlite3_drop_modules(database, virtual_tables) != SQLITE_OK)
        return q_sql_fail(database, err);
    const char *pragmas = "PRAGMA cell_size_check = ON; PRAGMA mmap_size = 0";
    if (!q_sql_script(database, pragmas, err)) return false;
    sqlite3_set_authorizer(database, authorize, sandbox);
    return true;
}

bool q_sandbox_fail(const struct q_sandbox *sandbox, struct q_error *err) {
    const char *message = sqlite3_errmsg(sandbox->database);
    if (sandbox->refusal.code != Q_OK) {
        *err = sandbox->refusal;
        return false;
    }
    if (sqlite3_errcode(sandbox->database) == SQLITE_READONLY || strstr(message, "cannot modify"))
        return fail_read_only(err);
    q_sql_fail(sandbox->database, err);
    if (err->code == Q_DATABASE) q_error_set(err, Q_BAD_QUERY, "%s", message);
    return false;
}

sqlite3_stmt *q_sandbox_prepare(struct q_sandbox *sandbox, const char *sql, struct q_error *err) {
    sqlite3_stmt *statement = NULL, *another = NULL;
    if (sqlite3_prepare_v2(sandbox->database, sql, -1, &statement, &sql) != SQLITE_OK) {
        q_sandbox_fail(sandbox, err);
        if (err->code == Q_BAD_QUERY && sandbox->refusal.code == Q_OK)
            q_error_suffix(err, "the views are `jobs`, `results`, `evaluations`, `layer_errors` "
                                "and `dependencies`");
        return NULL;
    }
    const int status = sqlite3_prepare_v2(sandbox->database, sql, -1, &another, NULL);
    if (statement && status == SQLITE_OK && !another) return statement;
    q_error_set(err, Q_BAD_QUERY, "give exactly one SQL statement");
    sqlite3_finalize(statement);
    sqlite3_finalize(another);
    return NULL;
}
