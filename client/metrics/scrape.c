/* A request that fails ends qctl, and one to a stuck daemon never ends. Either would leave the last
 * file of metrics standing, so a child makes the request and prints its outcome as JSON. */
#include "client/metrics/scrape.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/core/rpc.h"

/* As Prometheus' own scrape_timeout. */
enum { PATIENCE_SECONDS = 10 };

_Noreturn static void scrape_into(struct client *client, int output) {
    dup2(output, STDOUT_FILENO);
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    signal(SIGALRM, SIG_DFL);
    alarm(PATIENCE_SECONDS);
    client->json = true;
    client->never_activates = true;
    struct request request;
    request_begin(client, &request, "metrics");
    q_put_tree(&client->output, NULL, must(client, request_run(client, &request)));
    client_exit(client, EXIT_FINE);
}

static const struct q_json *read_outcome(struct client *client, int input) {
    struct q_buffer text = {0};
    char bytes[4096];
    for (ssize_t got; (got = read(input, bytes, sizeof bytes)) > 0;)
        q_buffer_add(&text, bytes, (size_t)got);
    const struct q_json *outcome =
        q_json_parse(q_buffer_text(&text), text.length, &client->arena, &client->err);
    q_buffer_free(&text);
    return outcome;
}

const struct q_json *scrape_metrics(struct client *client) {
    int ends[2];
    const pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0) {
        q_error_set_system(&client->err, errno, "cannot start a process to ask the daemon");
        return NULL;
    }
    if (child == 0) scrape_into(client, ends[1]);
    close(ends[1]);
    const struct q_json *outcome = read_outcome(client, ends[0]);
    close(ends[0]);
    waitpid(child, NULL, 0);
    const struct q_json *error = q_json_get(outcome, "error");
    if (outcome && !error) return outcome;
    if (error)
        q_json_error(error, &client->err);
    else
        q_error_set(&client->err, Q_LIMIT, "the daemon gave no answer within %d s; see its log",
                    PATIENCE_SECONDS);
    return NULL;
}
