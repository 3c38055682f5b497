#include "daemon/store/row_json.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"

static const char *text_at(sqlite3_stmt *row, int column) {
    return (const char *)sqlite3_column_text(row, column);
}

void q_add_hex(struct q_buffer *out, const void *bytes, size_t length) {
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < length; i++) {
        const uint8_t byte = ((const uint8_t *)bytes)[i];
        q_buffer_add(out, (char[]){digits[byte >> 4], digits[byte & 15]}, 2);
    }
}

static void put_hex(struct q_writer *writer, const char *key, const void *bytes, int length) {
    struct q_buffer hex = {0};
    q_add_hex(&hex, bytes, bytes ? (size_t)length : 0);
    writer->text.failed |= hex.failed;
    q_put_text(writer, key, q_buffer_text(&hex));
    q_buffer_free(&hex);
}

void q_put_column(struct q_writer *writer, const char *name, sqlite3_stmt *row, int column) {
    switch (sqlite3_column_type(row, column)) {
    case SQLITE_INTEGER: q_put_integer(writer, name, sqlite3_column_int64(row, column)); break;
    case SQLITE_FLOAT: q_put_real(writer, name, sqlite3_column_double(row, column)); break;
    case SQLITE_BLOB:
        put_hex(writer, name, sqlite3_column_blob(row, column), sqlite3_column_bytes(row, column));
        break;
    default: q_put_text(writer, name, text_at(row, column));
    }
}

static struct q_label key_of(const char *column_name) {
    struct q_label key;
    snprintf(key.text, sizeof key.text, "%.*s", (int)strcspn(column_name, ":"), column_name);
    return key;
}

void q_put_row(struct q_writer *writer, sqlite3_stmt *row) {
    for (int column = 0; column < sqlite3_column_count(row); column++) {
        const char *name = sqlite3_column_name(row, column);
        if (q_has_suffix(name, ":json"))
            q_put_raw(writer, key_of(name).text, text_at(row, column));
        else
            q_put_column(writer, name, row, column);
    }
}

void q_put_column_names(struct q_writer *writer, sqlite3_stmt *statement) {
    q_put_array(writer, "columns");
    for (int column = 0; column < sqlite3_column_count(statement); column++)
        q_put_text(writer, NULL, key_of(sqlite3_column_name(statement, column)).text);
    q_put_end(writer);
}
