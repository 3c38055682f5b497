/* What every qctl command has: its arguments, a way to the daemon, and one way to fail. qctl is
 * short-lived, so its memory is one arena, and an error that it cannot go on from ends it. */
#pragma once

#include <sys/types.h>

#include "common/json_write.h"
#include "common/options.h"

/* As diff's. */
enum exit_status { EXIT_FINE, EXIT_VERIFICATION_FAILED, EXIT_TROUBLE };

struct given_option {
    const struct q_option *option;
    const char *value; /* "" for a flag */
};

struct client {
    const struct q_command *command;
    const char **words; /* those after the command that are not options, and then NULL */
    size_t word_count;
    struct given_option *given; /* in the order of the command line */
    size_t given_count;
    bool json;
    const char *place; /* while a file stands in for the command line: begins each error */

    const char *socket_path;
    const char *personal_state; /* if the daemon is one that qctl may start */
    int socket;                 /* -1 until the first request */
    pid_t child;                /* the private quantd at its other end, or 0 */
    bool never_activates;       /* a socket with no daemon behind it is left alone */
    bool send_failed;           /* for the latest request */
    bool was_heard;             /* a daemon may have read a request */
    unsigned replacements;      /* of daemons that left before any was heard */
    int64_t requests;
    struct q_buffer input;
    size_t input_used;
    struct q_arena message; /* holds the latest one from the daemon */
    struct q_writer output; /* with --json */
    struct q_arena arena;
    struct q_error err;
};

/* The client must not move afterwards. */
void client_open(struct client *client);
_Noreturn void client_exit(struct client *client, enum exit_status status);

/* Reports client->err, and exits with EXIT_TROUBLE. */
_Noreturn void client_fail(struct client *client);
#define client_fail_with(client, ...)                                                              \
    (q_error_set(&(client)->err, __VA_ARGS__), client_fail(client))
/* Fails if `pointer` is NULL, which client->err must then explain. */
static inline void *must(struct client *client, const void *pointer) {
    if (!pointer) client_fail(client);
    return (void *)pointer;
}

/* Text that lasts as long as the client. */
#define client_printf(client, ...)                                                                 \
    ((char *)must(client, q_arena_printf(&(client)->arena, &(client)->err, __VA_ARGS__)))

/* Closes the writer, and gives its value as a tree that lasts as long as the client. */
const struct q_json *keep_tree(struct client *client, struct q_writer *writer);

/* Prints client->err, and with --json adds it to the output. `job` may be 0. */
enum exit_status report_refusal(struct client *client, int64_t job);
/* Prints the JSON written so far. */
void flush_json(struct client *client);
/* The status for an ended job, or for any other object with a `verdict`. */
enum exit_status exit_status_of(const struct q_json *job);
