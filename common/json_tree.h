/* JSON as a tree, for messages and other small documents. */
#pragma once

#include "common/json_read.h"

struct q_json {
    enum q_json_type type;
    unsigned line : 31;      /* from 1, in YAML only */
    unsigned is_altered : 1; /* as in q_json_event, here or anywhere inside */
    const char *key, *text;
    const struct q_json *first, *next;
    size_t count;
};

/* The tree lives in `arena`. */
const struct q_json *q_json_parse(const char *text, size_t length, struct q_arena *arena,
                                  struct q_error *err);
/* Also takes NaN and Infinity, which Python writes as numbers. NaN keeps that text, and Infinity
 * becomes 1e999, so that Python reads both back from q_put_tree. Overwrites `text`. */
const struct q_json *q_json_parse_python(char *text, size_t length, struct q_arena *arena,
                                         struct q_error *err);

/* All of these take NULL, and treat a null or absent member alike. */
const struct q_json *q_json_get(const struct q_json *object, const char *key);
const struct q_json *q_json_first(const struct q_json *container);
const char *q_json_text(const struct q_json *object, const char *key, const char *otherwise);
double q_json_real(const struct q_json *object, const char *key, double otherwise);
int64_t q_json_integer(const struct q_json *object, const char *key, int64_t otherwise);
bool q_json_flag(const struct q_json *object, const char *key);
/* Sets `err` from an object with a "code" and a "message". */
void q_json_error(const struct q_json *object, struct q_error *err);

#define Q_JSON_EACH(item, container)                                                               \
    for (const struct q_json *(item) = q_json_first(container); (item); (item) = (item)->next)

/* What an object from a client may hold. A list of fields ends with a NULL name. */
enum q_field_type {
    Q_FIELD_FLAG,
    Q_FIELD_INTEGER,
    Q_FIELD_INTEGERS,
    Q_FIELD_REAL,
    Q_FIELD_TEXT,
    Q_FIELD_TEXTS,
    Q_FIELD_OBJECT,
    Q_FIELD_OBJECTS
};

struct q_field {
    const char *name;
    enum q_field_type type;
    bool required;
};

bool q_json_check(const struct q_json *object, const struct q_field *fields, struct q_error *err);
