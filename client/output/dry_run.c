#include "client/output/dry_run.h"

#include "client/output/kinds.h"
#include "client/output/print.h"
#include "client/output/summary.h"

static void print_divergence(const struct q_json *choices) {
    double sum = 0;
    Q_JSON_EACH (choice, choices)
        sum += q_json_real(choice, "divergence", 0);
    if (sum > 0)
        say("  loses    a KL divergence of about %.2g, less what error feedback saves", sum);
}

void print_dry_run(const struct q_json *estimate) {
    const bool is_approximate = q_json_flag(estimate, "output_is_estimate");
    const double output = q_json_real(estimate, "output_bytes", 0),
                 input = q_json_real(estimate, "input_bytes", 0);
    say("Dry run of %s: nothing was written", q_json_text(estimate, "kind", ""));
    say("  tensors  %s, with %s weights in %s", count_at(estimate, "tensors").text,
        count_at(estimate, "elements").text, size_at(estimate, "source_bytes").text);
    say("  reads    %s", size_at(estimate, "input_bytes").text);
    if (q_json_get(estimate, "output_bytes")) {
        const double free_bytes = q_json_real(estimate, "disk_free_bytes", 0);
        struct q_buffer name = {0};
        struct q_buffer density = {0};
        add_density(&density, estimate);
        if (q_json_get(estimate, "block"))
            q_buffer_printf(&density, ", blocks of %s columns", count_at(estimate, "block").text);
        say("  writes   %s%s (%.1f%%%s) to %s", is_approximate ? "about " : "",
            size_at(estimate, "output_bytes").text, 100 * output / input, q_buffer_text(&density),
            output_name(estimate, estimate, &name));
        q_buffer_free(&density);
        q_buffer_free(&name);
        if (q_json_get(estimate, "relative_mse"))
            say("  loses    a relative MSE of about %.2e",
                q_json_real(estimate, "relative_mse", 0));
        print_divergence(q_json_get(estimate, "choices"));
        say("  disk     %s at most, of %s free%s", size_at(estimate, "disk_bytes").text,
            size_at(estimate, "disk_free_bytes").text,
            output > free_bytes ? ": it will not fit" : "");
    }
    say("  memory   about %s", size_at(estimate, "memory_bytes").text);
    print_notes(estimate);
    print_by_kind(q_json_get(estimate, "remarks"), "tensor");
    print_by_kind(q_json_get(estimate, "choices"), "match");
}
