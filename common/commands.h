/* The commands in command_table.h. A job kind is a command that the daemon knows too. */
#pragma once

#include "common/memory.h"

struct q_command {
    const char *name;
    const char *arguments, *summary, *description, *examples; /* for help */
    const char *heading; /* in help, of the group that starts with this command; or NULL */
    const char *kind;    /* if it is a job kind's second name, which insists on a codec */
    size_t least_words, most_words; /* not for job kinds, whose words are their paths */
    bool is_job_kind;
    bool submits;   /* it takes the options of every job, as each job kind does */
    bool wraps_job; /* its words are a job's command */
    bool never_starts_daemon;

    /* A job kind has one or two of these paths, in this order. Damage in a reference stops the job.
     * Damage in a candidate is what the job is there to find. */
    bool has_reference, has_candidate, writes;
    bool runs_in_parts;
    bool only_measures; /* its results have no faults, unless a gate is given */
    bool runs_model;    /* and has no result for each tensor */
};

extern const struct q_command q_commands[];
extern const size_t q_command_count;

#define Q_EACH_COMMAND(command)                                                                    \
    for (const struct q_command *(command) = q_commands; (command) < q_commands + q_command_count; \
         (command)++)

/* NULL if there is none. */
const struct q_command *q_command_named(const char *name);
/* The name of the job kind that the command records, or else its own. */
const char *q_command_kind(const struct q_command *command);
/* The error lists the kinds. */
const struct q_command *q_job_kind_named(const char *name, struct q_error *err);

size_t q_job_path_count(const struct q_command *kind);
/* The protocol's name for a job's second path: "destination", "candidate", or NULL for none. */
const char *q_job_second_path(const struct q_command *kind);
