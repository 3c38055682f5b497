#include "client/job/follow.h"

#include <string.h>

#include "client/core/rpc.h"
#include "client/output/print.h"
#include "client/output/progress.h"
#include "client/output/summary.h"

/* 0 if the daemon refuses. */
static int64_t latest_job(struct client *client) {
    struct request request;
    request_begin(client, &request, "show");
    return q_json_integer(request_run(client, &request), "job", 0);
}

const struct q_json *watch_job(struct client *client, int64_t job, const char *prefix) {
    struct progress progress = {.prefix = prefix};
    struct request request;
    request_begin_for_job(client, &request, "watch", job);
    request.repeatable = true;
    request.on_progress = progress_show;
    request.context = &progress;
    request_send(client, &request);
    const struct q_json *ended = request_await(client, &request);
    progress_clear();
    return ended;
}

static const struct q_json *cancel_and_wait(struct client *client, int64_t job) {
    struct request request;
    request_begin_for_job(client, &request, "cancel", job);
    request_run(client, &request); /* refused only if the job has just ended by itself */
    request_begin_for_job(client, &request, "wait", job);
    return request_run(client, &request);
}

static void show_ending(struct client *client, const struct q_json *job) {
    const struct q_json *error = q_json_get(job, "error");
    const char *id = q_json_text(job, "job", ""), *message = q_json_text(error, "message", "");
    const bool is_cancelled = strcmp(q_json_text(job, "state", ""), "cancelled") == 0;
    if (is_cancelled && q_json_first(q_json_get(job, "after")))
        complain("job %s was cancelled: %s", id, message);
    else if (is_cancelled)
        complain("job %s was cancelled", id);
    else if (error)
        complain("job %s failed: %s", id, message);
    if (client->json)
        q_put_tree(&client->output, NULL, job);
    else if (!error)
        print_summary(job);
}

enum exit_status follow_job(struct client *client, int64_t job, bool ours) {
    /* Which job is the latest may change while the daemon is away. */
    if (!job) job = latest_job(client);
    if (!job) return report_refusal(client, 0);
    const struct q_json *ended = watch_job(client, job, NULL);
    if (!ended && client->err.code == Q_STOPPED) {
        if (!ours)
            client_fail_with(client, Q_STOPPED,
                             "stopped waiting; the job goes on, and `qctl cancel ID` ends it");
        ended = cancel_and_wait(client, job);
    }
    if (!ended) return report_refusal(client, job);
    show_ending(client, ended);
    return exit_status_of(ended);
}
