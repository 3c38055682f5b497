#include <stdio.h>

#include "client/commands/commands.h"
#include "client/core/given.h"
#include "client/core/rows.h"
#include "client/job/each.h"
#include "client/job/evaluations.h"
#include "client/job/params.h"
#include "client/output/evaluation.h"
#include "client/output/junit.h"
#include "client/output/print.h"

static void add_fault(struct q_buffer *out, const struct q_json *result) {
    q_buffer_add_text(out, q_json_text(result, "diagnosis", "-"));
    if (!q_starts_with(q_json_text(result, "verdict", ""), "pass"))
        q_buffer_printf(out, ": %s", q_json_text(result, "detail", ""));
}

static enum exit_status print_markdown(struct client *client) {
    if (has_job_options(client) || given_among(client, "worst, csv"))
        client_fail_with(client, Q_INVALID,
                         "--markdown takes no gate, --worst or --csv; leave them out");
    const struct q_json *jobs = fetch_evaluations(client);
    struct q_buffer table = {0};
    add_markdown(&table, jobs);
    if (client->json)
        q_put_text(&client->output, NULL, q_buffer_text(&table));
    else
        fputs(q_buffer_text(&table), stdout);
    q_buffer_free(&table);
    return EXIT_FINE;
}

static void begin_request(struct client *client, struct request *request, int64_t job) {
    request_begin_for_job(client, request, "results", job);
    put_integer_option(client, "worst", &request->params);
    if (!has_job_options(client)) return;
    q_put_object(&request->params, "gates");
    put_job_options(client, &request->params);
    q_put_end(&request->params);
}

/* Gives the status that `results` would give for that job alone. */
static enum exit_status add_suite(struct client *client, struct junit *report,
                                  const struct q_json *job) {
    const bool has_verdict = q_json_get(job, "verdict");
    if (!junit_begin_suite(report, job, &client->err)) client_fail(client);
    const struct q_json *judged = NULL;
    enum exit_status status = EXIT_FINE;
    if (has_job_options(client) && !has_verdict) {
        complain("job %s has not reached a verdict; `qctl show` gives its state",
                 q_json_text(job, "job", ""));
        status = EXIT_TROUBLE;
    } else {
        struct request request;
        begin_request(client, &request, q_json_integer(job, "job", 0));
        request.on_rows = junit_add_cases;
        request.context = report;
        judged = q_json_get(must(client, request_run(client, &request)), "judged");
    }
    if (judged) status = exit_status_of(judged);
    const char *verdict = q_json_text(judged ? judged : job, "verdict", NULL);
    if (!junit_end_suite(report, verdict, &client->err)) client_fail(client);
    return status;
}

static enum exit_status print_junit(struct client *client) {
    if (given_among(client, "markdown, csv"))
        client_fail_with(client, Q_INVALID, "give only one of --junit, --markdown and --csv");
    const struct q_json *jobs = fetch_jobs(client);
    static struct q_buffer whole;
    struct junit report = {.collected = client->json ? &whole : NULL,
                           .has_several = jobs->count > 1};
    enum exit_status status = EXIT_FINE;
    Q_JSON_EACH (job, jobs)
        status = worse_status(status, add_suite(client, &report, job));
    junit_end(&report);
    if (!q_buffer_ok(&whole, &client->err)) client_fail(client);
    if (client->json) q_put_text(&client->output, NULL, q_buffer_text(&whole));
    return status;
}

enum exit_status run_results(struct client *client) {
    if (has_option(client, "junit")) return print_junit(client);
    if (has_option(client, "markdown")) return print_markdown(client);
    if (client->word_count > 1)
        client_fail_with(client, Q_INVALID,
                         "name one job, or add --markdown for a table of evaluations, or --junit");
    static const struct column columns[] = {
        {.heading = "tensor", .add = add_subject},
        {.key = "shape"},
        {.key = "bits_per_weight", .heading = "bits", .cell = CELL_BITS},
        {.key = "cosine", .cell = CELL_COSINE},
        {.key = "relative_mse", .heading = "rel. MSE", .cell = CELL_ERROR},
        {.key = "max_abs_error", .heading = "max error", .cell = CELL_ERROR},
        {.key = "verdict"},
        {.heading = "diagnosis", .add = add_fault},
        {0},
    };
    struct request request;
    begin_request(client, &request, job_argument(client, 0));
    const struct q_json *result = print_rows(client, &request, columns);
    const struct q_json *judged = q_json_get(result, "judged");
    if (judged && wants_table(client))
        say_verdict(q_json_text(judged, "verdict", ""),
                    "job %s, judged again: %s failed, %s warned, %s passed",
                    q_json_text(result, "job", ""), count_at(judged, "failed").text,
                    count_at(judged, "warned").text, count_at(judged, "passed").text);
    if (judged) return exit_status_of(judged);
    if (!q_json_integer(result, "count", 0) && wants_table(client))
        say("job %s has no results for tensors; `qctl show` gives its state and summary",
            q_json_text(result, "job", ""));
    return EXIT_FINE;
}
