#include "client/commands.h"
#include "client/print.h"
#include "client/table.h"

static void add_place(struct q_buffer *out, const struct q_json *row) {
    if (q_json_get(row, "refusal"))
        q_buffer_add_text(out, q_json_text(row, "refusal", ""));
    else
        add_list(out, q_json_get(row, "at"));
}

static enum exit_status run_selftest(struct client *client) {
    static const struct column columns[] = {{"case", "case"},
                                            {"verdict", "verdict"},
                                            {"expected", "expected", CELL_PRECISE},
                                            {"found", "found", CELL_PRECISE},
                                            {"weight_scale", "weight scale", CELL_PRECISE},
                                            {"activation_scale", "act. scale", CELL_PRECISE},
                                            {"tolerance", "allowed", CELL_ERROR},
                                            {"largest_difference", "largest diff.", CELL_ERROR},
                                            {.heading = "at", .add = add_place},
                                            {0}};
    struct request request;
    request_begin(client, &request, "selftest");
    const struct q_json *result = print_rows(client, &request, columns);
    const bool failed = q_json_integer(result, "failed", 1);
    if (!client->json)
        say_verdict(failed ? "fail" : "pass", "%s of %s cases failed, with %s kernels",
                    count_at(result, "failed").text, count_at(result, "count").text,
                    q_json_text(result, "kernels", ""));
    return failed ? EXIT_VERIFICATION_FAILED : EXIT_FINE;
}

const struct command command_selftest = {.name = "selftest",
                                         .arguments = "",
                                         .summary = "test the matmul kernels on this machine",
                                         .description =
                                             "Runs the quantized matmul kernels on cases with "
                                             "known answers, which takes a few seconds.\n"
                                             "Exits with 1 if any fails.",
                                         .examples = "  qctl selftest\n",
                                         .run = run_selftest};
