#include "client/commands/commands.h"
#include "client/core/rpc.h"
#include "client/output/print.h"

static void print_gpus(const struct q_json *status) {
    if (q_json_get(status, "why_no_gpu"))
        say("  gpu       none: %s", q_json_text(status, "why_no_gpu", ""));
    Q_JSON_EACH (gpu, q_json_get(status, "gpus")) {
        if (q_json_integer(gpu, "memory_bytes", 0))
            say("  %-9s %s, %s, through %s", q_json_text(gpu, "device", ""),
                q_json_text(gpu, "name", ""), size_at(gpu, "memory_bytes").text,
                q_json_text(gpu, "platform", ""));
        else
            say("  %-9s %s", q_json_text(gpu, "device", ""), q_json_text(gpu, "name", ""));
        if (q_json_get(gpu, "retry_seconds"))
            say("            out for now, until a job wants it in %.0f s or later: %s",
                q_json_real(gpu, "retry_seconds", 0), q_json_text(gpu, "trouble", ""));
        else if (q_json_get(gpu, "trouble"))
            say("            out until quantd is reloaded: %s", q_json_text(gpu, "trouble", ""));
        else
            say("            %s, load %.0f%%, holding %s, %s chunks done",
                q_json_text(gpu, "state", ""), 100 * q_json_real(gpu, "load", 0),
                size_at(gpu, "held_bytes").text, count_at(gpu, "chunks").text);
    }
    Q_JSON_EACH (entry, q_json_get(status, "gpu_environment"))
        say("            the daemon was started with %s", entry->text);
}

static void print_status(const struct q_json *status) {
    say("quantd %s is running: process %s, up %s", q_json_text(status, "version", ""),
        q_json_text(status, "pid", ""),
        q_time_label(q_json_real(status, "uptime_seconds", 0)).text);
    say("  socket    %s", q_json_text(status, "socket", ""));
    if (q_json_get(status, "group"))
        say("  serves    the group %s", q_json_text(status, "group", ""));
    const struct q_json *roots = q_json_get(status, "roots");
    if (roots && !roots->count) say("  roots     none yet, so every job is refused");
    Q_JSON_EACH (root, roots)
        say("  %-9s %s", root == q_json_first(roots) ? "roots" : "", root->text);
    say("  database  %s", q_json_text(status, "database", ""));
    if (q_json_get(status, "database_trouble"))
        say("            NOT IN USE: %s", q_json_text(status, "database_trouble", ""));
    say("  workers   %s on the CPU, with %s kernels", q_json_text(status, "threads", ""),
        q_json_text(status, "kernels", ""));
    print_gpus(status);
    const struct q_json *memory = q_json_get(status, "memory");
    say("  memory    %s of %s held for whole tensors, %s waiting",
        size_at(memory, "held_bytes").text, size_at(memory, "limit_bytes").text,
        count_at(memory, "waiting").text);
    say("  jobs      %s running, %s queued, %s paused", count_at(status, "running").text,
        count_at(status, "queued").text, count_at(status, "paused").text);
    Q_JSON_EACH (job, q_json_get(status, "running_jobs"))
        say("            job %s, %s: %s of %s", q_json_text(job, "job", ""),
            q_json_text(job, "kind", ""), size_at(job, "bytes_done").text,
            size_at(job, "bytes_total").text);
}

enum exit_status run_status(struct client *client) {
    struct request request;
    request_begin(client, &request, "status");
    const struct q_json *status = must(client, request_run(client, &request));
    if (client->json)
        q_put_tree(&client->output, NULL, status);
    else
        print_status(status);
    return EXIT_FINE;
}
