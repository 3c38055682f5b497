/* The clients of a libuv loop. Everything here is for the loop's thread, and never blocks. */
#pragma once

#include "daemon/rpc/state.h"

/* Returns libuv's status. */
int q_connections_open(struct q_connections *all, uv_loop_t *loop, struct q_service service);
void q_connections_accept(struct q_connections *all, uv_stream_t *listener);
/* Call it a few times a second. It drops the clients that have hung up or stalled. */
void q_connections_sweep(struct q_connections *all);
/* Hangs up on every client. The loop ends once their calls have. */
void q_connections_close(struct q_connections *all);
/* After the loop has ended. */
void q_connections_free(struct q_connections *all);
