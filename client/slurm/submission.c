#include "client/slurm/submission.h"

#include <inttypes.h>
#include <string.h>

#include "client/core/arguments.h"
#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/job/params.h"
#include "client/job/shell.h"
#include "common/checksum.h"
#include "common/endpoint.h"

static struct client *parse_job(struct client *client) {
    static struct client job;
    client_open(&job);
    job.json = client->json;
    const size_t skipped = strcmp(q_path_name(client->words[0]), "qctl") == 0 ? 1 : 0;
    parse_arguments(&job, client->words + skipped, client->word_count - skipped);
    if (!job.command->runs_in_parts)
        client_fail_with(client, Q_INVALID,
                         "slurm runs a job that takes --part, such as compress, and not %s",
                         job.command->name);
    const struct q_option *refused =
        given_among(&job, "part, dry_run, detach, priority, after, socket");
    if (refused)
        client_fail_with(client, Q_INVALID, "the command after -- takes no %s under slurm",
                         q_option_flag(refused).text);
    client->json = job.json;
    return &job;
}

/* The same command gets the same directory, and so goes on where it stopped. */
static const char *usual_directory(struct client *job) {
    if (job->command->writes)
        return client_printf(job, "%s.parts", job_path(job, job->word_count - 1));
    struct q_buffer text = {0};
    add_job_command(job, "", &text);
    const uint32_t hash = (uint32_t)q_checksum(text.data, text.length);
    q_buffer_free(&text);
    return plain_path(job, client_printf(job, "%s-%08" PRIx32 ".parts", job->command->name, hash));
}

struct submission read_submission(struct client *client) {
    struct submission submission = {.client = client, .tasks = option_integer(client, "tasks", 0)};
    submission.job = parse_job(client);
    if (submission.tasks < 1 || submission.tasks > Q_MOST_PARTS)
        client_fail_with(client, Q_INVALID, "slurm needs --tasks N, from 1 to %d", Q_MOST_PARTS);
    submission.directory = option_path(client, "parts");
    if (!submission.directory) submission.directory = option_path(submission.job, "parts");
    submission.is_own_directory = !submission.directory;
    if (submission.is_own_directory) submission.directory = usual_directory(submission.job);
    return submission;
}

const char *path_in_parts(const struct submission *submission, const char *name) {
    struct client *client = submission->client;
    return must(client, q_path_join(&client->arena, submission->directory, name, &client->err));
}
