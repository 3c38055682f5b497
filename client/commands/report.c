#include "client/commands/commands.h"
#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/core/rpc.h"
#include "client/job/evaluations.h"
#include "client/output/print.h"
#include "client/report/publish.h"
#include "common/numbers.h"

/* How many of the worst tensors come with the error along their rows. */
enum { PROFILES = 300 };

static const char *const columns[] = {
    "tensor", "file",         "shape",         "codec",   "elements",  "bits_per_weight",
    "cosine", "relative_mse", "max_abs_error", "verdict", "diagnosis", "detail"};

static void put_compact_rows(void *writer, const struct q_json *rows) {
    Q_JSON_EACH (row, rows) {
        q_put_array(writer, NULL);
        for (size_t i = 0; i < Q_COUNT(columns); i++)
            q_put_tree(writer, NULL, q_json_get(row, columns[i]));
        q_put_end(writer);
    }
}

static void put_whole_rows(void *writer, const struct q_json *rows) {
    Q_JSON_EACH (row, rows)
        q_put_tree(writer, NULL, row);
}

static void put_results(struct client *client, int64_t job, bool worst, struct q_writer *data) {
    struct request request;
    request_begin_for_job(client, &request, "results", job);
    if (worst) q_put_integer(&request.params, "worst", PROFILES);
    q_put_flag(&request.params, "profiles", worst);
    request.on_rows = worst ? put_whole_rows : put_compact_rows;
    request.context = data;
    q_put_array(data, worst ? "worst" : "rows");
    must(client, request_run(client, &request));
    q_put_end(data);
}

static int64_t gather(struct client *client, struct q_writer *data) {
    struct request request;
    request_begin_for_job(client, &request, "show", job_argument(client, 0));
    const struct q_json *shown = must(client, request_run(client, &request));
    const int64_t job = q_json_integer(shown, "job", 0);
    if (!q_json_get(shown, "verdict"))
        client_fail_with(client, Q_WRONG_STATE,
                         "job %s has not reached a verdict; `qctl show` gives its state",
                         q_json_text(shown, "job", ""));
    q_put_object(data, NULL);
    q_put_tree(data, "job", shown);
    q_put_array(data, "columns");
    for (size_t i = 0; i < Q_COUNT(columns); i++)
        q_put_text(data, NULL, columns[i]);
    q_put_end(data);
    put_results(client, job, false, data);
    put_results(client, job, true, data);
    q_put_end(data);
    return job;
}

static int64_t gather_evaluations(struct client *client, struct q_writer *data) {
    q_put_object(data, NULL);
    q_put_tree(data, "jobs", fetch_evaluations(client));
    q_put_end(data);
    return job_argument(client, 0);
}

enum exit_status run_report(struct client *client) {
    const char *path = option_path(client, "output");
    if (!path)
        client_fail_with(client, Q_INVALID, "name the file to write, as in `-o report.html`");
    check_report_path(client, path);
    struct q_writer data;
    q_writer_open(&data);
    const int64_t job = (client->word_count > 1 ? gather_evaluations : gather)(client, &data);
    if (!publish_report(client, path, &data.text)) client_fail(client);
    q_writer_close(&data);
    if (client->json) {
        q_put_object(&client->output, NULL);
        q_put_integer(&client->output, "job", job);
        q_put_text(&client->output, "path", path);
    } else {
        say("wrote %s", path);
    }
    return EXIT_FINE;
}
