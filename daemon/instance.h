/* Being the one daemon of a state directory: its lock, and its socket. */
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "config/config.h"

struct q_instance {
    int lock, listener; /* -1 when not held */
    const char *socket;
    struct sockaddr_un passed; /* the address of a socket that systemd passed */
    bool made_socket;          /* and was not given it by systemd */
    int socket_pin;            /* of a socket that it made: keeps it in reach if its name goes */
    const char *owner_file;    /* once this daemon has written it */
};

/* Fails with Q_ALREADY_RUNNING if another daemon has the directory, on any host. */
bool q_instance_lock(struct q_instance *instance, struct q_config *config, struct q_error *err);
/* The same if another has the socket. Only this user can connect to it, and `group` if not NULL. */
bool q_instance_listen(struct q_instance *instance, const char *socket, const gid_t *group,
                       struct q_error *err);
/* Removes the socket's name. The descriptor is the server's to close. */
void q_instance_stop_listening(struct q_instance *instance);
void q_instance_unlock(struct q_instance *instance);
