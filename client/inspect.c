#include <string.h>

#include "client/commands.h"
#include "client/print.h"
#include "client/table.h"
#include "common/numbers.h"

static void put_tensors(void *context, const struct q_json *rows) {
    struct client *client = context;
    if (!client->output.depth) {
        q_put_object(&client->output, NULL);
        q_put_array(&client->output, "tensors");
    }
    put_rows(client, rows);
}

static void list_model_as_json(struct client *client, struct request *request) {
    request->on_rows = put_tensors;
    request->context = client;
    const struct q_json *model = must(client, request_run(client, request));
    q_put_end(&client->output);
    Q_JSON_EACH (member, model)
        if (strcmp(member->key, "rows") != 0) q_put_tree(&client->output, member->key, member);
}

static void list_model(struct client *client, struct request *request) {
    static const struct column columns[] = {{"tensor", "tensor"},
                                            {"dtype", "dtype"},
                                            {"shape", "shape"},
                                            {"codec", "codec"},
                                            {"stored_bytes", "stored", CELL_SIZE},
                                            {"bits_per_weight", "bits", CELL_BITS},
                                            {"file", "file"},
                                            {0}};
    const struct q_json *model = print_rows(client, request, columns);
    const uint64_t files = (uint64_t)q_json_integer(model, "weight_files", 0);
    say("%s", "");
    say("%s: %s, %s weight file%s and %s other, %s on disk", q_json_text(model, "path", ""),
        q_json_text(model, "format", ""), q_count_label(files).text, q_plural(files),
        count_at(model, "other_files").text, size_at(model, "disk_bytes").text);
    say("%s tensor%s, %s weights, %.2f bits per weight", count_at(model, "count").text,
        q_plural((uint64_t)q_json_integer(model, "count", 0)), count_at(model, "elements").text,
        q_json_real(model, "bits_per_weight", 0));
}

static void print_tensor(const struct q_json *tensor) {
    struct q_buffer text = {0};
    add_list(&text, q_json_get(tensor, "shape"));
    say("%s in %s", q_json_text(tensor, "tensor", ""), q_json_text(tensor, "file", ""));
    say("  shape   %s %s, %s elements", q_json_text(tensor, "dtype", ""), q_buffer_text(&text),
        count_at(tensor, "elements").text);
    say("  stored  %s as %s, %.2f bits per weight", size_at(tensor, "stored_bytes").text,
        q_json_text(tensor, "codec", ""), q_json_real(tensor, "bits_per_weight", 0));
    say("  range   %s to %s, rms %s", number_at(tensor, "min").text, number_at(tensor, "max").text,
        number_at(tensor, "rms").text);
    say("  counts  %s zeros, %s NaN or infinite", count_at(tensor, "zeros").text,
        count_at(tensor, "non_finite").text);
    q_buffer_clear(&text);
    Q_JSON_EACH (value, q_json_get(tensor, "first_values")) {
        double number;
        if (q_parse_real(value->text, &number))
            q_buffer_printf(&text, " %11.5g", number);
        else
            q_buffer_printf(&text, " %11s", "non-finite");
    }
    say("  first  %s", q_buffer_text(&text));
    q_buffer_free(&text);
}

static void print_comparison(const struct q_json *found) {
    say_verdict(q_json_text(found, "verdict", ""), "%s: %s", q_json_text(found, "diagnosis", ""),
                q_json_text(found, "detail", ""));
    if (!q_json_get(found, "mse")) return;
    say("  cosine %.9f, gain %s, MSE %s, largest error %s", q_json_real(found, "cosine", 0),
        number_at(found, "gain").text, number_at(found, "mse").text,
        number_at(found, "max_abs_error").text);
    say("  worst row %s, with relative MSE %s", q_json_text(found, "worst_row", "-"),
        number_at(found, "worst_row_relative_mse").text);
}

static void show_tensor(struct client *client, struct request *request) {
    const struct q_json *tensor = must(client, request_run(client, request));
    if (client->json) {
        q_put_tree(&client->output, NULL, tensor);
        return;
    }
    print_tensor(tensor);
    if (!q_json_get(tensor, "against")) return;
    print_tensor(q_json_get(tensor, "against"));
    print_comparison(q_json_get(tensor, "comparison"));
}

static enum exit_status inspect(struct client *client) {
    const char *model = model_path(client, client->words[0]),
               *against = option_value(client, "against");
    if (against) against = model_path(client, against);
    struct request request;
    request_begin(client, &request, "inspect");
    q_put_text(&request.params, "model", model);
    q_put_text(&request.params, "tensor", client->words[1]);
    q_put_text(&request.params, "against", against);
    (client->words[1] ? show_tensor
     : client->json   ? list_model_as_json
                      : list_model)(client, &request);
    return EXIT_FINE;
}

const struct command command_inspect = {
    .name = "inspect",
    .arguments = "MODEL [TENSOR]",
    .summary = "list a model's tensors, or look into one",
    .least_words = 1,
    .most_words = 2,
    .options = "against",
    .description =
        "Lists a model's tensors with their true bits per weight. With TENSOR, reads that one and\n"
        "shows its range, counts and first values.",
    .examples = "  qctl inspect smol.qz\n"
                "  qctl inspect original/ model.norm.weight --against converted/\n",
    .run = inspect};
