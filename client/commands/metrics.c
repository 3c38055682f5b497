#include <stdio.h>
#include <string.h>

#include "client/commands/commands.h"
#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/core/save.h"
#include "client/metrics/prometheus.h"
#include "client/metrics/scrape.h"
#include "client/output/print.h"
#include "common/file.h"
#include "common/path.h"

static bool holds_metrics(const char *path) {
    const struct q_file file = {.path = path};
    char start[sizeof PROMETHEUS_START - 1];
    struct q_error unreadable;
    if (!q_file_read(&file, 0, sizeof start, start, &unreadable)) return false;
    return memcmp(start, PROMETHEUS_START, sizeof start) == 0;
}

/* Only earlier metrics are replaced unasked, so a slip of the hand cannot cost a model. */
static void check_destination(struct client *client, const char *path) {
    struct stat status;
    if (!q_path_link_status(path, &status, &client->err)) client_fail(client);
    if (!status.st_mode) return;
    if (!S_ISREG(status.st_mode))
        client_fail_with(client, Q_OUTPUT_EXISTS,
                         "%s is not a regular file; name one, or leave -o out to print the metrics",
                         path);
    if (status.st_size && !has_option(client, "force") && !holds_metrics(path))
        client_fail_with(client, Q_OUTPUT_EXISTS,
                         "%s exists, and holds no metrics; name another file, or add --force",
                         path);
}

static void deliver_text(struct client *client, const char *path, const struct q_json *metrics) {
    struct q_buffer text = {0};
    add_prometheus_text(&text, metrics);
    bool ok = q_buffer_ok(&text, &client->err);
    if (ok && path)
        ok = save_file(client, path, &text);
    else if (ok && !client->json)
        fputs(q_buffer_text(&text), stdout);
    q_buffer_free(&text);
    if (!ok) client_fail(client);
}

static void put_json(struct q_writer *out, const struct q_json *metrics,
                     const struct q_error *trouble) {
    q_put_object(out, NULL);
    q_put_flag(out, "up", metrics != NULL);
    Q_JSON_EACH (member, metrics)
        q_put_tree(out, member->key, member);
    if (trouble) {
        q_put_object(out, "error");
        q_put_error(out, trouble);
        q_put_end(out);
    }
    q_put_end(out);
}

enum exit_status run_metrics(struct client *client) {
    const char *path = option_path(client, "output");
    if (path) check_destination(client, path);
    const struct q_json *metrics = scrape_metrics(client);
    /* That no daemon runs is an answer. That one could not be asked is trouble too. */
    const struct q_error why = client->err;
    const struct q_error *trouble = metrics || why.code == Q_NO_DAEMON ? NULL : &why;
    if (trouble) complain("%s", trouble->message);
    deliver_text(client, path, metrics);
    if (client->json) put_json(&client->output, metrics, trouble);
    return trouble ? EXIT_TROUBLE : EXIT_FINE;
}
