/* The command of every job kind. */
#include "client/commands/commands.h"
#include "client/core/given.h"
#include "client/job/params.h"
#include "client/job/part.h"
#include "client/job/submit.h"

enum exit_status run_job(struct client *client) {
    if (has_option(client, "part") || has_option(client, "parts")) return run_part(client);
    struct request request;
    request_begin(client, &request, "submit");
    put_job(client, &request.params);
    return submit_and_follow(client, &request);
}

enum exit_status run_quantize(struct client *client) {
    return run_job(client);
}

enum exit_status run_convert(struct client *client) {
    return run_job(client);
}
