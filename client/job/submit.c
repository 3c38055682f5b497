#include "client/job/submit.h"

#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "client/core/connect.h"
#include "client/core/given.h"
#include "client/core/interrupt.h"
#include "client/job/follow.h"
#include "client/job/saved_recipe.h"
#include "client/output/dry_run.h"
#include "client/output/print.h"

/* With a key, a submit that is sent twice makes one job. */
static void make_repeatable(struct client *client, struct request *request) {
    uint64_t random[2];
    if (getrandom(random, sizeof random, 0) != sizeof random) return;
    const char *key = client_printf(client, "qctl-%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    q_put_text(&request->params, "key", key);
    request->repeatable = true;
}

static void print_job_id(const struct q_json *job) {
    const char *id = q_json_text(job, "job", "");
    if (isatty(STDOUT_FILENO))
        say("job %s is submitted; `qctl wait %s` follows it", id, id);
    else
        say("%s", id);
}

void put_after_option(struct client *client, struct q_writer *params) {
    if (!has_option(client, "after")) return;
    q_put_array(params, "after");
    EACH_GIVEN (given, client)
        if (strcmp(given->option->name, "after") == 0)
            q_put_integer(params, NULL, job_named(client, given->value));
    q_put_end(params);
}

enum exit_status submit_and_follow(struct client *client, struct request *request) {
    const bool dry_run = has_option(client, "dry_run");
    const bool waits = !dry_run && !has_option(client, "detach");
    if (has_option(client, "save_recipe") && !dry_run)
        client_fail_with(client, Q_INVALID,
                         "--save-recipe saves what a dry run chooses; add --dry-run");
    q_put_flag(&request->params, "dry_run", dry_run);
    if (!dry_run) make_repeatable(client, request);
    put_integer_option(client, "priority", &request->params);
    put_after_option(client, &request->params);
    connect_to_daemon(client);
    if (waits) catch_interrupts();
    const struct q_json *result = must(client, request_run(client, request));

    if (has_option(client, "save_recipe")) save_recipe(client, q_json_get(result, "recipe"));
    if (waits) return follow_job(client, q_json_integer(result, "job", 0), true);
    if (client->json)
        q_put_tree(&client->output, NULL, result);
    else if (dry_run)
        print_dry_run(result);
    else
        print_job_id(result);
    return EXIT_FINE;
}
