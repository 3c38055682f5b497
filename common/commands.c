#include "common/commands.h"

#include <string.h>

#include "common/numbers.h"

const struct q_command q_commands[] = {
#define Q_JOB_KIND(id, ...) {.name = #id, .is_job_kind = true, .submits = true, __VA_ARGS__},
#define Q_COMMAND(id, ...) {.name = #id, __VA_ARGS__},
#include "common/command_table.h"
};

const size_t q_command_count = Q_COUNT(q_commands);

const struct q_command *q_command_named(const char *name) {
    Q_EACH_COMMAND (command)
        if (strcmp(command->name, name) == 0) return command;
    return NULL;
}

const char *q_command_kind(const struct q_command *command) {
    return command->kind ? command->kind : command->name;
}

const struct q_command *q_job_kind_named(const char *name, struct q_error *err) {
    const struct q_command *kind = q_command_named(name);
    if (kind && kind->is_job_kind) return kind;

    struct q_buffer names = {0};
    Q_EACH_COMMAND (command)
        if (command->is_job_kind)
            q_buffer_printf(&names, "%s%s", names.length ? ", " : "", command->name);
    q_error_set(err, Q_INVALID, "there is no job kind \"%.200s\"; use one of: %s", name,
                q_buffer_text(&names));
    q_buffer_free(&names);
    return NULL;
}

size_t q_job_path_count(const struct q_command *kind) {
    return (size_t)kind->has_reference + kind->has_candidate + kind->writes;
}

const char *q_job_second_path(const struct q_command *kind) {
    if (q_job_path_count(kind) < 2) return NULL;
    return kind->writes ? "destination" : "candidate";
}
