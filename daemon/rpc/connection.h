/* The clients of a libuv loop. Everything here is for the loop's thread, and never blocks. */
#pragma once

#include <uv.h>

#include "daemon/rpc/call.h"
#include "daemon/rpc/slots.h"

/* What the connections serve, and to whom. */
struct q_service {
    struct q_daemon *daemon;
    const struct q_method *methods;
    const gid_t *group; /* whose members may connect too, or NULL */
    void (*shut_down)(void *context);
    void *context;
};

struct q_connections {
    struct q_service service;
    struct q_connection *first;
    size_t count, limit;
    double last_ended_at; /* of one that did more than scrape the metrics */
    struct q_slots query_slots, long_request_slots;
    uv_stream_t *accept_due; /* the listener, if its client could not be taken yet */
    bool closing;

    /* Calls on other threads post here, then wake the loop. */
    uv_async_t wake;
    pthread_mutex_t lock;
    pthread_cond_t drained;
    struct q_post *posts, **last_post;
};

/* Returns libuv's status. */
int q_connections_open(struct q_connections *all, uv_loop_t *loop, struct q_service service);
void q_connections_accept(struct q_connections *all, uv_stream_t *listener);
/* Call it a few times a second. It drops the clients that have hung up or stalled. */
void q_connections_sweep(struct q_connections *all);
/* Hangs up on every client. The loop ends once their calls have. */
void q_connections_close(struct q_connections *all);
/* After the loop has ended. */
void q_connections_free(struct q_connections *all);
