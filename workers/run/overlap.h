/* Whether writing to one path would change what is at another. */
#pragma once

#include "common/memory.h"

/* By inode, which sees through hard links and bind mounts as well as symbolic links. */
bool q_is_or_lies_in(const char *resolved, const char *other, struct q_arena *arena, bool *answer,
                     struct q_error *err);
/* The source may be a link: neither the link nor what it leads to may go. */
bool q_would_replace(const char *destination, const char *source, struct q_arena *arena,
                     bool *answer, struct q_error *err);
