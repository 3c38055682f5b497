#include "client/slurm/space.h"

#include "client/core/paths.h"
#include "client/job/params.h"
#include "common/numbers.h"

struct disk {
    const char *directory;
    dev_t device;
    uint64_t free_bytes;
};

/* The one on which `path` is, or would be made. */
static struct disk disk_of(struct client *client, const char *path) {
    while (probe_path(client, path) != Q_PATH_DIRECTORY)
        path = must(client, q_path_parent(&client->arena, path, &client->err));
    struct stat status;
    if (!q_path_status(path, &status, &client->err)) client_fail(client);
    return (struct disk){
        .directory = path, .device = status.st_dev, .free_bytes = q_path_free_bytes(path)};
}

struct spools {
    const struct submission *submission;
    uint64_t bytes;
};

static bool add_spool(void *context, const char *name, struct q_error *err) {
    struct spools *spools = context;
    if (!q_starts_with(name, "part-") || !q_has_suffix(name, ".data")) return true;
    struct stat status;
    if (!q_path_link_status(path_in_parts(spools->submission, name), &status, err)) return false;
    spools->bytes += (uint64_t)status.st_size;
    return true;
}

/* What an earlier run has written. */
static uint64_t bytes_in_parts(const struct submission *submission) {
    struct client *client = submission->client;
    struct spools spools = {.submission = submission};
    if (probe_path(client, submission->directory) != Q_PATH_DIRECTORY) return 0;
    if (!q_directory_each(submission->directory, add_spool, &spools, &client->err))
        client_fail(client);
    return spools.bytes;
}

static void require(struct client *client, struct disk disk, uint64_t bytes, const char *what) {
    if (bytes <= disk.free_bytes) return;
    client_fail_with(client, Q_NO_SPACE,
                     "%s would take about %s, and %s has %s free; free some space, or put the "
                     "output or --parts elsewhere",
                     what, q_size_label(bytes).text, disk.directory,
                     q_size_label(disk.free_bytes).text);
}

void check_space_for_parts(const struct submission *submission, const struct q_json *estimate) {
    struct client *client = submission->client;
    if (!submission->job->command->writes) return;
    const uint64_t output = (uint64_t)q_json_integer(estimate, "output_bytes", 0);
    const uint64_t parts = output - q_min(output, bytes_in_parts(submission));
    const struct disk of_parts = disk_of(client, submission->directory);
    const struct disk of_output =
        disk_of(client, job_path(submission->job, submission->job->word_count - 1));
    if (of_parts.device == of_output.device) {
        require(client, of_parts, parts + output, "the parts and the output");
    } else {
        require(client, of_parts, parts, "the parts");
        require(client, of_output, output, "the output");
    }
}
