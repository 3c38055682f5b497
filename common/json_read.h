/* Reading JSON with YAJL as a stream of events, for files of any size.
 * Strings arrive clean (see q_add_clean). A leading byte-order mark and trailing padding are
 * skipped. Malformed input fails with Q_CORRUPT. */
#pragma once

#include <stdint.h>

#include "common/memory.h"

enum { Q_JSON_MAX_DEPTH = 64 };

enum q_json_type {
    Q_JSON_NULL,
    Q_JSON_BOOL,
    Q_JSON_NUMBER,
    Q_JSON_STRING,
    Q_JSON_ARRAY,
    Q_JSON_OBJECT,
    Q_JSON_END /* events only: the array or object at this depth has closed */
};

/* Valid during the visit only. */
struct q_json_event {
    enum q_json_type type;
    int depth;           /* 0 for the whole document */
    const char *key;     /* NULL outside an object */
    const char *text;    /* a string's value, or a number or boolean as written */
    bool key_is_unicode; /* false if it had a lone surrogate, or bytes that are not UTF-8 */
    bool is_altered;     /* the key or the text had those or a NUL, and so is not as written */
};

typedef bool q_json_visitor(void *context, const struct q_json_event *event, struct q_error *err);

struct q_json_source {
    bool (*read)(void *context, uint64_t offset, size_t length, void *bytes, struct q_error *err);
    void *context;
    uint64_t start, length;
};

bool q_json_walk(const struct q_json_source *source, q_json_visitor *visit, void *context,
                 struct q_error *err);
