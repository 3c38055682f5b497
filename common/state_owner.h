/* The note that a running daemon keeps in its state directory. It tells other hosts that the
 * directory is taken, and tells clients on its own host where it listens. */
#pragma once

#include <limits.h>

#include "common/memory.h"

#define Q_OWNER_FILE "quantd.owner"

struct q_state_owner {
    const char *host, *socket;
    int pid;
    int socket_pin; /* the daemon's descriptor of the socket's file, or -1 */
};

struct q_host {
    char name[HOST_NAME_MAX + 1];
};
struct q_host q_this_host(void);

/* The note's text, for the caller to free. */
struct q_buffer q_state_owner_text(const struct q_state_owner *owner);
/* False if there is no note that can be read. A daemon that crashed leaves its note. */
bool q_state_owner_read(const char *state_directory, struct q_state_owner *owner,
                        struct q_arena *arena);
bool q_state_owner_is_here(const struct q_state_owner *owner);
/* Says which host has the directory, and what the user can do on this one. */
void q_state_owner_explain(const struct q_state_owner *owner, const char *state_directory,
                           struct q_error *err);
