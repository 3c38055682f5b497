/* Reads a pickle as a graph of values. Nothing is imported or called: a global stays a name, and a
 * call stays a record of its function and arguments. */
#pragma once

#include "lib/formats/pytorch/input.h"

enum {
    Q_PICKLE_MAX_STACK = 1 << 20,
    Q_PICKLE_MAX_MEMO = 1 << 22,
    Q_PICKLE_MAX_MEMORY = 256 << 20,
    Q_PICKLE_MAX_TEXT = 4096
};

enum q_pickle_type {
    Q_PICKLE_NONE,
    Q_PICKLE_OTHER, /* a float, bytes, or an integer or text that is too long to keep */
    Q_PICKLE_INTEGER,
    Q_PICKLE_TEXT,
    Q_PICKLE_BAD_TEXT,   /* it was not UTF-8, so its text is fit only for a message */
    Q_PICKLE_GLOBAL,     /* its text is "module.name" */
    Q_PICKLE_PERSISTENT, /* its items are those of its id */
    Q_PICKLE_CONTAINER,  /* a tuple, list, set or dict */
    Q_PICKLE_OBJECT      /* the result of a call, which may be given items too */
};

struct q_pickle_item {
    struct q_pickle_value *key; /* NULL in a sequence */
    struct q_pickle_value *value;
    struct q_pickle_item *next;
};

struct q_pickle_call {
    const char *function; /* its name, or "an object" */
    struct q_pickle_value *arguments;
    struct q_pickle_value *state; /* or NULL */
};

/* Values may be shared, and may contain themselves. */
struct q_pickle_value {
    enum q_pickle_type type;
    uint32_t mark; /* for the caller; 0 at first */
    union {
        int64_t integer;
        const char *text; /* clean UTF-8 */
        struct q_pickle_call *call;
        struct q_pickle_value *earlier; /* the persistent id before this one, or NULL */
    };
    struct q_pickle_item *first, *last;
};

struct q_pickle {
    struct q_pickle_value *root;
    struct q_pickle_value *last_persistent; /* or NULL */
};

/* Reads from the input's position to the pickle's end. All values live in `arena`. */
bool q_pickle_read(struct q_pytorch_input *input, struct q_pickle *pickle, struct q_arena *arena,
                   struct q_error *err);

/* Gives the first `most` values of a sequence, and their number. That is more than `most` if there
 * are more. */
size_t q_pickle_unpack(const struct q_pickle_value *sequence, struct q_pickle_value **values,
                       size_t most);
bool q_pickle_is_text(const struct q_pickle_value *value, const char *text);
