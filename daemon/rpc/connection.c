/* One client: lines in, lines out. A call that may block gets a thread, which posts its lines back
 * to the loop. A connection's memory lasts until its handle has closed and its calls have ended. */
#include "daemon/rpc/connection.h"

#include <string.h>
#include <unistd.h>

#include "common/endpoint.h"
#include "common/log.h"
#include "common/threads.h"

enum {
    MAX_CALLS = 64,                 /* per connection */
    BACKLOG_BYTES = 256 << 10,      /* unsent, beyond which a client gets no more until it reads */
    SHORT_REQUEST_BYTES = 16 << 10, /* to read more of a request, a connection needs a slot */
};

/* A line on its way out. The last one of a call holds the call. */
struct q_post {
    struct q_post *next;
    struct q_connection *connection;
    struct q_buffer line;
    uv_write_t write;
    bool ends_call, in_turn;
    pthread_t thread;
    struct q_call call;
};

int q_connection_descriptor(const struct q_connection *connection) {
    uv_os_fd_t descriptor = -1;
    uv_fileno((const uv_handle_t *)&connection->pipe, &descriptor);
    return descriptor;
}

static void release_slot(struct q_connection *connection, struct q_claim *claim) {
    if (q_claim_release(claim)) uv_async_send(&connection->all->wake);
}

void q_connections_close_if_done(struct q_connections *all) {
    uv_handle_t *wake = (uv_handle_t *)&all->wake;
    if (all->closing && !all->count && !uv_is_closing(wake)) uv_close(wake, NULL);
}

static void free_if_done(struct q_connection *connection) {
    if (!connection->closed || connection->calls) return;
    struct q_connections *all = connection->all;
    release_slot(connection, &connection->long_request);
    release_slot(connection, &connection->query);
    if (connection->waiting_query) q_call_free(&connection->waiting_query->call);
    q_free(connection->waiting_query);
    struct q_connection **link = &all->first;
    while (*link != connection)
        link = &(*link)->next;
    *link = connection->next;
    all->count--;
    if (!connection->has_scraped || connection->has_done_more) all->last_ended_at = q_seconds_now();
    q_buffer_free(&connection->input.bytes);
    q_arena_free(&connection->arena);
    q_free(connection);
    q_connections_close_if_done(all);
}

static void on_closed(uv_handle_t *pipe) {
    struct q_connection *connection = pipe->data;
    connection->closed = true;
    free_if_done(connection);
}

void q_connection_hang_up(struct q_connection *connection) {
    if (connection->caller.gone) return;
    pthread_mutex_lock(&connection->all->lock);
    connection->caller.gone = true;
    pthread_cond_broadcast(&connection->all->drained);
    pthread_mutex_unlock(&connection->all->lock);
    if (connection->long_request.waiting) release_slot(connection, &connection->long_request);
    if (connection->query.waiting) release_slot(connection, &connection->query);
    uv_close((uv_handle_t *)&connection->pipe, on_closed);
}

static size_t change_backlog(struct q_connection *connection, size_t more, size_t less) {
    pthread_mutex_lock(&connection->all->lock);
    const size_t backlog = connection->backlog += more - less;
    if (less) pthread_cond_broadcast(&connection->all->drained);
    pthread_mutex_unlock(&connection->all->lock);
    return backlog;
}

size_t q_connection_backlog(struct q_connection *connection) {
    return change_backlog(connection, 0, 0);
}

static void free_post(struct q_post *post) {
    change_backlog(post->connection, 0, post->line.length);
    q_buffer_free(&post->line);
    q_free(post);
}

static void on_written(uv_write_t *write, int status) {
    struct q_post *post = write->data;
    struct q_connection *connection = post->connection;
    free_post(post);
    connection->moved_at = q_seconds_now();
    if (status < 0) q_connection_hang_up(connection);
    q_connection_proceed(connection);
}

static void write_post(struct q_post *post) {
    struct q_connection *connection = post->connection;
    const uv_buf_t bytes = {.base = post->line.data, .len = post->line.length};
    post->write.data = post;
    if (post->line.failed) q_connection_hang_up(connection);
    if (connection->caller.gone || !bytes.len) {
        free_post(post);
        return;
    }
    if (uv_write(&post->write, (uv_stream_t *)&connection->pipe, &bytes, 1, on_written) == 0)
        return;
    free_post(post);
    q_connection_hang_up(connection);
}

static void post_to_loop(struct q_post *post) {
    struct q_connections *all = post->connection->all;
    pthread_mutex_lock(&all->lock);
    post->connection->backlog += post->line.length;
    *all->last_post = post;
    all->last_post = &post->next;
    uv_async_send(&all->wake);
    pthread_mutex_unlock(&all->lock);
}

static bool wait_for_client(struct q_connection *connection, struct q_error *err) {
    const double seconds_between_checks = 0.25;
    const struct q_patience *patience = &connection->caller.patience;
    struct q_connections *all = connection->all;
    for (;;) {
        pthread_mutex_lock(&all->lock);
        const bool is_behind = !connection->caller.gone && connection->backlog > BACKLOG_BYTES;
        if (is_behind)
            q_condition_wait_until(&all->drained, &all->lock,
                                   q_seconds_now() + seconds_between_checks);
        pthread_mutex_unlock(&all->lock);
        if (!is_behind) return true;
        if (patience->check && !patience->check(patience->context, err)) return false;
    }
}

/* The wait comes last, so that a call never holds one line while another is unsent. */
bool q_connection_send(struct q_caller *caller, struct q_buffer line, bool optional,
                       struct q_error *err) {
    struct q_connection *connection = (struct q_connection *)caller;
    if (caller->gone || (optional && q_connection_backlog(connection) > BACKLOG_BYTES)) {
        q_buffer_free(&line);
        return true;
    }
    struct q_post *post = q_alloc(1, sizeof *post, err);
    if (!post) {
        q_buffer_free(&line);
        return false;
    }
    *post = (struct q_post){.connection = connection, .line = line};
    post_to_loop(post);
    return optional || wait_for_client(connection, err);
}

static void *run_call(void *argument) {
    struct q_post *post = argument;
    q_call_run(&post->call);
    post_to_loop(post);
    return NULL;
}

static void reply(struct q_post *post) {
    struct q_connection *connection = post->connection;
    const bool shuts_down = post->call.shuts_down;
    connection->has_scraped |= post->call.is_scrape;
    connection->has_done_more |= !post->call.is_scrape;
    if (post->call.garbled) q_framer_abandon(&connection->input);
    post->line = post->call.reply;
    post->call.reply = (struct q_buffer){0};
    q_call_free(&post->call);
    change_backlog(connection, post->line.length, 0);
    write_post(post);

    if (!shuts_down) return;
    /* Left open on purpose: the client sees the end of its socket when the process is gone. */
    if (dup(q_connection_descriptor(connection)) < 0)
        q_log(Q_LOG_DEBUG, "the client that asked for shutdown will not see it finish");
    const struct q_service *service = &connection->all->service;
    service->shut_down(service->context);
}

void q_connections_deliver(uv_async_t *wake) {
    struct q_connections *all = wake->data;
    pthread_mutex_lock(&all->lock);
    struct q_post *post = all->posts;
    all->posts = NULL;
    all->last_post = &all->posts;
    pthread_mutex_unlock(&all->lock);
    for (struct q_post *next; post; post = next) {
        struct q_connection *connection = post->connection;
        next = post->next;
        if (!post->ends_call) {
            write_post(post);
            continue;
        }
        pthread_join(post->thread, NULL); /* posting was its last act */
        connection->calls--;
        if (post->in_turn) connection->waiting_turn = connection->running_query = false;
        reply(post);
        q_connection_proceed(connection);
        free_if_done(connection);
    }
    while (q_slots_next_owner(&all->query_slots))
        q_connection_proceed(q_slots_next_owner(&all->query_slots));
    while (q_slots_next_owner(&all->long_request_slots))
        q_connection_proceed(q_slots_next_owner(&all->long_request_slots));
}

static void start_call(struct q_post *post) {
    struct q_connection *connection = post->connection;
    struct q_error err;
    const enum q_pace pace = post->call.method->pace;
    post->in_turn = pace != Q_ASIDE;
    const bool started = q_thread_start(&post->thread, "call", run_call, post, &err);
    connection->waiting_turn = started && post->in_turn;
    connection->running_query = started && pace == Q_IN_QUERY_SLOT;
    connection->calls += started;
    if (started) return;
    q_call_refuse(&post->call, &err);
    reply(post);
}

/* Hangs up if there is no memory. */
static struct q_post *new_call(struct q_connection *connection) {
    struct q_error err;
    struct q_post *post = q_alloc(1, sizeof *post, &err);
    if (!post) {
        q_connection_hang_up(connection);
        return NULL;
    }
    *post = (struct q_post){
        .connection = connection,
        .ends_call = true,
        .call = {.daemon = connection->all->service.daemon, .caller = &connection->caller}};
    return post;
}

void q_connection_turn_away(struct q_connection *connection, const struct q_error *why) {
    struct q_post *post = new_call(connection);
    if (!post) return;
    q_call_refuse(&post->call, why);
    reply(post);
}

static void take_request(struct q_connection *connection, const char *line, size_t length) {
    struct q_post *post = new_call(connection);
    if (!post) return;
    struct q_call *call = &post->call;
    q_call_parse(call, connection->all->service.methods, line, length);
    if (!call->method) {
        reply(post);
    } else if (call->method->pace == Q_AT_ONCE) {
        q_call_run(call);
        reply(post);
    } else if (call->method->pace == Q_IN_QUERY_SLOT) {
        connection->waiting_query = post;
        connection->waiting_turn = true;
    } else {
        start_call(post);
    }
}

static bool take_next_line(struct q_connection *connection) {
    const char *line;
    size_t length;
    if (!q_framer_next_line(&connection->input, Q_REQUEST_MAX_BYTES, &line, &length)) return false;
    if (strspn(line, " \t\r") >= length) return true;
    if (length <= Q_REQUEST_MAX_BYTES) {
        take_request(connection, line, length);
        return true;
    }
    struct q_error why;
    q_error_set(&why, Q_LIMIT, "a request can be %d bytes at most", Q_REQUEST_MAX_BYTES);
    q_connection_turn_away(connection, &why);
    return true;
}

static void on_allocate(uv_handle_t *pipe, size_t suggested, uv_buf_t *buffer) {
    (void)suggested;
    static char shared[SHORT_REQUEST_BYTES]; /* on_read copies out of it at once */
    const struct q_connection *connection = pipe->data;
    const size_t unread = q_framer_unread(&connection->input);
    *buffer = (uv_buf_t){.base = shared, .len = sizeof shared - unread % sizeof shared};
}

static void on_read(uv_stream_t *pipe, ssize_t count, const uv_buf_t *buffer) {
    struct q_connection *connection = pipe->data;
    struct q_buffer *input = &connection->input.bytes;
    if (count > 0) q_buffer_add(input, buffer->base, (size_t)count);
    if (count == UV_EOF) connection->input.ended = true;
    if (input->failed || (count < 0 && count != UV_EOF)) q_connection_hang_up(connection);
    connection->heard_at = connection->moved_at = q_seconds_now();
    q_connection_proceed(connection);
}

static bool can_take_more(struct q_connection *connection) {
    return !connection->caller.gone && !connection->waiting_turn && connection->calls < MAX_CALLS &&
           q_connection_backlog(connection) <= BACKLOG_BYTES;
}

static void release_idle_slots(struct q_connection *connection) {
    const bool delivered = q_connection_backlog(connection) == 0;
    if (connection->query.held && delivered && !connection->running_query)
        release_slot(connection, &connection->query);
    if (q_framer_unread(&connection->input) >= SHORT_REQUEST_BYTES) return;
    if (connection->long_request.waiting || (delivered && !connection->waiting_turn))
        release_slot(connection, &connection->long_request);
}

/* A slot that is still held is the last query's, so each query goes to the back of the line. */
static void start_waiting_query(struct q_connection *connection) {
    struct q_post *post = connection->waiting_query;
    if (!post || connection->query.held || connection->caller.gone) return;
    if (!q_claim_try(&connection->query)) return;
    connection->waiting_query = NULL;
    start_call(post);
}

/* Takes the requests that it can, and reads only when there are no more: what a client sends too
 * fast stays in the socket. One that has only finished sending still gets its replies. */
void q_connection_proceed(struct q_connection *connection) {
    bool starved = false;
    while (!starved) {
        release_idle_slots(connection);
        start_waiting_query(connection);
        if (!can_take_more(connection)) break;
        starved = !take_next_line(connection);
    }
    if (!q_framer_compact(&connection->input)) q_connection_hang_up(connection);
    if (connection->caller.gone) return;
    bool may_read = true;
    if (q_framer_unread(&connection->input) >= SHORT_REQUEST_BYTES)
        may_read = q_claim_try(&connection->long_request);
    const bool should_read = starved && may_read && !connection->input.ended;
    if (should_read && !connection->reading) {
        connection->heard_at = q_seconds_now();
        uv_read_start((uv_stream_t *)&connection->pipe, on_allocate, on_read);
    } else if (!should_read && connection->reading) {
        uv_read_stop((uv_stream_t *)&connection->pipe);
    }
    connection->reading = should_read;
    if (starved && connection->input.ended && !connection->calls &&
        !q_connection_backlog(connection))
        q_connection_hang_up(connection);
}
