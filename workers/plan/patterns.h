/* A list of globs, indexed so that a name is tried against few of them. Each has a key, which is a
 * piece of literal text that every name it matches must hold. */
#pragma once

#include "common/json_tree.h"
#include "lib/model/tensor.h"

struct q_pattern {
    const char *text;
    const struct q_json *entry;
    size_t key;
    const struct q_pattern *next; /* with the same key */
};

/* Zeroed, it is empty. */
struct q_patterns {
    struct q_pattern *all; /* in the list's order */
    struct q_pattern_key *keys;
    size_t count, key_count;
};

/* `list` may be NULL. Each entry has its glob in `member`, or is the glob if that is NULL. */
bool q_patterns_index(struct q_patterns *patterns, const struct q_json *list, const char *member,
                      struct q_arena *arena, struct q_error *err);

/* Visits each key that the name holds, perhaps more than once. */
typedef void q_key_visitor(void *context, size_t key);
void q_patterns_visit_keys(const struct q_patterns *patterns, const char *name,
                           q_key_visitor *visit, void *context);

/* Whether `name` is the pattern itself, or matches it as a shell glob. */
bool q_glob_matches(const char *pattern, const char *name);
/* The first entry that matches, or NULL. A tensor that was cut from another, or renamed, also
 * answers to its stored name. */
const struct q_json *q_patterns_find(const struct q_patterns *patterns,
                                     const struct q_tensor *tensor);
/* Sets the flag of every pattern that matches. */
void q_patterns_mark(const struct q_patterns *patterns, const struct q_tensor *tensor,
                     bool *matched);
