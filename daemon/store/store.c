#include "daemon/store/store.h"

#include <stdio.h>

#include "daemon/store/files.h"
#include "daemon/store/sql.h"

enum { APPLICATION_ID = 0x716e7464 /* "qntd" */, LOCK_WAIT_MS = 5000 };

static bool try_to_begin(struct q_store *store, enum q_durability durability, struct q_error *err) {
    const char *sql = durability == Q_ON_DISK ? "PRAGMA synchronous = FULL; BEGIN IMMEDIATE"
                                              : "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE";
    pthread_mutex_lock(&store->lock);
    if (!q_database_files_check(err)) return q_store_commit(store, false, err);
    if (q_sql_script(store->database, sql, err)) return true;
    return q_store_commit(store, false, err);
}

bool q_store_begin(struct q_store *store, enum q_durability durability, struct q_error *err) {
    while (!try_to_begin(store, durability, err)) {
        bool (*const wait_for_lock)(struct q_error *) = store->wait_for_lock;
        if (err->code != Q_LOCKED || !wait_for_lock) return false;
        if (!wait_for_lock(err)) return false;
    }
    return true;
}

bool q_store_commit(struct q_store *store, bool ok, struct q_error *err) {
    if (ok) ok = q_sql_script(store->database, "COMMIT", err);
    if (!ok) sqlite3_exec(store->database, "ROLLBACK", NULL, NULL, NULL);
    q_counters_end_transaction(&store->counters, ok);
    pthread_mutex_unlock(&store->lock);
    return ok;
}

static bool read_version(struct q_store *store, int64_t *version, struct q_error *err) {
    sqlite3 *database = store->database;
    int64_t application, objects;
    if (!q_sql_integer(database, &application, err, "PRAGMA application_id", "")) return false;
    if (!q_sql_integer(database, version, err, "PRAGMA user_version", "")) return false;
    if (!q_sql_integer(database, &objects, err, "SELECT count(*) FROM sqlite_master", ""))
        return false;
    if ((application != APPLICATION_ID && (objects || *version)) || *version < 0)
        return q_fail(err, Q_DATABASE,
                      "%s is another program's database; move it away, or use another --state-dir",
                      store->path);
    return *version <= q_migration_count ||
           q_fail(err, Q_DATABASE,
                  "%s was written by a newer quantd (schema %lld, and this one knows %d); upgrade "
                  "quantd, or use another --state-dir",
                  store->path, (long long)*version, q_migration_count);
}

static bool migrate(struct q_store *store, int64_t from, struct q_error *err) {
    char stamp[96];
    snprintf(stamp, sizeof stamp, "PRAGMA application_id = %d; PRAGMA user_version = %d",
             APPLICATION_ID, (int)from + 1);
    if (!q_store_begin(store, Q_ON_DISK, err)) return false;
    bool ok = q_sql_script(store->database, q_migrations[from], err);
    if (ok) ok = q_sql_script(store->database, stamp, err);
    return q_store_commit(store, ok, err);
}

bool q_store_open(struct q_store *store, const char *path, struct q_error *err) {
    *store = (struct q_store){.path = path};
    pthread_mutex_init(&store->lock, NULL);
    const int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    if (sqlite3_open_v2(path, &store->database, flags, NULL) != SQLITE_OK)
        return q_fail(err, Q_DATABASE, "%s: %s", path, sqlite3_errmsg(store->database));
    sqlite3_busy_timeout(store->database, LOCK_WAIT_MS);
    int64_t version;
    if (!read_version(store, &version, err)) return false;
    const char *pragmas = "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16777216";
    if (!q_sql_script(store->database, pragmas, err)) return false;
    for (; version < q_migration_count; version++)
        if (!migrate(store, version, err)) return false;
    /* If the file has only now entered WAL mode, this read makes its side files. */
    if (!read_version(store, &version, err)) return false;
    if (!q_counters_attach(&store->counters, store->database, err)) return false;
    return q_database_files_remember(store->database, err);
}

void q_store_leave_untouched(struct q_store *store) {
    if (store->database)
        sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
}

bool q_store_check_files(struct q_store *store, struct q_error *err) {
    if (q_database_files_check(err)) return true;
    pthread_mutex_lock(&store->lock);
    q_database_files_abandon(store->database);
    pthread_mutex_unlock(&store->lock);
    return false;
}

void q_store_close(struct q_store *store) {
    if (!store->path) return;
    struct q_error ignored;
    q_store_check_files(store, &ignored);
    sqlite3_finalize(store->insert_result);
    sqlite3_close(store->database);
    q_counters_free(&store->counters);
    pthread_mutex_destroy(&store->lock);
}
