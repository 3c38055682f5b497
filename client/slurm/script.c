#include "client/slurm/script.h"

#include <string.h>

#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/job/shell.h"

static void add_variable(struct q_buffer *out, const char *name, const char *value) {
    q_buffer_printf(out, "%s=", name);
    add_shell_word(out, value);
    q_buffer_add_text(out, "\n");
}

/* Slurm reads a log's whole path as a pattern, and one with a backslash cannot be written. */
static void add_log_pattern(const struct submission *submission, struct q_buffer *out) {
    struct q_buffer pattern = {0};
    if (strchr(submission->directory, '\\'))
        client_fail_with(submission->client, Q_INVALID,
                         "%s: Slurm cannot write logs under a name with a backslash; name another "
                         "directory with --parts",
                         submission->directory);
    for (const char *at = submission->directory; *at; at++)
        q_buffer_printf(&pattern, *at == '%' ? "%c%%" : "%c", *at);
    add_variable(out, "logs", q_buffer_text(&pattern));
    q_buffer_free(&pattern);
}

static void add_submitter(const struct submission *submission, struct q_buffer *out) {
    q_buffer_add_text(out, "submit() {\n"
                           "    step=$1\n"
                           "    shift\n"
                           "    sbatch --parsable --ignore-pbs --requeue --open-mode=append "
                           "--chdir=\"$parts\" \\\n"
                           "        --job-name=\"quantd-$step\"");
    EACH_GIVEN (given, submission->client)
        if (strcmp(given->option->name, "sbatch") == 0) add_shell_argument(out, given->value);
    q_buffer_add_text(out, " \"$@\" \"$0\" \"$step\"\n}\n\n");
}

static void add_assembly(const struct submission *submission, struct q_buffer *out) {
    q_buffer_add_text(
        out,
        "assemble)\n"
        "    # SQLite is not safe on NFS, so a node with no daemon keeps one on its own disk.\n"
        "    own=\n"
        "    if ! \"$qctl\" status >/dev/null 2>&1; then\n"
        "        own=$(mktemp -d)\n"
        "        unset QUANTD_SOCKET\n"
        "        export XDG_STATE_HOME=\"$own\" XDG_RUNTIME_DIR=\"$own\"\n"
        "    fi\n"
        "    status=0\n"
        "    \"$qctl\" assemble \"$parts\" --json >\"$parts/result.new\" || status=$?\n"
        "    if [ -n \"$own\" ]; then\n"
        "        \"$qctl\" shutdown >/dev/null && cp \"$own\"/quantd/quantd.db* \"$parts\"\n"
        "        rm -rf \"$own\"\n"
        "    fi\n");
    if (submission->is_own_directory)
        q_buffer_add_text(
            out,
            "    [ \"$status\" != 0 ] || find \"$parts\" -name 'part-*' ! -name '*.log' -delete\n");
    q_buffer_add_text(out, "    mv \"$parts/result.new\" \"$parts/result.json\"\n"
                           "    exit \"$status\"\n"
                           "    ;;\n");
}

void add_slurm_script(const struct submission *submission, struct q_buffer *out) {
    struct client *client = submission->client;
    const char *self = must(client, q_path_resolve(&client->arena, "/proc/self/exe", &client->err));
    q_buffer_add_text(out, "#!/bin/sh\n"
                           "# Written by `qctl slurm`. Run it to submit the job; running it again "
                           "redoes what is left.\n"
                           "set -eu\n");
    add_variable(out, "qctl", self);
    add_variable(out, "parts", submission->directory);
    add_log_pattern(submission, out);
    const char *socket = option_path(client, "socket");
    if (socket) add_variable(out, "export QUANTD_SOCKET", socket);
    q_buffer_printf(out, "tasks=%d\n\n", (int)submission->tasks);
    add_submitter(submission, out);
    q_buffer_add_text(out, "case ${1-} in\npart)\n    exec ");
    add_job_command(submission->job, self, out);
    q_buffer_add_text(out,
                      " \\\n        --parts \"$parts\" --part \"$SLURM_ARRAY_TASK_ID/$tasks\"\n"
                      "    ;;\n");
    add_assembly(submission, out);
    q_buffer_add_text(
        out, "*)\n"
             "    mkdir -p \"$parts\"\n"
             "    rm -f \"$parts/result.json\" \"$parts\"/quantd.db*\n"
             "    array=$(submit part --array=\"1-$tasks\" --output=\"$logs/part-%a.log\")\n"
             "    # With --clusters the id is ID;CLUSTER, and means nothing on any other cluster.\n"
             "    cluster=\n"
             "    case $array in *\\;*) cluster=${array#*;} ;; esac\n"
             "    array=${array%%;*}\n"
             "    # After any ending, so that it can say which parts are not done.\n"
             "    last=$(submit assemble --dependency=\"afterany:$array\" "
             "--output=\"$logs/assemble.log\" \\\n"
             "        ${cluster:+\"--clusters=$cluster\"}) ||\n"
             "        { scancel ${cluster:+\"--clusters=$cluster\"} \"$array\" && exit 2; }\n"
             "    echo \"$array ${last%%;*}${cluster:+ $cluster}\"\n"
             "    ;;\n"
             "esac\n");
}
