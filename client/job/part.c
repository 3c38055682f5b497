/* --part: one share of a job, which a private quantd does. */
#include "client/job/part.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "client/core/connect.h"
#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/core/rpc.h"
#include "client/job/params.h"
#include "client/job/shell.h"
#include "client/output/print.h"
#include "client/output/progress.h"
#include "common/numbers.h"

struct part {
    int64_t number, count;
    const char *directory;
};

static int child_socket;

/* The child then saves its place, and answers. */
static void hang_up(int number) {
    (void)number;
    shutdown(child_socket, SHUT_WR);
}

static bool parse_share(const char *text, struct part *part) {
    char *slash;
    part->number = strtoll(text, &slash, 10);
    if (*slash != '/') return false;
    if (!q_parse_integer(slash + 1, 1, INT32_MAX, &part->count)) return false;
    return part->number >= 1 && part->number <= part->count;
}

static struct part read_part(struct client *client) {
    const char *text = option_value(client, "part");
    if (!text || !has_option(client, "parts"))
        client_fail_with(client, Q_INVALID,
                         "--part I/N and --parts DIR go together: which share to do, and the "
                         "directory for all of them");
    const struct q_option *refused = given_among(client, "detach, dry_run, priority, after");
    if (refused)
        client_fail_with(client, Q_INVALID, "a part runs at once and alone, so it takes no %s",
                         q_option_flag(refused).text);
    struct part part;
    if (!parse_share(text, &part))
        client_fail_with(client, Q_INVALID,
                         "--part takes I/N with I from 1 to N, such as 1/16, not \"%s\"", text);
    part.directory = option_path(client, "parts");
    return part;
}

static void put_part(struct client *client, const struct part *part, struct q_writer *params) {
    static struct q_buffer command;
    add_job_command(client, "qctl", &command);
    add_shell_argument(&command, "--parts");
    add_shell_argument(&command, part->directory);

    q_put_integer(params, "part", part->number);
    q_put_text(params, "command", q_buffer_text(&command));
    put_job_paths(client, params);
    q_put_object(params, "options");
    put_job_options(client, params);
    put_gpu_environment(client, params);
    q_put_text(params, "parts", part->directory);
    q_put_integer(params, "part_count", part->count);
    q_put_end(params);
}

static void put_outcome(const struct q_json *result, const struct part *part,
                        struct q_writer *out) {
    q_put_object(out, NULL);
    q_put_text(out, "job", NULL);
    q_put_text(out, "state", "done");
    q_put_text(out, "verdict", NULL);
    q_put_text(out, "error", NULL);
    q_put_integer(out, "part", part->number);
    q_put_integer(out, "part_count", part->count);
    q_put_text(out, "parts", part->directory);
    Q_JSON_EACH (member, result)
        q_put_tree(out, member->key, member);
    q_put_end(out);
}

static void print_outcome(const struct q_json *result, const struct part *part) {
    say("part %d of %d is done: %s in %s on %s thread%s", (int)part->number, (int)part->count,
        size_at(result, "processed_bytes").text,
        q_time_label(q_json_real(result, "seconds", 0)).text, q_json_text(result, "threads", ""),
        q_plural((uint64_t)q_json_integer(result, "threads", 0)));
    if (q_json_integer(result, "resumed_bytes", 0))
        say("  %s was done before", size_at(result, "resumed_bytes").text);
    say("  when all are done, run `qctl assemble` on %s", part->directory);
}

enum exit_status run_part(struct client *client) {
    const struct part part = read_part(client);
    struct progress progress = {0};
    struct request request;
    request_begin(client, &request, "part");
    put_part(client, &part, &request.params);
    request.on_progress = progress_show;
    request.context = &progress;

    connect_to_child(client);
    child_socket = client->socket;
    request_send(client, &request);
    const struct sigaction stop = {.sa_handler = hang_up, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGINT, &stop, NULL);
    const struct q_json *result = request_await(client, &request);
    progress_clear();
    waitpid(client->child, NULL, 0);
    if (!result) client_fail(client);
    if (client->json)
        put_outcome(result, &part, &client->output);
    else
        print_outcome(result, &part);
    return EXIT_FINE;
}
