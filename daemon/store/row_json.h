/* Rows of SQL as JSON. */
#pragma once

#include <sqlite3.h>

#include "common/json_write.h"

void q_add_hex(struct q_buffer *out, const void *bytes, size_t length);
/* One column as a member of a JSON object. A blob is written in hex, and text ends at a NUL. */
void q_put_column(struct q_writer *writer, const char *name, sqlite3_stmt *row, int column);
/* The row as members of a JSON object. A column named "NAME:json" holds JSON text, which becomes
 * the value of NAME. */
void q_put_row(struct q_writer *writer, sqlite3_stmt *row);

/* The member "columns". Names are cut as q_put_row cuts them. */
void q_put_column_names(struct q_writer *writer, sqlite3_stmt *statement);
