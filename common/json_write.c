#include "common/json_write.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_gen.h>

#include "common/text.h"

static void collect(void *buffer, const char *text, size_t length) {
    q_add_clean(buffer, text, length);
}

void q_writer_open(struct q_writer *writer) {
    *writer = (struct q_writer){.generator = yajl_gen_alloc(NULL)};
    writer->text.failed = !writer->generator;
    if (writer->generator)
        yajl_gen_config(writer->generator, yajl_gen_print_callback, collect, &writer->text);
}

void q_writer_open_indented(struct q_writer *writer) {
    q_writer_open(writer);
    if (!writer->generator) return;
    yajl_gen_config(writer->generator, yajl_gen_beautify, 1);
    yajl_gen_config(writer->generator, yajl_gen_indent_string, "  ");
}

struct q_buffer q_writer_finish(struct q_writer *writer) {
    const struct q_buffer text = writer->text;
    if (writer->generator) yajl_gen_free(writer->generator);
    *writer = (struct q_writer){0};
    return text;
}

void q_writer_close(struct q_writer *writer) {
    struct q_buffer text = q_writer_finish(writer);
    q_buffer_free(&text);
}

static bool begin(struct q_writer *writer, const char *key) {
    if (writer->text.failed) return false;
    if (key) yajl_gen_string(writer->generator, (const unsigned char *)key, strlen(key));
    return true;
}

void q_put_object(struct q_writer *writer, const char *key) {
    writer->in_array[writer->depth++] = false;
    if (begin(writer, key)) yajl_gen_map_open(writer->generator);
}

void q_put_array(struct q_writer *writer, const char *key) {
    writer->in_array[writer->depth++] = true;
    if (begin(writer, key)) yajl_gen_array_open(writer->generator);
}

void q_put_end(struct q_writer *writer) {
    const bool array = writer->in_array[--writer->depth];
    if (begin(writer, NULL)) (array ? yajl_gen_array_close : yajl_gen_map_close)(writer->generator);
}

void q_put_raw(struct q_writer *writer, const char *key, const char *json) {
    if (!json) json = "null";
    if (begin(writer, key)) yajl_gen_number(writer->generator, json, strlen(json));
}

void q_put_text(struct q_writer *writer, const char *key, const char *text) {
    if (!text)
        q_put_raw(writer, key, NULL);
    else if (begin(writer, key))
        yajl_gen_string(writer->generator, (const unsigned char *)text, strlen(text));
}

void q_put_integer(struct q_writer *writer, const char *key, int64_t value) {
    if (begin(writer, key)) yajl_gen_integer(writer->generator, value);
}

void q_put_count(struct q_writer *writer, const char *key, uint64_t value) {
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    q_put_raw(writer, key, text);
}

void q_put_real(struct q_writer *writer, const char *key, double value) {
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    if (strtod(text, NULL) != value) snprintf(text, sizeof text, "%.17g", value);
    q_put_raw(writer, key, isfinite(value) ? text : NULL);
}

void q_put_flag(struct q_writer *writer, const char *key, bool value) {
    q_put_raw(writer, key, value ? "true" : "false");
}

void q_put_error(struct q_writer *writer, const struct q_error *error) {
    q_put_text(writer, "code", q_code_name(error->code));
    q_put_text(writer, "message", error->message);
}

void q_put_tree(struct q_writer *writer, const char *key, const struct q_json *tree) {
    if (!tree || tree->type == Q_JSON_NULL) {
        q_put_raw(writer, key, NULL);
    } else if (tree->type == Q_JSON_STRING) {
        q_put_text(writer, key, tree->text);
    } else if (tree->type == Q_JSON_OBJECT || tree->type == Q_JSON_ARRAY) {
        const bool object = tree->type == Q_JSON_OBJECT;
        (object ? q_put_object : q_put_array)(writer, key);
        Q_JSON_EACH (item, tree)
            q_put_tree(writer, object ? item->key : NULL, item);
        q_put_end(writer);
    } else {
        q_put_raw(writer, key, tree->text);
    }
}
