#include "client/commands/commands.h"
#include "client/core/given.h"
#include "client/core/rpc.h"
#include "client/output/print.h"
#include "client/output/summary.h"

static void print_details(const struct q_json *job) {
    static const char *const keys[] = {"source",       "destination", "codec",       "options",
                                       "priority",     "after",       "batch",       "owner",
                                       "submitted_at", "started_at",  "finished_at", NULL};
    for (const char *const *key = keys; *key; key++) {
        const struct q_json *value = q_json_get(job, *key);
        if (!value || (value->type == Q_JSON_ARRAY && !value->count)) continue;
        struct q_writer json;
        q_writer_open(&json);
        q_put_tree(&json, NULL, value);
        say("  %-13s %s", *key,
            value->type == Q_JSON_STRING ? value->text : q_buffer_text(&json.text));
        q_writer_close(&json);
    }
}

enum exit_status run_show(struct client *client) {
    struct request request;
    request_begin_for_job(client, &request, "show", job_argument(client, 0));
    const struct q_json *job = must(client, request_run(client, &request));
    if (client->json) {
        q_put_tree(&client->output, NULL, job);
        return EXIT_FINE;
    }
    if (q_json_get(job, "summary"))
        print_summary(job);
    else
        say_verdict(q_json_text(job, "state", ""), "%s, job %s", q_json_text(job, "kind", ""),
                    q_json_text(job, "job", ""));
    if (q_json_get(job, "error"))
        say("  %s", q_json_text(q_json_get(job, "error"), "message", ""));
    else if (q_json_integer(job, "bytes_total", 0) && !q_json_get(job, "summary"))
        say("  %s of %s done", size_at(job, "bytes_done").text, size_at(job, "bytes_total").text);
    say("%s", "");
    print_details(job);
    return EXIT_FINE;
}
