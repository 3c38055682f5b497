/* A job with a split size writes NAME-00001-of-00003.SUFFIX and so on for the destination
 * NAME.SUFFIX, or that name itself if one file holds it all. How many there are is known only once
 * it is planned, so the job lays claim to every such name. */
#pragma once

#include "workers/plan/request.h"

enum { Q_MOST_SHARDS = 2000 };

/* Refuses a destination that shards cannot be named after. */
bool q_shards_check_name(const struct q_request *request, const char *suffix, struct q_error *err);
/* For a planned output, counting from 0. Empty if the job has no split size. */
const char *q_shard_name(const struct q_request *request, size_t number, size_t count,
                         struct q_arena *arena, struct q_error *err);

/* Whether `path` is the destination, or is named as one of its shards. */
bool q_shards_claim(const char *destination, const char *path);

struct q_path_list {
    const char *path;
    const struct q_path_list *next;
};

/* The entries of `directory` whose names the destination claims. */
bool q_shards_find(const char *destination, const char *directory, const struct q_path_list **found,
                   struct q_arena *arena, struct q_error *err);
/* As q_model_list, but a split output is also found by the name that its job gave it. The model's
 * path may then be in `arena`. */
bool q_shards_list(struct q_model *model, const char *path, bool tolerant, struct q_arena *arena,
                   struct q_error *err);
/* What the job would replace: its destination, even if absent, and any earlier shards. */
const struct q_path_list *q_request_replaces(const struct q_request *request, struct q_arena *arena,
                                             struct q_error *err);
