/* Writing JSON with YAJL. Every call takes the member's key, or NULL outside an object. Failures
 * stick in `text`, so a writer checks once, with q_buffer_ok. */
#pragma once

#include "common/json_tree.h"

/* Must not move once opened. Callers may drain `text` at any time. */
struct q_writer {
    struct yajl_gen_t *generator;
    struct q_buffer text;
    int depth;
    bool in_array[2 * Q_JSON_MAX_DEPTH];
};

void q_writer_open(struct q_writer *writer);
/* For files that people read. */
void q_writer_open_indented(struct q_writer *writer);
void q_writer_close(struct q_writer *writer);
/* Closes the writer and hands its text over. */
struct q_buffer q_writer_finish(struct q_writer *writer);

void q_put_object(struct q_writer *writer, const char *key);
void q_put_array(struct q_writer *writer, const char *key);
void q_put_end(struct q_writer *writer);

/* NULL is written as null. */
void q_put_text(struct q_writer *writer, const char *key, const char *text);
void q_put_integer(struct q_writer *writer, const char *key, int64_t value);
void q_put_count(struct q_writer *writer, const char *key, uint64_t value);
/* NaN and the infinities are written as null. */
void q_put_real(struct q_writer *writer, const char *key, double value);
void q_put_flag(struct q_writer *writer, const char *key, bool value);
/* The members "code" and "message", which q_json_error reads back. */
void q_put_error(struct q_writer *writer, const struct q_error *error);
/* `json` is already one JSON value, or NULL. */
void q_put_raw(struct q_writer *writer, const char *key, const char *json);
void q_put_tree(struct q_writer *writer, const char *key, const struct q_json *tree);
