#include "client/slurm/controller.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/job/shell.h"
#include "common/file.h"
#include "common/path.h"

enum { LONGEST_OUTPUT = 1024 };

/* Frees the command. Gives whether it succeeded, and the start of its output. */
static bool run_shell(const struct submission *submission, struct q_buffer *command,
                      char text[LONGEST_OUTPUT]) {
    if (!q_buffer_ok(command, &submission->client->err)) client_fail(submission->client);
    FILE *output = popen(q_buffer_text(command), "r");
    q_buffer_free(command);
    *text = '\0';
    if (!output) return false;
    const size_t length = fread(text, 1, LONGEST_OUTPUT - 1, output);
    text[length] = '\0';
    while (!feof(output) && !ferror(output))
        fgetc(output);
    return pclose(output) == 0;
}

static struct q_buffer command_for_cluster(const struct submission *submission,
                                           const char *program) {
    struct q_buffer command = {0};
    q_buffer_add_text(&command, program);
    if (submission->cluster)
        add_shell_argument(&command,
                           client_printf(submission->client, "--clusters=%s", submission->cluster));
    return command;
}

static const char *save_script(const struct submission *submission, const struct q_buffer *script) {
    struct client *client = submission->client;
    struct q_file file = {.path = path_in_parts(submission, "job.sh")};
    if (!q_directory_make_for_good(submission->directory, 0777, &client->err)) client_fail(client);
    if (!q_file_create(&file, 0777, &client->err)) client_fail(client);
    if (!q_file_write(&file, 0, script->length, script->data, &client->err)) client_fail(client);
    return file.path;
}

void submit_script(struct submission *submission, const struct q_buffer *script) {
    const char *path = save_script(submission, script);
    struct q_buffer command = {0};
    q_buffer_add_text(&command, "sh");
    add_shell_argument(&command, path);
    char line[LONGEST_OUTPUT], *rest;
    const bool succeeded = run_shell(submission, &command, line);
    line[strcspn(line, "\n")] = '\0';
    submission->array_id = strtol(line, &rest, 10);
    submission->assembly_id = strtol(rest, &rest, 10);
    if (*rest == ' ') submission->cluster = client_printf(submission->client, "%s", rest + 1);
    if (!succeeded || submission->array_id <= 0 || submission->assembly_id <= 0)
        client_fail_with(submission->client, Q_INVALID,
                         "sbatch did not take %s; run this where Slurm's commands work, and check "
                         "each --sbatch",
                         path);
}

bool is_still_queued(const struct submission *submission) {
    struct q_buffer command = command_for_cluster(submission, "squeue");
    /* The state is marked, so that a warning or a cluster's heading is not taken for one. */
    q_buffer_printf(&command, " --noheader --jobs=%ld --format=state=%%T 2>&1",
                    submission->assembly_id);
    char output[LONGEST_OUTPUT];
    if (run_shell(submission, &command, output)) return strstr(output, "state=") != NULL;
    /* A controller that does not answer may be restarting. One that forgot the job says so. */
    return !strstr(output, "Invalid job id");
}

bool cancel_submission(const struct submission *submission) {
    struct q_buffer command = command_for_cluster(submission, "scancel");
    q_buffer_printf(&command, " %ld %ld", submission->assembly_id, submission->array_id);
    char output[LONGEST_OUTPUT];
    return run_shell(submission, &command, output);
}
