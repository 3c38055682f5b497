/* One JSON-RPC request, from its line to its reply. */
#pragma once

#include <sqlite3.h>
#include <stdatomic.h>

#include "common/identity.h"
#include "common/json_write.h"

enum q_pace {
    Q_AT_ONCE,       /* on the loop thread, so it must not block */
    Q_IN_TURN,       /* on a thread; the client's next request waits for it */
    Q_IN_QUERY_SLOT, /* the same, once one of the few slots for queries is free */
    Q_ASIDE          /* on a thread, while the client's other requests go on */
};

struct q_call;

/* Adds the members of the result to `result`. */
typedef bool q_handler(struct q_call *call, struct q_writer *result, struct q_error *err);

/* A list of methods ends with a NULL name. */
struct q_method {
    const char *name;
    enum q_pace pace;
    q_handler *run;
    const struct q_field *params;
};

/* Asked a few times a second while a call waits for its client to read. If it fails, so does the
 * call. */
struct q_patience {
    bool (*check)(const void *context, struct q_error *err);
    const void *context;
};

/* What a call knows of its connection. */
struct q_caller {
    struct q_user user;
    atomic_bool gone;
    /* From the call's thread. Takes the line. While the client is behind with its reading, drops
     * the line if `optional`, and otherwise waits. */
    bool (*send)(struct q_caller *caller, struct q_buffer line, bool optional, struct q_error *err);
    struct q_patience patience; /* optional, and only for the call whose turn it is */
};

struct q_call {
    struct q_daemon *daemon; /* only passed on to the handler */
    struct q_caller *caller;
    const struct q_method *method; /* NULL if the request was refused, and has its reply */
    const struct q_json *id, *params;
    struct q_buffer reply; /* a line, or empty if none is due */
    bool garbled;          /* the connection ends after the reply */
    bool shuts_down;
    bool is_scrape;    /* it does not keep an idle daemon from leaving */
    sqlite3 *database; /* a handler may open it, and it is closed when the call ends */
    struct q_writer rows;
    uint64_t row_count;
    struct q_arena arena;
};

/* `daemon` and `caller` must be set. */
void q_call_parse(struct q_call *call, const struct q_method *methods, const char *line,
                  size_t length);
void q_call_refuse(struct q_call *call, const struct q_error *why);
void q_call_run(struct q_call *call);
void q_call_free(struct q_call *call);

/* For handlers. */

/* A notification: begin it, add the members of its params, then send it, which closes the writer.
 */
void q_call_begin_event(const struct q_call *call, const char *method, struct q_writer *event);
bool q_call_send_event(struct q_call *call, struct q_writer *event, bool optional,
                       struct q_error *err);
/* Fails with Q_STOPPED if the client has gone. */
bool q_call_check_caller(const struct q_call *call, struct q_error *err);

/* A long list goes out in pages as it is made, so it takes little memory on either side. Add each
 * row's members between the first two; the third puts the rest, and the count, in the result. */
struct q_writer *q_call_begin_row(struct q_call *call);
bool q_call_end_row(struct q_call *call, struct q_error *err);
bool q_call_put_rows(struct q_call *call, struct q_writer *result, struct q_error *err);
