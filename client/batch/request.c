#include "client/batch/request.h"

#include <string.h>

#include "client/batch/file.h"
#include "client/core/given.h"
#include "client/job/params.h"

static void put_after(const struct batch *batch, const struct batch_job *job,
                      struct q_writer *params) {
    q_put_array(params, "after");
    for (const struct batch_job *earlier = batch->jobs; earlier < job; earlier++)
        if (comes_after(job, earlier)) q_put_integer(params, NULL, earlier - batch->jobs);
    q_put_end(params);
}

/* The job's own command line stands in for the client's meanwhile. Its options come last, and so
 * they win. */
static void put_step(struct client *client, const struct batch_job *job, struct q_writer *params) {
    const struct client own = *client;
    const char *words[] = {job->source, job->subject, NULL};
    struct given_option *given =
        must(client, q_arena_alloc(&client->arena, own.given_count + job->given_count + 1,
                                   sizeof *given, &client->err));
    memcpy(given, own.given, own.given_count * sizeof *given);
    memcpy(given + own.given_count, job->given, job->given_count * sizeof *given);
    client->command = job->kind;
    client->word_count = q_job_path_count(job->kind);
    client->words = job->kind->has_reference ? words : words + 1;
    client->given = given;
    client->given_count += job->given_count;
    client->place = job->place;

    if (!has_option(client, "recipe")) check_codec_given(client);
    put_job(client, params);
    put_integer_option(client, "priority", params);

    client->command = own.command;
    client->word_count = own.word_count;
    client->words = own.words;
    client->given = own.given;
    client->given_count = own.given_count;
    client->place = NULL;
}

void put_batch(struct client *client, const struct batch *batch, struct q_writer *params) {
    q_put_text(params, "file", batch->path);
    q_put_array(params, "steps");
    for (const struct batch_job *job = batch->jobs; job < batch->jobs + batch->job_count; job++) {
        q_put_object(params, NULL);
        q_put_text(params, "label", client_printf(client, "%s (%s)", job->place, job->title));
        put_step(client, job, params);
        put_after(batch, job, params);
        q_put_end(params);
    }
    q_put_end(params);
}
