#include "client/commands/commands.h"
#include "client/core/rows.h"

static void pass_rows_on(void *context, const struct q_json *rows) {
    struct client *client = context;
    if (!client->output.depth) q_put_array(&client->output, NULL);
    if (q_json_first(rows)) q_put_raw(&client->output, NULL, received_rows_text(client));
    flush_json(client);
}

enum exit_status run_query(struct client *client) {
    struct request request;
    request_begin(client, &request, "query");
    q_put_text(&request.params, "sql", client->words[0]);
    if (!client->json) {
        print_rows(client, &request, NULL);
        return EXIT_FINE;
    }
    request.on_rows = pass_rows_on;
    request.context = client;
    must(client, request_run(client, &request));
    return EXIT_FINE;
}
