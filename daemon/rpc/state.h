/* What the daemon holds for its clients. Only the loop's thread uses it, but for what is said to be
 * under the lock. */
#pragma once

#include <uv.h>

#include "daemon/rpc/call.h"
#include "daemon/rpc/framing.h"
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

struct q_connection {
    struct q_caller caller; /* first, so that one pointer serves as both */
    struct q_connections *all;
    struct q_connection *next;
    uv_pipe_t pipe;
    struct q_arena arena;
    struct q_framer input;
    double heard_at;
    size_t backlog; /* under the lock of all connections */
    unsigned calls;
    /* Each slot is held until the client has taken all that the request gave. */
    struct q_claim long_request, query;
    struct q_post *waiting_query;
    double moved_at; /* when the daemon was last not waiting for the client */
    bool running_query, waiting_turn, reading, closed;
    bool has_scraped, has_done_more;
};
