#include "client/core/rpc.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/core/connect.h"
#include "client/core/given.h"
#include "client/core/interrupt.h"
#include "client/output/print.h"
#include "client/output/progress.h"
#include "common/endpoint.h"
#include "common/threads.h"

_Noreturn static void fail_lost(struct client *client) {
    progress_clear();
    if (client->child)
        client_fail_with(client, Q_CRASHED,
                         "the quantd that ran the part ended early, perhaps for lack of memory; "
                         "the same command goes on with it");
    client_fail_with(client, Q_NO_DAEMON,
                     "lost the daemon on %s; its unfinished jobs go on when it runs again, and "
                     "`qctl wait` follows them",
                     client->socket_path);
}

static void reconnect(struct client *client, const struct request *request) {
    enum { USUAL_SECONDS = 120 };
    const int64_t patience = option_integer(client, "reconnect", USUAL_SECONDS);
    const bool may_wait = request->repeatable && patience > 0;
    if (!may_wait && client->socket < 0) client_fail(client); /* no replacement was found */
    if (!may_wait) fail_lost(client);
    progress_notice(client_printf(client, "lost the daemon; waiting up to %s for it to come back",
                                  q_time_label((double)patience).text));
    disconnect(client);
    client->input.length = 0;
    client->input_used = 0;
    const double deadline = q_seconds_now() + (double)patience;
    do {
        usleep(50000);
        if (was_interrupted() || q_seconds_now() > deadline) fail_lost(client);
    } while (!connect_again(client));
}

/* qctl may connect just as a daemon dies, or leaves for being idle. If that one read no request,
 * qctl does what it would have done had it been started a moment later. */
static bool replace_unused_daemon(struct client *client) {
    enum { MAX_REPLACEMENTS = 3 };
    if (client->child || client->was_heard || client->requests > 1) return false;
    if (client->replacements == MAX_REPLACEMENTS) return false;
    client->replacements++;
    return connect_afresh(client);
}

/* A failure shows when the reply is awaited. */
static void transmit(struct client *client, const struct q_buffer *line) {
    client->send_failed = false;
    for (size_t done = 0; done < line->length;) {
        const ssize_t sent =
            send(client->socket, line->data + done, line->length - done, MSG_NOSIGNAL);
        client->send_failed = sent < 0;
        if (sent < 0) return;
        done += (size_t)sent;
    }
}

void request_begin(struct client *client, struct request *request, const char *method) {
    client->requests++;
    *request = (struct request){.id = client->requests};
    q_writer_open(&request->params);
    q_put_object(&request->params, NULL);
    q_put_text(&request->params, "jsonrpc", "2.0");
    q_put_integer(&request->params, "id", request->id);
    q_put_text(&request->params, "method", method);
    q_put_object(&request->params, "params");
}

void request_begin_for_job(struct client *client, struct request *request, const char *method,
                           int64_t job) {
    request_begin(client, request, method);
    if (job) q_put_integer(&request->params, "job", job);
}

void request_send(struct client *client, struct request *request) {
    q_put_end(&request->params);
    q_put_end(&request->params);
    struct q_buffer *line = &request->params.text;
    q_buffer_add_text(line, "\n");
    if (!q_buffer_ok(line, &client->err)) client_fail(client);
    if (line->length > Q_REQUEST_MAX_BYTES)
        client_fail_with(client, Q_LIMIT,
                         "the arguments, with the rules of any recipe or map, come to more than %d "
                         "MiB; use fewer, with * in them",
                         Q_REQUEST_MAX_BYTES >> 20);
    connect_to_daemon(client);
    transmit(client, line);
}

/* NULL on Ctrl-C. */
static const char *read_line(struct client *client, const struct request *request,
                             bool interruptible, size_t *length) {
    struct q_buffer *input = &client->input;
    if (client->input_used) {
        input->length -= client->input_used;
        memmove(input->data, input->data + client->input_used, input->length);
        client->input_used = 0;
    }
    for (size_t scanned = 0;;) {
        const char *end = scanned < input->length
                              ? memchr(input->data + scanned, '\n', input->length - scanned)
                              : NULL;
        if (end) {
            *length = (size_t)(end + 1 - input->data);
            client->input_used = *length;
            return input->data;
        }
        scanned = input->length;
        if (interruptible) {
            if (!wait_for_input(client->socket)) return NULL;
        }
        char bytes[64 << 10];
        const ssize_t got = read(client->socket, bytes, sizeof bytes);
        /* Linux resets a connection only if its other end was closed with input unread. */
        const bool is_unread =
            got <= 0 && (client->send_failed || (got < 0 && errno == ECONNRESET));
        if (!is_unread) client->was_heard = true;
        if (got <= 0) {
            if (!replace_unused_daemon(client)) reconnect(client, request);
            transmit(client, &request->params.text);
            scanned = 0;
            continue;
        }
        q_buffer_add(input, bytes, (size_t)got);
        if (!q_buffer_ok(input, &client->err)) client_fail(client);
    }
}

static const struct q_json *take_reply(struct client *client, const struct request *request,
                                       const struct q_json *reply) {
    const struct q_json *result = q_json_get(reply, "result"), *error = q_json_get(reply, "error");
    if (!result)
        q_error_set(&client->err, q_code_named(q_json_text(q_json_get(error, "data"), "code", "")),
                    "%s", q_json_text(error, "message", "the daemon's reply makes no sense"));
    else if (request->on_rows)
        request->on_rows(request->context, q_json_get(result, "rows"));
    return result;
}

static const struct q_json *await(struct client *client, const struct request *request,
                                  bool interruptible) {
    for (;;) {
        size_t length;
        const char *line = read_line(client, request, interruptible, &length);
        if (!line) {
            q_error_set(&client->err, Q_STOPPED, "interrupted");
            return NULL;
        }
        q_arena_free(&client->message);
        const struct q_json *message =
            must(client, q_json_parse(line, length, &client->message, &client->err));
        const char *event = q_json_text(message, "method", NULL);
        const struct q_json *params = q_json_get(message, "params");
        if (q_json_integer(event ? params : message, "id", request->id) != request->id) continue;
        if (!event) return take_reply(client, request, message);
        if (request->on_rows && strcmp(event, "page") == 0)
            request->on_rows(request->context, q_json_get(params, "rows"));
        if (request->on_progress && strcmp(event, "progress") == 0)
            request->on_progress(request->context, params);
    }
}

const struct q_json *request_await(struct client *client, struct request *request) {
    const struct q_json *result = await(client, request, true);
    q_writer_close(&request->params);
    return result;
}

const struct q_json *request_run(struct client *client, struct request *request) {
    request_send(client, request);
    const struct q_json *result = await(client, request, false);
    q_writer_close(&request->params);
    return result;
}

/* The key's quotes cannot stand inside a string, and the rows are the message's last list. */
const char *received_rows_text(struct client *client) {
    static const char key[] = "\"rows\":[";
    const char *line = client->input.data;
    const char *start = memmem(line, client->input_used, key, strlen(key));
    const char *end = memrchr(line, ']', client->input_used);
    if (!start || !end || end < start)
        client_fail_with(client, Q_INTERNAL, "the daemon's reply makes no sense");
    start += strlen(key);
    return must(client, q_arena_copy(&client->message, start, (size_t)(end - start), &client->err));
}

void await_hang_up(struct client *client) {
    char byte;
    while (read(client->socket, &byte, 1) > 0)
        continue;
}
