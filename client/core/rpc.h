/* Requests to the daemon. A result lasts until the next is awaited. A refusal comes back as NULL
 * with client->err set; losing the daemon ends the program, unless the request can be repeated or
 * was the first and was never read. */
#pragma once

#include "client/core/client.h"

struct request {
    struct q_writer params; /* add the members here */
    int64_t id;
    bool repeatable; /* it is sent again if the daemon goes away and comes back */
    /* Optional. Gets each list of rows, or each progress event, which lasts only for the call. */
    void (*on_rows)(void *context, const struct q_json *rows);
    void (*on_progress)(void *context, const struct q_json *progress);
    void *context;
};

void request_begin(struct client *client, struct request *request, const char *method);
/* With `job`, unless that is 0. */
void request_begin_for_job(struct client *client, struct request *request, const char *method,
                           int64_t job);
void request_send(struct client *client, struct request *request);
/* Also gives NULL, with Q_STOPPED, once for each Ctrl-C after catch_interrupts. */
const struct q_json *request_await(struct client *client, struct request *request);
/* Sends, and waits through any Ctrl-C, which the next request_await then reports. */
const struct q_json *request_run(struct client *client, struct request *request);

/* During on_rows: the rows as the daemon wrote them, without the list's brackets. Unlike the tree,
 * this keeps a NUL in a string. */
const char *received_rows_text(struct client *client);

void await_hang_up(struct client *client);
