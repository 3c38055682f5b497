#include <string.h>

#include "client/batch/file.h"
#include "client/batch/folders.h"
#include "client/batch/outcome.h"
#include "client/batch/print.h"
#include "client/batch/request.h"
#include "client/commands/commands.h"
#include "client/core/connect.h"
#include "client/core/given.h"
#include "client/core/interrupt.h"
#include "client/core/paths.h"
#include "client/job/each.h"
#include "client/job/follow.h"
#include "client/job/submit.h"
#include "client/output/print.h"
#include "client/report/publish.h"

/* A member of the daemon's reply, with the name that the batch's file has for its subject. */
static void put_named(struct q_writer *out, const struct batch_job *job,
                      const struct q_json *object) {
    q_put_object(out, NULL);
    q_put_text(out, "name", job->title);
    if (!q_json_get(object, "kind")) q_put_text(out, "kind", job->kind->name);
    Q_JSON_EACH (member, object)
        q_put_tree(out, member->key, member);
    q_put_end(out);
}

static const struct q_json *keep_plan(struct client *client, const struct batch *batch,
                                      const struct q_json *reply) {
    const struct batch_job *job = batch->jobs;
    struct q_writer out;
    q_writer_open(&out);
    q_put_object(&out, NULL);
    q_put_text(&out, "batch", batch->path);
    q_put_flag(&out, "dry_run", has_option(client, "dry_run"));
    q_put_array(&out, "steps");
    Q_JSON_EACH (step, q_json_get(reply, "steps"))
        put_named(&out, job++, step);
    q_put_end(&out);
    if (q_json_get(reply, "notes")) q_put_tree(&out, "notes", q_json_get(reply, "notes"));
    q_put_end(&out);
    return keep_tree(client, &out);
}

static bool check_report_folder(struct client *client, const char *report) {
    if (probe_path(client, report) == Q_PATH_DIRECTORY)
        return q_fail(&client->err, Q_OUTPUT_EXISTS,
                      "%s is a directory; name a file for the report", report);
    const char *folder = must(client, q_path_parent(&client->arena, report, &client->err));
    return q_path_check_writable(folder, &client->err);
}

/* Sending it twice is safe, since the second finds the jobs of the first. */
static const struct q_json *submit(struct client *client, const struct batch *batch) {
    const bool dry_run = has_option(client, "dry_run");
    struct request request;
    request_begin(client, &request, "batch");
    put_batch(client, batch, &request.params);
    put_after_option(client, &request.params);
    q_put_flag(&request.params, "dry_run", dry_run);
    request.repeatable = true;
    connect_to_daemon(client);
    const struct made_folder *folders = make_folders(client, batch);
    const bool can_report = check_report_folder(client, batch->report);
    const struct q_json *reply = can_report ? request_run(client, &request) : NULL;
    if (!reply || dry_run) remove_folders(folders);
    return keep_plan(client, batch, must(client, reply));
}

static bool is_submitted_here(const struct batch_result *result) {
    return strcmp(q_json_text(result->step, "action", ""), "run") == 0;
}

/* Last first, so that no job starts because another has made room. */
_Noreturn static void cancel_rest(struct client *client, const struct batch_result *results,
                                  size_t count) {
    size_t cancelled = 0;
    for (const struct batch_result *result = results + count; result-- > results;) {
        if (result->job || !is_submitted_here(result)) continue;
        struct request request;
        request_begin_for_job(client, &request, "cancel", q_json_integer(result->step, "job", 0));
        cancelled += request_run(client, &request) != NULL;
    }
    client_fail_with(client, Q_STOPPED,
                     "stopped, and cancelled %zu job%s; what was finished stays, and the same "
                     "command does the rest",
                     cancelled, q_plural(cancelled));
}

static const struct batch_result *await_jobs(struct client *client, const struct batch *batch,
                                             const struct q_json *plan) {
    const size_t count = batch->job_count;
    struct batch_result *results =
        must(client, q_arena_alloc(&client->arena, count, sizeof *results, &client->err));
    struct batch_result *next = results;
    Q_JSON_EACH (step, q_json_get(plan, "steps"))
        next++->step = step;
    for (size_t i = 0; i < count; i++) {
        const char *label = client_printf(client, "%zu of %zu: ", i + 1, count);
        const struct q_json *ended =
            watch_job(client, q_json_integer(results[i].step, "job", 0), label);
        if (!ended && client->err.code == Q_STOPPED) cancel_rest(client, results, count);
        struct q_writer copy;
        q_writer_open(&copy);
        put_named(&copy, &batch->jobs[i], must(client, ended));
        results[i].job = keep_tree(client, &copy);
    }
    return results;
}

static bool write_report(struct client *client, const char *path, const struct q_json *outcome) {
    struct q_writer data;
    q_writer_open(&data);
    q_put_object(&data, NULL);
    q_put_tree(&data, "batch", outcome);
    q_put_end(&data);
    const bool ok = publish_report(client, path, &data.text);
    q_writer_close(&data);
    return ok;
}

static enum exit_status conclude(struct client *client, const struct batch *batch,
                                 const struct batch_result *results) {
    struct q_writer out;
    q_writer_open(&out);
    q_put_object(&out, NULL);
    put_outcome(batch, results, &out);
    q_put_end(&out);
    const struct q_json *outcome = keep_tree(client, &out);
    if (!client->json) print_batch_outcome(outcome);
    if (!write_report(client, batch->report, outcome)) client_fail(client);
    if (client->json)
        q_put_tree(&client->output, NULL, outcome);
    else
        say("  wrote %s", batch->report);
    enum exit_status status = EXIT_FINE;
    for (size_t i = 0; i < batch->job_count; i++)
        status = worse_status(status, status_in_batch(results, i));
    return status;
}

static void print_job_ids(const struct q_json *plan) {
    Q_JSON_EACH (step, q_json_get(plan, "steps"))
        say("%s", q_json_text(step, "job", ""));
}

enum exit_status run_batch(struct client *client) {
    struct batch batch = read_batch_file(client, client->words[0]);
    if (has_option(client, "output")) batch.report = option_path(client, "output");
    check_report_path(client, batch.report);
    const bool dry_run = has_option(client, "dry_run");
    const bool waits = !dry_run && !has_option(client, "detach");
    if (waits) catch_interrupts();
    const struct q_json *plan = submit(client, &batch);
    if (waits) return conclude(client, &batch, await_jobs(client, &batch, plan));
    if (client->json)
        q_put_tree(&client->output, NULL, plan);
    else if (dry_run)
        print_batch_plan(plan);
    else
        print_job_ids(plan);
    return EXIT_FINE;
}
