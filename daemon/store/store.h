/* quantd.db: opening and migrating it, and its transactions. There is one writing connection, which
 * threads take in turn. Readers open their own (reader.h), and WAL keeps them out of each other's
 * way. Every call in this folder blocks. */
#pragma once

#include <pthread.h>
#include <sqlite3.h>

#include "daemon/store/counters.h"

/* Made from schema/ by the build. Migration n takes the database to user_version n + 1. */
extern const char *const q_migrations[];
extern const int q_migration_count;

struct q_store {
    const char *path;
    sqlite3 *database;
    sqlite3_stmt *insert_result;
    pthread_mutex_t lock;
    struct q_counters counters;
    /* If set, it is called when another program's lock keeps a transaction from beginning, and
     * says whether to try again. */
    bool (*_Atomic wait_for_lock)(struct q_error *err);
};

/* Creates or migrates it. A damaged, foreign or newer file is refused. Close it in either case. */
bool q_store_open(struct q_store *store, const char *path, struct q_error *err);
/* Keeps closing from copying the write-ahead log into a file that was refused. */
void q_store_leave_untouched(struct q_store *store);
void q_store_close(struct q_store *store);

/* Fails if one of the files was removed or replaced, and then gives the database up for good. */
bool q_store_check_files(struct q_store *store, struct q_error *err);

enum q_durability { Q_EVENTUALLY, Q_ON_DISK };

/* If it succeeds, it holds the lock until q_store_commit, which rolls back unless `ok`. */
bool q_store_begin(struct q_store *store, enum q_durability durability, struct q_error *err);
bool q_store_commit(struct q_store *store, bool ok, struct q_error *err);
