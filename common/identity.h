/* Who a client is, as the kernel tells it. */
#pragma once

#include <stddef.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "common/memory.h"
#include "common/text.h"

struct q_user {
    uid_t id;
    const gid_t *groups;
    size_t group_count;
};

/* Of the process at the other end of a Unix socket. */
bool q_user_of_peer(int socket, struct q_user *user, struct q_arena *arena, struct q_error *err);
bool q_user_in_group(const struct q_user *user, gid_t group);
/* Root, or the account that this process runs as. */
bool q_user_is_trusted(const struct q_user *user);
/* By the directory's mode and sticky bit. */
bool q_user_may_remove(const struct q_user *user, const struct stat *directory,
                       const struct stat *entry);

/* The name, or else the number. It may block. */
struct q_label q_account_name(uid_t id);
