/* Paths as text. Nothing here touches the file system. */
#pragma once

#include "common/memory.h"

/* Either part may be empty. */
char *q_path_join(struct q_arena *arena, const char *directory, const char *name,
                  struct q_error *err);
const char *q_path_name(const char *path);
/* "/" for "/a", and "" for "a". */
char *q_path_parent(struct q_arena *arena, const char *path, struct q_error *err);
/* Whether `path` is `ancestor` or lies under it, judging by the text. */
bool q_path_within(const char *path, const char *ancestor);

static inline bool q_paths_overlap(const char *a, const char *b) {
    return q_path_within(a, b) || q_path_within(b, a);
}
