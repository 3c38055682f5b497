/* Reading quantd.db, on a read-only connection that belongs to one thread. */
#pragma once

#include <sqlite3.h>

#include "common/error.h"

/* Close it with sqlite3_close. */
sqlite3 *q_reader_open(const char *path, struct q_error *err);

/* Copies the statement's rows into a temporary table, and gives a statement for those. While a
 * client takes its time over them, no snapshot keeps the write-ahead log from being reused. Takes
 * NULL, finalizes the statement, and works once on a connection. */
sqlite3_stmt *q_reader_spool(sqlite3_stmt *statement, struct q_error *err);

typedef bool q_row_visitor(void *context, sqlite3_stmt *row, struct q_error *err);
/* Takes NULL, and finalizes the statement. */
bool q_reader_each(sqlite3_stmt *statement, q_row_visitor *visit, void *context,
                   struct q_error *err);
