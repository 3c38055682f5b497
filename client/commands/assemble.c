#include <unistd.h>

#include "client/commands/commands.h"
#include "client/core/paths.h"
#include "client/job/params.h"
#include "client/job/submit.h"
#include "client/output/print.h"
#include "common/mounts.h"
#include "common/threads.h"

/* This host may have looked for a part's file before another wrote it. The daemon is on this host,
 * and would take the part for missing. */
static void await_fresh_view(const char *directory) {
    if (q_mount_refresh_directory(directory)) return;
    complain("%s lists files that this host cannot open yet; waiting for its cache to expire",
             directory);
    const double deadline = q_seconds_now() + Q_MOUNT_CACHE_SECONDS;
    do
        usleep(500000);
    while (!q_mount_refresh_directory(directory) && q_seconds_now() < deadline);
}

enum exit_status run_assemble(struct client *client) {
    const char *parts = plain_path(client, client->words[0]);
    await_fresh_view(parts);
    struct request request;
    request_begin(client, &request, "assemble");
    q_put_text(&request.params, "parts", parts);
    q_put_object(&request.params, "options");
    put_job_options(client, &request.params);
    put_gpu_environment(client, &request.params);
    q_put_end(&request.params);
    return submit_and_follow(client, &request);
}
