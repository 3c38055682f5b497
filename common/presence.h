/* Whether a daemon is behind a socket, found out without connecting: under socket activation, a
 * connection would start one. A daemon locks one byte of the socket's directory, at the offset of
 * the socket's inode number, and the kernel drops the lock when the daemon goes. */
#pragma once

#include "common/error.h"

/* The mark lasts as long as the process. */
bool q_presence_mark(const char *socket, struct q_error *err);
/* False if it cannot tell. Only a socket with the name that the units give it is judged, as one
 * with another name may be forwarded from elsewhere. */
bool q_socket_is_unattended(const char *socket);
