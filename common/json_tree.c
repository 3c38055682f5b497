#include "common/json_tree.h"

#include <math.h>
#include <string.h>

#include "common/numbers.h"
#include "common/text.h"

struct builder {
    struct q_arena *arena;
    struct q_json *latest[Q_JSON_MAX_DEPTH + 1]; /* the newest node at each depth */
    bool has_stand_ins;
};

/* A number as long as "NaN", which YAJL takes in its place. */
static const char NAN_STAND_IN[] = "0E0";

static bool add_node(void *context, const struct q_json_event *event, struct q_error *err) {
    struct builder *builder = context;
    if (event->type == Q_JSON_END) return true;
    struct q_json *node = q_arena_alloc(builder->arena, 1, sizeof *node, err);
    if (!node) return false;
    const char *key = event->key ? event->key : "";
    node->type = event->type;
    node->key = q_arena_copy(builder->arena, key, strlen(key), err);
    const bool is_nan = builder->has_stand_ins && event->type == Q_JSON_NUMBER &&
                        strcmp(event->text, NAN_STAND_IN) == 0;
    node->text =
        is_nan ? "NaN" : q_arena_copy(builder->arena, event->text, strlen(event->text), err);
    if (event->depth > 0) {
        struct q_json *parent = builder->latest[event->depth - 1];
        if (parent->count)
            builder->latest[event->depth]->next = node;
        else
            parent->first = node;
        parent->count++;
    }
    builder->latest[event->depth] = node;
    for (int depth = 0; event->is_altered && depth <= event->depth; depth++)
        builder->latest[depth]->is_altered = true;
    return node->key && node->text;
}

static bool read_memory(void *context, uint64_t offset, size_t length, void *bytes,
                        struct q_error *err) {
    (void)err;
    memcpy(bytes, *(const char **)context + offset, length);
    return true;
}

static const struct q_json *build(struct builder *builder, const char *text, size_t length,
                                  struct q_error *err) {
    const struct q_json_source source = {.read = read_memory, .context = &text, .length = length};
    return q_json_walk(&source, add_node, builder, err) ? builder->latest[0] : NULL;
}

const struct q_json *q_json_parse(const char *text, size_t length, struct q_arena *arena,
                                  struct q_error *err) {
    struct builder builder = {.arena = arena};
    return build(&builder, text, length, err);
}

static void respell(char *text, size_t left, const char *word, const char *as) {
    const size_t length = strlen(word);
    if (left >= length && memcmp(text, word, length) == 0) memcpy(text, as, length);
}

const struct q_json *q_json_parse_python(char *text, size_t length, struct q_arena *arena,
                                         struct q_error *err) {
    bool in_string = false;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '"') in_string = !in_string;
        if (text[i] == '\\') {
            i++;
        } else if (!in_string) {
            respell(text + i, length - i, NAN_STAND_IN, "0e0");
            respell(text + i, length - i, "NaN", NAN_STAND_IN);
            respell(text + i, length - i, "Infinity", "1e999   ");
        }
    }
    struct builder builder = {.arena = arena, .has_stand_ins = true};
    return build(&builder, text, length, err);
}

const struct q_json *q_json_first(const struct q_json *container) {
    return container ? container->first : NULL;
}

const struct q_json *q_json_get(const struct q_json *object, const char *key) {
    Q_JSON_EACH (member, object)
        if (strcmp(member->key, key) == 0) return member->type == Q_JSON_NULL ? NULL : member;
    return NULL;
}

const char *q_json_text(const struct q_json *object, const char *key, const char *otherwise) {
    const struct q_json *member = q_json_get(object, key);
    return member ? member->text : otherwise;
}

double q_json_real(const struct q_json *object, const char *key, double otherwise) {
    double value;
    return q_parse_real(q_json_text(object, key, ""), &value) ? value : otherwise;
}

int64_t q_json_integer(const struct q_json *object, const char *key, int64_t otherwise) {
    int64_t value;
    return q_parse_whole(q_json_text(object, key, ""), INT64_MIN, INT64_MAX, &value) ? value
                                                                                     : otherwise;
}

void q_json_error(const struct q_json *object, struct q_error *err) {
    q_error_set(err, q_code_named(q_json_text(object, "code", "")), "%s",
                q_json_text(object, "message", ""));
}

bool q_json_flag(const struct q_json *object, const char *key) {
    return strcmp(q_json_text(object, key, ""), "true") == 0;
}

static bool is_list_of(const struct q_json *value, enum q_json_type type) {
    if (value->type != Q_JSON_ARRAY) return false;
    Q_JSON_EACH (item, value)
        if (item->type != type) return false;
    return true;
}

static bool has_type(const struct q_json *value, enum q_field_type type) {
    int64_t integer;
    double real;
    switch (type) {
    case Q_FIELD_FLAG: return value->type == Q_JSON_BOOL;
    case Q_FIELD_INTEGER:
        return value->type == Q_JSON_NUMBER &&
               q_parse_integer(value->text, INT64_MIN, INT64_MAX, &integer);
    case Q_FIELD_INTEGERS:
        Q_JSON_EACH (item, value)
            if (!has_type(item, Q_FIELD_INTEGER)) return false;
        return value->type == Q_JSON_ARRAY;
    case Q_FIELD_REAL: return value->type == Q_JSON_NUMBER && q_parse_real(value->text, &real);
    case Q_FIELD_TEXT: return value->type == Q_JSON_STRING;
    case Q_FIELD_TEXTS: return is_list_of(value, Q_JSON_STRING);
    case Q_FIELD_OBJECT: return value->type == Q_JSON_OBJECT;
    case Q_FIELD_OBJECTS: return is_list_of(value, Q_JSON_OBJECT);
    }
    return false;
}

static bool check_member(const struct q_json *member, const struct q_field *fields,
                         struct q_error *err) {
    static const char *const wanted[] = {
        [Q_FIELD_FLAG] = "true or false",
        [Q_FIELD_INTEGER] = "a whole number",
        [Q_FIELD_INTEGERS] = "a list of whole numbers",
        [Q_FIELD_REAL] = "a number",
        [Q_FIELD_TEXT] = "a string",
        [Q_FIELD_TEXTS] = "a list of strings",
        [Q_FIELD_OBJECT] = "an object",
        [Q_FIELD_OBJECTS] = "a list of objects",
    };
    if (member->is_altered)
        return q_fail(err, Q_INVALID,
                      "\"%.200s\" holds a lone surrogate, a NUL or bytes that are not UTF-8; use "
                      "only valid UTF-8, and rename any file whose name is not",
                      member->key);
    struct q_nearest nearest = {.typed = member->key};
    for (; fields->name; fields++) {
        if (strcmp(fields->name, member->key) == 0)
            return member->type == Q_JSON_NULL || has_type(member, fields->type) ||
                   q_fail(err, Q_INVALID, "\"%s\" must be %s", fields->name, wanted[fields->type]);
        q_nearest_offer(&nearest, fields->name);
    }
    q_error_set(err, Q_INVALID, "\"%.200s\" is not known here", member->key);
    if (nearest.best) q_error_suffix(err, "did you mean \"%s\"?", nearest.best);
    return false;
}

bool q_json_check(const struct q_json *object, const struct q_field *fields, struct q_error *err) {
    Q_JSON_EACH (member, object)
        if (!check_member(member, fields, err)) return false;
    for (; fields->name; fields++)
        if (fields->required && !q_json_get(object, fields->name))
            return q_fail(err, Q_INVALID, "\"%s\" is required", fields->name);
    return true;
}
