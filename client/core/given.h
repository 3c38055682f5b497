/* What the command line gave. Options are named as in the table, with _ for -. */
#pragma once

#include "client/core/client.h"

#define EACH_GIVEN(item, client)                                                                   \
    for (const struct given_option *(item) = (client)->given;                                      \
         (item) < (client)->given + (client)->given_count; (item)++)

/* The last value given, or NULL. */
const char *option_value(const struct client *client, const char *name);
bool has_option(const struct client *client, const char *name);
int64_t option_integer(const struct client *client, const char *name, int64_t otherwise);
/* Adds an integer option under its own name, if it was given. */
void put_integer_option(const struct client *client, const char *name, struct q_writer *params);
void forget_option(struct client *client, const char *name);
/* The first given option that is in the list, which is written as "one, two"; or NULL. */
const struct q_option *given_among(const struct client *client, const char *names);

/* Gives the value, with a size in plain bytes, or "" for a flag. Ranges and choices are left to the
 * daemon, which may be of a later version. */
const char *checked_value(struct client *client, const struct q_option *option, const char *value);

int64_t job_named(struct client *client, const char *word);
/* The job that the word at `index` names, or 0 if there are fewer words. */
int64_t job_argument(struct client *client, size_t index);
/* Fails if the command insists on a codec, and --codec was not given. */
void check_codec_given(struct client *client);
