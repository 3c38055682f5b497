/* The three files of the one database that this process has open. In WAL mode SQLite does not
 * notice when one is removed or replaced, and would mix the old log into the new database. */
#pragma once

#include <sqlite3.h>

#include "common/json_write.h"

/* Notes which files they are. Call it before any other thread uses the store. */
bool q_database_files_remember(sqlite3 *database, struct q_error *err);
/* Fails with Q_LOCKED if a name now leads elsewhere, and always after q_database_files_abandon. */
bool q_database_files_check(struct q_error *err);
/* Completes the file that the writing connection has open, wherever that now is, and takes its log
 * away from any new database. */
void q_database_files_abandon(sqlite3 *database);

/* 0 if it is not there. */
uint64_t q_database_wal_bytes(void);
/* The members "bytes", "wal_bytes" and "free_bytes". */
void q_database_files_describe(struct q_writer *writer);
