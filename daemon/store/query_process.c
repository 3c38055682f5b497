#include "daemon/store/query_process.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/endpoint.h"
#include "common/numbers.h"
#include "daemon/store/query_message.h"
#include "daemon/store/row_json.h"
#include "daemon/store/sandbox.h"
#include "daemon/store/temp_limit.h"

enum {
    MAX_HEAP_MIB = 48,
    /* Beyond this, caches reuse their pages and sorts spill to their files. */
    SOFT_HEAP_MIB = 16,
    MAX_NAMES_KIB = 256,
    SLICE_BYTES = 16 << 10
};

/* JSON on its way to the daemon. It is sent as it is made, so no row is ever held whole. */
struct output {
    struct q_writer writer;
    size_t sent; /* of the current array */
    uint64_t rows;
    const char **names; /* of the columns, no two alike */
    struct q_arena arena;
};

/* If the daemon has gone, there is nobody to tell. */
static void send_text(enum q_query_part part, uint64_t number, const char *text, size_t length) {
    static struct q_query_message message;
    do {
        const size_t piece = q_min(length, sizeof message.text);
        message.part = piece == length ? part : Q_QUERY_MORE;
        message.number = number;
        memcpy(message.text, text, piece);
        if (send(STDOUT_FILENO, &message, Q_QUERY_HEADER_BYTES + piece, 0) < 0) _exit(1);
        text += piece;
        length -= piece;
    } while (length);
}

static bool flush(struct output *output, enum q_query_part part, struct q_error *err) {
    struct q_buffer *text = &output->writer.text;
    if (!q_buffer_ok(text, err)) return false;
    send_text(part, output->rows, q_buffer_text(text), text->length);
    output->sent += text->length;
    q_buffer_clear(text);
    return true;
}

static bool flush_if_full(struct output *output, struct q_error *err) {
    if (output->writer.text.length < SLICE_BYTES) return true;
    return flush(output, Q_QUERY_MORE, err);
}

static void begin_array(struct output *output) {
    q_writer_close(&output->writer);
    q_writer_open(&output->writer);
    q_put_array(&output->writer, NULL);
    output->sent = 0;
}

/* Adds the start of `text`, as it would stand inside a JSON string. Returns the bytes it took. */
static size_t add_escaped_slice(struct q_buffer *out, const char *text, size_t length) {
    if (!*text) {
        q_buffer_add_text(out, "\\u0000");
        return 1;
    }
    char slice[SLICE_BYTES + 4];
    length = strnlen(text, q_min(length, sizeof slice));
    size_t taken = q_min(length, SLICE_BYTES);
    /* A character stays whole. */
    while (taken < length && taken < sizeof slice - 1 && (text[taken] & 0xc0) == 0x80)
        taken++;
    memcpy(slice, text, taken);
    slice[taken] = '\0';
    struct q_writer quoted;
    q_writer_open(&quoted);
    q_put_text(&quoted, NULL, slice);
    out->failed |= quoted.text.failed;
    if (!out->failed) q_buffer_add(out, quoted.text.data + 1, quoted.text.length - 2);
    q_writer_close(&quoted);
    return taken;
}

static bool put_in_slices(struct output *output, sqlite3_stmt *row, int column, bool is_blob,
                          struct q_error *err) {
    struct q_buffer *out = &output->writer.text;
    const void *value =
        is_blob ? sqlite3_column_blob(row, column) : sqlite3_column_text(row, column);
    if (!value) return q_fail(err, Q_NO_MEMORY, "out of memory");
    const char *bytes = value;
    const size_t length = (size_t)sqlite3_column_bytes(row, column);
    q_put_raw(&output->writer, output->names[column], "\"");
    for (size_t at = 0, taken; at < length; at += taken) {
        taken = q_min(length - at, SLICE_BYTES);
        if (is_blob)
            q_add_hex(out, bytes + at, taken);
        else
            taken = add_escaped_slice(out, bytes + at, length - at);
        if (!flush_if_full(output, err)) return false;
    }
    q_buffer_add_text(out, "\"");
    return true;
}

static bool needs_slices(sqlite3_stmt *row, int column, int type) {
    if (type != SQLITE_TEXT && type != SQLITE_BLOB) return false;
    const size_t length = (size_t)sqlite3_column_bytes(row, column);
    if (length > SLICE_BYTES) return true;
    const void *text = type == SQLITE_TEXT ? sqlite3_column_text(row, column) : NULL;
    return text && memchr(text, '\0', length);
}

static bool put_value(struct output *output, sqlite3_stmt *row, int column, struct q_error *err) {
    const int type = sqlite3_column_type(row, column);
    if (needs_slices(row, column, type))
        return put_in_slices(output, row, column, type == SQLITE_BLOB, err);
    q_put_column(&output->writer, output->names[column], row, column);
    /* A value that could not be had for lack of memory reads as NULL. */
    if (sqlite3_errcode(sqlite3_db_handle(row)) == SQLITE_NOMEM)
        return q_fail(err, Q_NO_MEMORY, "out of memory");
    return flush_if_full(output, err);
}

static bool put_row(struct output *output, sqlite3_stmt *row, struct q_error *err) {
    q_put_object(&output->writer, NULL);
    for (int column = 0; column < sqlite3_column_count(row); column++)
        if (!put_value(output, row, column, err)) return false;
    q_put_end(&output->writer);
    output->rows++;
    if (output->sent + output->writer.text.length < Q_QUERY_PAGE_BYTES) return true;
    q_put_end(&output->writer);
    if (!flush(output, Q_QUERY_PAGE, err)) return false;
    begin_array(output);
    return true;
}

static bool is_among(const char *name, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0) return true;
    return false;
}

/* A row is a JSON object, so a repeated name gets its column's position: `a`, `a:2`. */
static bool number_repeated_names(struct output *output, int count, struct q_error *err) {
    for (int column = 1; column < count; column++) {
        const char *name = output->names[column];
        if (!is_among(name, output->names, column)) continue;
        while (is_among(name, output->names, count)) {
            name = q_arena_printf(&output->arena, err, "%s:%d", name, column + 1);
            if (!name) return false;
        }
        output->names[column] = name;
    }
    return true;
}

static bool name_columns(struct output *output, sqlite3_stmt *statement, struct q_error *err) {
    const int count = sqlite3_column_count(statement);
    output->names = q_arena_alloc(&output->arena, (size_t)count + 1, sizeof *output->names, err);
    if (!output->names) return false;
    size_t bytes = 0;
    for (int column = 0; column < count; column++) {
        const char *name = sqlite3_column_name(statement, column);
        if (!name) return q_fail(err, Q_NO_MEMORY, "out of memory");
        bytes += strlen(name);
        if (bytes > MAX_NAMES_KIB * Q_KIB)
            return q_fail(err, Q_LIMIT,
                          "the columns' names take more than the limit of %d KiB; give them "
                          "shorter ones with AS",
                          MAX_NAMES_KIB);
        /* SQLite's own copy may go at the first step. */
        output->names[column] = q_arena_copy(&output->arena, name, strlen(name), err);
        if (!output->names[column]) return false;
    }
    return number_repeated_names(output, count, err);
}

static bool send_columns(struct output *output, sqlite3_stmt *statement, struct q_error *err) {
    if (!name_columns(output, statement, err)) return false;
    begin_array(output);
    for (const char **name = output->names; *name; name++)
        q_put_text(&output->writer, NULL, *name);
    q_put_end(&output->writer);
    return flush(output, Q_QUERY_COLUMNS, err);
}

static bool send_rows(struct output *output, const struct q_sandbox *sandbox,
                      sqlite3_stmt *statement, struct q_error *err) {
    begin_array(output);
    for (;;) {
        const int status = sqlite3_step(statement);
        if (status == SQLITE_DONE) break;
        if (status != SQLITE_ROW) return q_sandbox_fail(sandbox, err);
        if (!put_row(output, statement, err)) return false;
    }
    q_put_end(&output->writer);
    return flush(output, Q_QUERY_LAST_ROWS, err);
}

static bool answer(const char *database, struct q_error *err) {
    /* Static, and never freed: the daemon ends this process once it has the answer. */
    static char sql[Q_REQUEST_MAX_BYTES + 1];
    static struct q_sandbox sandbox;
    static struct output output;
    if (pread(STDIN_FILENO, sql, sizeof sql - 1, 0) < 0)
        return q_fail_system(err, errno, "cannot read the query");
    if (!q_sandbox_open(&sandbox, database, err)) return false;
    sqlite3_stmt *statement = q_sandbox_prepare(&sandbox, sql, err);
    if (!statement) return false;
    if (!send_columns(&output, statement, err)) return false;
    return send_rows(&output, &sandbox, statement, err);
}

int q_query_process_main(const char *database, const char *temp_bytes) {
    int64_t temp_limit;
    if (!q_parse_integer(temp_bytes, 0, INT64_MAX, &temp_limit)) return 2;
    prctl(PR_SET_NAME, "quantd-query");
    /* If the daemon died even before this, sending the columns fails. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 1); /* without which the next two do nothing */
    sqlite3_hard_heap_limit64((int64_t)(MAX_HEAP_MIB * Q_MIB));
    sqlite3_soft_heap_limit64((int64_t)(SOFT_HEAP_MIB * Q_MIB));
    q_temp_limit_set(temp_limit);

    struct q_error err;
    if (answer(database, &err)) return 0;
    if (q_temp_limit_reached())
        q_error_set(
            &err, Q_LIMIT,
            "the query needs more than its limit of %.0f MiB of temporary space; narrow it, or "
            "raise the `query_temp_mib` setting and keep eight times as much free",
            (double)temp_limit / Q_MIB);
    else if (err.code == Q_NO_MEMORY)
        q_error_set(&err, Q_LIMIT,
                    "the query needs more than the limit of %d MiB of memory; narrow it, or open "
                    "the database with another SQLite client",
                    MAX_HEAP_MIB);
    send_text(Q_QUERY_ERROR, err.code, err.message, strlen(err.message));
    return 1;
}
