#include "client/job/each.h"

#include "client/core/given.h"
#include "client/core/rpc.h"
#include "common/numbers.h"

enum exit_status worse_status(enum exit_status a, enum exit_status b) {
    return a > b ? a : b;
}

enum exit_status for_each_job(struct client *client, job_action *act) {
    /* A word that is no id fails here, before any job is touched. */
    for (size_t i = 0; i < client->word_count; i++)
        job_argument(client, i);
    if (client->word_count <= 1) return act(client, job_argument(client, 0));
    if (client->json) q_put_array(&client->output, NULL);
    enum exit_status status = EXIT_FINE;
    for (size_t i = 0; i < client->word_count; i++)
        status = worse_status(status, act(client, job_argument(client, i)));
    return status;
}

const struct q_json *fetch_jobs(struct client *client) {
    struct q_writer list;
    q_writer_open(&list);
    q_put_array(&list, NULL);
    for (size_t i = 0; i < q_max(client->word_count, 1); i++) {
        struct request request;
        request_begin_for_job(client, &request, "show", job_argument(client, i));
        q_put_tree(&list, NULL, must(client, request_run(client, &request)));
    }
    q_put_end(&list);
    return keep_tree(client, &list);
}
