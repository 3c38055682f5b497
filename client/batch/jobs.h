/* The jobs that a batch file stands for. */
#pragma once

#include "client/batch/step.h"

/* One job, in the terms of a command line. Its paths are absolute. */
struct batch_job {
    const char *place; /* "release.yaml:12" */
    const char *name;  /* of its step, or NULL */
    const struct q_command *kind;
    const char *source;  /* NULL for a kind that takes one model */
    const char *subject; /* what it writes, or what it judges */
    const char *title;   /* the subject as the file spells it */
    const char *model;   /* the short name that {model} stands for */
    struct given_option *given;
    size_t given_count;
    struct values after; /* the names of steps */
};

struct batch {
    const char *path, *report;
    struct batch_job *jobs;
    size_t job_count;
};
