/* One step of a batch file, as it is written. */
#pragma once

#include "client/core/client.h"

/* The first of a key's values and their count. A single value is a list of one. */
struct values {
    const struct q_json *first;
    size_t count;
};

#define EACH_VALUE(item, values)                                                                   \
    for (const struct q_json *(item) = (values).first; (item);                                     \
         (item) = (values).count > 1 ? (item)->next : NULL)

struct setting {
    const struct q_option *option;
    struct values values;
};

struct step {
    const struct q_json *node;
    const struct q_command *kind;
    struct values paths; /* after its command; none means every earlier output */
    struct values models, after;
    const char *name;
    struct setting *settings;
    size_t setting_count;
};

/* `file` begins each error. */
struct step read_step(struct client *client, const char *file, const struct q_json *node);
struct values read_values(struct client *client, const char *file, const struct q_json *entry);
/* Refuses a mapping in which two keys differ only in letter case or in - for _. */
void refuse_repeated_key(struct client *client, const char *file, const struct q_json *mapping,
                         const struct q_json *entry, const char *key);
