#include "client/core/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/core/interrupt.h"
#include "client/output/events.h"
#include "client/output/print.h"

void client_open(struct client *client) {
    *client = (struct client){.socket = -1};
    q_writer_open(&client->output);
}

void flush_json(struct client *client) {
    fputs(q_buffer_text(&client->output.text), stdout);
    q_buffer_clear(&client->output.text);
}

void client_exit(struct client *client, enum exit_status status) {
    if (client->json) {
        /* A list that an error cut short ends with that error, and is still one JSON value. */
        while (client->output.depth)
            q_put_end(&client->output);
        flush_json(client);
        putchar('\n');
    }
    const bool flushed = fflush(stdout) == 0;
    if (!flushed || ferror(stdout) || client->output.text.failed) {
        fputs("qctl: cannot write all of the output\n", stderr);
        status = EXIT_TROUBLE;
    }
    if (events_enabled()) die_if_interrupted();
    exit(status);
}

static void put_failure(struct client *client, int64_t job) {
    const struct q_command *command = client->command;
    struct q_writer *out = &client->output;
    q_put_object(out, NULL);
    if (job) {
        q_put_integer(out, "job", job);
    } else if (command && (command->submits || command->wraps_job)) {
        q_put_text(out, "job", NULL);
        q_put_text(out, "state", "failed");
        q_put_text(out, "verdict", NULL);
    }
    q_put_object(out, "error");
    q_put_error(out, &client->err);
    q_put_end(out);
    q_put_end(out);
}

enum exit_status report_refusal(struct client *client, int64_t job) {
    if (client->place) q_error_prefix(&client->err, "%s", client->place);
    complain("%s", client->err.message);
    if (client->json) put_failure(client, job);
    return EXIT_TROUBLE;
}

void client_fail(struct client *client) {
    client_exit(client, report_refusal(client, 0));
}

enum exit_status exit_status_of(const struct q_json *job) {
    const char *verdict = q_json_text(job, "verdict", NULL);
    if (!verdict) return EXIT_TROUBLE;
    return strcmp(verdict, "fail") == 0 ? EXIT_VERIFICATION_FAILED : EXIT_FINE;
}

const struct q_json *keep_tree(struct client *client, struct q_writer *writer) {
    struct q_buffer text = q_writer_finish(writer);
    const bool is_whole = q_buffer_ok(&text, &client->err);
    const struct q_json *tree =
        is_whole ? q_json_parse(text.data, text.length, &client->arena, &client->err) : NULL;
    q_buffer_free(&text);
    return must(client, tree);
}
