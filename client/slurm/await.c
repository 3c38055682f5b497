#include "client/slurm/await.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "client/core/interrupt.h"
#include "client/core/paths.h"
#include "client/output/print.h"
#include "client/output/progress.h"
#include "client/slurm/controller.h"
#include "common/file.h"
#include "common/mounts.h"
#include "common/numbers.h"
#include "common/threads.h"

enum { LONGEST_JSON = 16 << 20, SECONDS_FOR_LOCAL_DISK = 5 };

/* NULL if the part has not begun, or its file cannot be read just now. */
static const struct q_json *state_of_part(const struct submission *submission, int64_t part,
                                          struct q_arena *arena) {
    struct q_error ignored;
    const char *path =
        q_arena_printf(arena, &ignored, "%s/part-%" PRId64 ".json", submission->directory, part);
    if (!path) return NULL;
    size_t size;
    const char *text = q_file_load(path, LONGEST_JSON, arena, &size, &ignored);
    return text ? q_json_parse(text, size, arena, &ignored) : NULL;
}

/* Parts are of about one size, so those that have not begun count as the mean of the others. */
static void show_progress(const struct submission *submission, struct progress *progress,
                          int64_t *told) {
    int64_t begun = 0, finished = 0;
    double done = 0, total = 0;
    for (int64_t part = 1; part <= submission->tasks; part++) {
        struct q_arena arena = {0};
        const struct q_json *state = state_of_part(submission, part, &arena);
        begun += state != NULL;
        finished += q_json_flag(state, "finished");
        done += q_json_real(state, "bytes_done", 0);
        total += q_json_real(state, "bytes_total", 0);
        q_arena_free(&arena);
    }
    char label[64];
    snprintf(label, sizeof label, "%" PRId64 " of %" PRId64 " parts done", finished,
             submission->tasks);
    if (isatty(STDERR_FILENO))
        progress_draw(progress, label, done,
                      begun ? total * (double)submission->tasks / (double)begun : 0);
    else if (finished > *told)
        complain("%s", label);
    if (finished > *told) *told = finished;
}

/* A shared file system's error may pass. One that lasts is reported when the job has ended. */
static bool has_appeared(const char *path) {
    enum q_path_type type;
    struct q_error passing;
    if (!q_path_probe(path, &type, &passing)) return false;
    return type != Q_PATH_ABSENT;
}

static void wait_for_file(const struct submission *submission, const char *path) {
    struct progress progress = {0};
    int64_t told = 0;
    const double start = q_seconds_now();
    double next_query = start, deadline = INFINITY;
    /* How long after the job's end its file may still seem absent here. */
    const double lag =
        q_mount_is_shared(submission->directory) ? Q_MOUNT_CACHE_SECONDS : SECONDS_FOR_LOCAL_DISK;
    while (!has_appeared(path)) {
        const double now = q_seconds_now();
        if (was_interrupted() || now > deadline) break;
        if (now >= next_query) {
            /* Ever more seldom, as the controller and the file system serve everyone. */
            next_query = now + 1 + (double)q_min((uint64_t)(now - start) / 20, 14);
            q_mount_refresh(path);
            show_progress(submission, &progress, &told);
            if (isinf(deadline)) deadline = is_still_queued(submission) ? INFINITY : now + lag;
        }
        usleep(200000);
    }
    progress_clear();
}

const struct q_json *await_submission(const struct submission *submission) {
    struct client *client = submission->client;
    const char *path = path_in_parts(submission, "result.json");
    catch_interrupts();
    wait_for_file(submission, path);
    if (was_interrupted()) {
        const bool cancelled = cancel_submission(submission);
        client_fail_with(client, Q_CANCELLED, "%s; the same command goes on from what is in %s",
                         cancelled ? "cancelled" : "scancel failed", submission->directory);
    }
    if (probe_path(client, path) == Q_PATH_ABSENT) return NULL;
    size_t size;
    const char *text =
        must(client, q_file_load(path, LONGEST_JSON, &client->arena, &size, &client->err));
    return q_json_parse(text, size, &client->arena, &client->err);
}
