#include "common/yaml_tree.h"

#include <strings.h>
#include <yaml.h>

#include "common/file.h"
#include "common/path.h"

struct reader {
    const char *path, *text;
    yaml_parser_t parser;
    yaml_event_t event;
    struct q_arena *arena;
    struct q_error *err;
};

static size_t line_of(const struct reader *reader) {
    return reader->event.start_mark.line + 1;
}

static bool refuse(const struct reader *reader, const char *why) {
    return q_fail(reader->err, Q_BAD_CONFIG, "%s:%zu: %s", reader->path, line_of(reader), why);
}

/* libyaml says what it expected, which seldom tells a person what to change. */
static const char *likely_cause(const struct reader *reader) {
    const yaml_parser_t *parser = &reader->parser;
    const int next = parser->buffer.pointer ? *parser->buffer.pointer : 0;
    if (next == '\t') return "; YAML takes spaces here, not tabs";
    if (next == '`') return "; remove the Markdown fence";
    if (parser->context && strstr(parser->context, "alias"))
        return "; put quotes around a value that starts with *";
    if (parser->context && strstr(parser->context, "tag"))
        return "; put quotes around a value that starts with !";
    if (strstr(reader->text, "\u00a0"))
        return "; the file has a no-break space, so retype the spaces here";
    return "";
}

static bool advance(struct reader *reader) {
    const yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event)) return true;
    if (parser->error == YAML_READER_ERROR)
        return q_fail(reader->err, Q_BAD_CONFIG, "%s: byte %zu: %s; save the file as UTF-8",
                      reader->path, parser->problem_offset, parser->problem);
    return q_fail(reader->err, Q_BAD_CONFIG, "%s:%zu: not valid YAML: %s%s", reader->path,
                  parser->problem_mark.line + 1,
                  parser->problem ? parser->problem : "out of memory", likely_cause(reader));
}

static bool read_scalar(struct reader *reader, struct q_json *node) {
    const char *text = (const char *)reader->event.data.scalar.value;
    if (strlen(text) != reader->event.data.scalar.length)
        return refuse(reader, "a value holds a NUL; remove it, or write a backslash as \\\\");
    const bool null = reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                      (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
    node->type = null ? Q_JSON_NULL : Q_JSON_STRING;
    node->text = q_arena_copy(reader->arena, text, null ? 0 : strlen(text), reader->err);
    return node->text != NULL;
}

/* A tag is not part of the value, so reading on would drop text that was typed. */
static bool refuse_any_tag(const struct reader *reader) {
    const yaml_event_t *event = &reader->event;
    const yaml_char_t *tag = NULL;
    if (event->type == YAML_SCALAR_EVENT) tag = event->data.scalar.tag;
    if (event->type == YAML_SEQUENCE_START_EVENT) tag = event->data.sequence_start.tag;
    if (event->type == YAML_MAPPING_START_EVENT) tag = event->data.mapping_start.tag;
    if (!tag) return true;
    return refuse(reader, "tags are not supported; put quotes around a value that starts with !");
}

/* The reader is at the node's first event, and ends at its last. */
static bool read_node(struct reader *reader, struct q_json *node, int depth) {
    const yaml_event_type_t type = reader->event.type;
    if (!node->line) node->line = (unsigned)line_of(reader);
    if (!refuse_any_tag(reader)) return false;
    if (type == YAML_SCALAR_EVENT) return read_scalar(reader, node);
    if (type == YAML_ALIAS_EVENT)
        return refuse(reader,
                      "aliases are not supported; put quotes around a value that starts with *");
    if (depth == Q_YAML_MAX_DEPTH) return refuse(reader, "nested too deeply");
    const bool mapping = type == YAML_MAPPING_START_EVENT;
    node->type = mapping ? Q_JSON_OBJECT : Q_JSON_ARRAY;
    node->text = "";
    for (const struct q_json **link = &node->first; advance(reader); node->count++) {
        if (reader->event.type == YAML_MAPPING_END_EVENT ||
            reader->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        struct q_json *child = q_arena_alloc(reader->arena, 1, sizeof *child, reader->err);
        if (!child) return false;
        if (mapping && reader->event.type != YAML_SCALAR_EVENT)
            return refuse(reader, "a key must be a word");
        if (mapping) {
            if (!read_node(reader, child, depth + 1)) return false;
            if (!advance(reader)) return false;
        }
        child->key = mapping ? child->text : "";
        if (!read_node(reader, child, depth + 1)) return false;
        *link = child;
        link = &child->next;
    }
    return false;
}

static bool read_stream(struct reader *reader, struct q_json *root) {
    while (advance(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT) return true;
        if (reader->event.type != YAML_DOCUMENT_START_EVENT) continue;
        struct q_json document = {.key = ""};
        if (!advance(reader)) return false;
        if (!read_node(reader, &document, 0)) return false;
        if (document.type == Q_JSON_NULL) continue;
        if (root->type != Q_JSON_NULL)
            return q_fail(reader->err, Q_BAD_CONFIG,
                          "%s:%u: a second YAML document; remove the --- before it", reader->path,
                          document.line);
        *root = document;
    }
    return false;
}

const struct q_json *q_yaml_load(const char *path, struct q_arena *arena, struct q_error *err) {
    size_t size;
    const char *text = q_file_load(path, Q_YAML_MAX_BYTES, arena, &size, err);
    return text ? q_yaml_parse(path, text, size, arena, err) : NULL;
}

const struct q_json *q_yaml_parse(const char *path, const char *text, size_t size,
                                  struct q_arena *arena, struct q_error *err) {
    struct q_json *root = q_arena_alloc(arena, 1, sizeof *root, err);
    struct reader reader = {.path = path, .text = text, .arena = arena, .err = err};
    if (!root) return NULL;
    if (!yaml_parser_initialize(&reader.parser)) {
        q_error_set(err, Q_NO_MEMORY, "out of memory");
        return NULL;
    }
    *root = (struct q_json){.key = "", .text = "", .line = 1};
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, size);
    const bool ok = read_stream(&reader, root);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return ok ? root : NULL;
}

bool q_yaml_truth(const struct q_json *node, bool *truth) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; node->type == Q_JSON_STRING && i < sizeof words / sizeof *words; i++) {
        *truth = i % 2;
        if (strcasecmp(node->text, words[i]) == 0) return true;
    }
    return false;
}
