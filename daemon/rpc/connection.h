/* What connections.c asks of one client's connection. */
#pragma once

#include "daemon/rpc/state.h"

/* Call it whenever a connection may be able to read or take more. */
void q_connection_proceed(struct q_connection *connection);
/* The connection closes once the client has been told why. */
void q_connection_turn_away(struct q_connection *connection, const struct q_error *why);
void q_connection_hang_up(struct q_connection *connection);

/* -1 once it is closing. */
int q_connection_descriptor(const struct q_connection *connection);
/* The bytes that are still to be sent. */
size_t q_connection_backlog(struct q_connection *connection);

/* A caller's `send`, for the threads of its calls. */
bool q_connection_send(struct q_caller *caller, struct q_buffer line, bool optional,
                       struct q_error *err);
/* The callback of `wake`, which writes what those threads have posted. */
void q_connections_deliver(uv_async_t *wake);
/* Lets the loop end, if all are being closed and none is left. */
void q_connections_close_if_done(struct q_connections *all);
