#include <stdio.h>

#include "client/commands/commands.h"
#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/core/rpc.h"
#include "client/job/params.h"
#include "client/output/print.h"
#include "client/output/summary.h"
#include "client/slurm/await.h"
#include "client/slurm/controller.h"
#include "client/slurm/script.h"
#include "client/slurm/space.h"

/* What can be refused should be refused now, and not after hours in the queue. The connection then
 * keeps a personal daemon there for an assembly on this machine. */
static void try_dry_run(const struct submission *submission) {
    struct request request;
    request_begin(submission->client, &request, "submit");
    q_put_flag(&request.params, "dry_run", true);
    forget_option(submission->job, "device"); /* the GPUs are elsewhere */
    put_job(submission->job, &request.params);
    check_space_for_parts(submission,
                          must(submission->client, request_run(submission->client, &request)));
}

static enum exit_status show_ending(const struct submission *submission, const struct q_json *job) {
    struct client *client = submission->client;
    if (!job)
        client_fail_with(client, Q_CANCELLED,
                         "Slurm ended the job before it had a result; see the logs in %s. The same "
                         "command goes on from there",
                         submission->directory);
    const struct q_json *error = q_json_get(job, "error");
    if (error) {
        complain("%s", q_json_text(error, "message", ""));
        complain("the parts' logs are in %s", submission->directory);
    }
    if (client->json) {
        q_put_tree(&client->output, NULL, job);
    } else if (!error) {
        print_summary(job);
        const char *database = path_in_parts(submission, "quantd.db");
        if (probe_path(client, database) != Q_PATH_ABSENT)
            say("  the node had no daemon, so the results are in %s", database);
    }
    return exit_status_of(job);
}

static enum exit_status print_script(struct client *client, const char *script) {
    if (client->json) {
        q_put_object(&client->output, NULL);
        q_put_text(&client->output, "script", script);
    } else {
        fputs(script, stdout);
    }
    return EXIT_FINE;
}

enum exit_status run_slurm(struct client *client) {
    struct submission submission = read_submission(client);
    static struct q_buffer script;
    add_slurm_script(&submission, &script);
    if (!q_buffer_ok(&script, &client->err)) client_fail(client);
    if (has_option(client, "print")) return print_script(client, script.data);
    try_dry_run(&submission);
    submit_script(&submission, &script);
    const char *where =
        submission.cluster ? client_printf(client, ", on %s", submission.cluster) : "";
    complain("submitted Slurm job %ld of %d tasks, and %ld to assemble them%s; the logs are in %s",
             submission.array_id, (int)submission.tasks, submission.assembly_id, where,
             submission.directory);
    return show_ending(&submission, await_submission(&submission));
}
