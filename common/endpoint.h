/* What the daemon and its clients must agree on: where they meet, and the protocol's limits. */
#pragma once

#include <sys/un.h>

#include "common/memory.h"

enum {
    Q_PROTOCOL_VERSION = 1,
    Q_REQUEST_MAX_BYTES = 4 << 20,
    Q_MOST_PARTS = 100000,
    Q_MOST_STEPS = 1000,       /* of a batch */
    Q_EXIT_ALREADY_RUNNING = 3 /* quantd's status when another holds its directory or socket */
};

/* The variable's value, or NULL if it is unset or empty. */
const char *q_environment(const char *name);

/* `name` under an XDG base directory: $variable, else `in_home` under the user's home. */
char *q_xdg_path(struct q_arena *arena, const char *variable, const char *in_home, const char *name,
                 struct q_error *err);

char *q_default_state_directory(struct q_arena *arena, struct q_error *err);
/* $XDG_RUNTIME_DIR, or NULL unless that is a directory of this user's. The variable outlives the
 * directory after a logout, and su and Slurm pass it on to other users and other nodes. */
const char *q_runtime_directory(void);
/* In the runtime directory, else in the state directory. */
char *q_default_socket(struct q_arena *arena, const char *state_directory, struct q_error *err);

bool q_socket_address(const char *path, struct sockaddr_un *address, struct q_error *err);
/* Whether the functions below can reach it. Only the last part of the path must fit an address. */
bool q_socket_check_path(const char *path, struct q_error *err);
bool q_socket_bind(int socket, const char *path, struct q_error *err);
/* Returns the descriptor, or -1. The code is Q_NO_DAEMON when nothing listens there. */
int q_socket_connect(const char *path, struct q_error *err);
