/* Which clients are admitted, and which are dropped. */
#include "daemon/rpc/connections.h"

#include <poll.h>
#include <sys/resource.h>

#include "common/log.h"
#include "common/numbers.h"
#include "common/text.h"
#include "common/threads.h"
#include "daemon/rpc/connection.h"

enum {
    MAX_CONNECTIONS = 1024,
    HALF_SENT_SECONDS = 30,
    STALLED_SECONDS = 5 /* for which a client may do nothing in a slot that others wait for */
};

/* With the limits on one query, these keep the daemon and its queries' processes under 256 MiB. */
enum { QUERY_SLOTS = 2, LONG_REQUEST_SLOTS = 4 };

/* The socket's mode says the same, but it may have been made by someone else. */
static bool identify(struct q_connection *connection) {
    const gid_t *group = connection->all->service.group;
    struct q_user *user = &connection->caller.user;
    struct q_error ignored;
    if (!q_user_of_peer(q_connection_descriptor(connection), user, &connection->arena, &ignored))
        return false;
    return q_user_is_trusted(user) || (group && q_user_in_group(user, *group));
}

static void admit(struct q_connection *connection, uv_stream_t *listener) {
    const struct q_connections *all = connection->all;
    const bool accepted = uv_accept(listener, (uv_stream_t *)&connection->pipe) == 0;
    if (!accepted || !identify(connection)) {
        q_log(Q_LOG_WARNING, "turned away a client that is not known to be allowed");
        q_connection_hang_up(connection);
        return;
    }
    if (all->count <= all->limit) return;
    struct q_error why;
    q_error_set(&why, Q_LIMIT,
                "the daemon has reached its limit of %s connections; close those that are idle%s",
                q_count_label(all->limit).text,
                all->limit < MAX_CONNECTIONS ? ", or raise its limit on open files" : "");
    q_log(Q_LOG_WARNING, "turned a client away: %s", why.message);
    q_connection_turn_away(connection, &why);
}

/* Half of the descriptors are left to jobs, and to telling further clients why they are refused. */
static size_t connection_limit(void) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0) return MAX_CONNECTIONS;
    return q_min(files.rlim_cur / 2, MAX_CONNECTIONS);
}

int q_connections_open(struct q_connections *all, uv_loop_t *loop, struct q_service service) {
    *all = (struct q_connections){.service = service,
                                  .limit = connection_limit(),
                                  .query_slots.free = QUERY_SLOTS,
                                  .long_request_slots.free = LONG_REQUEST_SLOTS,
                                  .wake.data = all,
                                  .last_post = &all->posts};
    pthread_mutex_init(&all->lock, NULL);
    q_condition_init(&all->drained);
    return uv_async_init(loop, &all->wake, q_connections_deliver);
}

void q_connections_accept(struct q_connections *all, uv_stream_t *listener) {
    struct q_error err;
    struct q_connection *connection = q_alloc(1, sizeof *connection, &err);
    /* libuv accepts nobody else until this client is taken, which the next sweep tries again. */
    all->accept_due = connection ? NULL : listener;
    if (!connection) return;
    *connection = (struct q_connection){
        .caller.send = q_connection_send,
        .all = all,
        .next = all->first,
        .long_request = {.slots = &all->long_request_slots, .owner = connection},
        .query = {.slots = &all->query_slots, .owner = connection}};
    all->first = connection;
    all->count++;
    uv_pipe_init(listener->loop, &connection->pipe, 0);
    connection->pipe.data = connection;
    admit(connection, listener);
    q_connection_proceed(connection);
}

static bool has_left(struct q_connection *connection) {
    if (connection->reading)
        return q_framer_unread(&connection->input) &&
               q_seconds_now() - connection->heard_at > HALF_SENT_SECONDS;
    struct pollfd socket = {.fd = q_connection_descriptor(connection)};
    return poll(&socket, 1, 0) > 0;
}

/* Whether the daemon is waiting for this client, while another waits for its slot. */
static bool holds_others_up(struct q_connection *connection) {
    const bool is_behind = q_connection_backlog(connection) > 0;
    if (q_claim_is_in_the_way(&connection->query) && is_behind) return true;
    return q_claim_is_in_the_way(&connection->long_request) && (is_behind || connection->reading);
}

void q_connections_sweep(struct q_connections *all) {
    if (all->accept_due) q_connections_accept(all, all->accept_due);
    for (struct q_connection *connection = all->first; connection; connection = connection->next) {
        if (connection->caller.gone) continue;
        if (has_left(connection)) {
            q_connection_hang_up(connection);
        } else if (!holds_others_up(connection)) {
            connection->moved_at = q_seconds_now();
        } else if (q_seconds_now() - connection->moved_at > STALLED_SECONDS) {
            q_log(Q_LOG_WARNING, "dropped a client that stalled for %d s while others waited",
                  STALLED_SECONDS);
            q_connection_hang_up(connection);
        }
    }
}

void q_connections_close(struct q_connections *all) {
    all->closing = true;
    for (struct q_connection *connection = all->first; connection; connection = connection->next)
        q_connection_hang_up(connection);
    q_connections_close_if_done(all);
}

void q_connections_free(struct q_connections *all) {
    pthread_cond_destroy(&all->drained);
    pthread_mutex_destroy(&all->lock);
}
