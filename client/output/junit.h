/* Results as JUnit XML: a suite for each job, and a case for each result. */
#pragma once

#include <stdio.h>

#include "common/json_tree.h"

struct junit {
    struct q_buffer *collected; /* optional: takes the XML, in place of standard output */
    bool has_several;           /* suites, whose names must then differ */

    bool started;
    /* Of the open suite. Its counts come first in the XML, so its cases wait in a file. */
    const struct q_json *job;
    struct q_buffer name;
    FILE *cases;
    uint64_t tests, failures, errors;
    bool out_of_memory;
};

/* The job must last until its suite ends. */
bool junit_begin_suite(struct junit *report, const struct q_json *job, struct q_error *err);
/* An on_rows. Its context is the report. */
void junit_add_cases(void *context, const struct q_json *results);
/* Prints the suite. `verdict` is NULL for a job that has reached none. */
bool junit_end_suite(struct junit *report, const char *verdict, struct q_error *err);
void junit_end(struct junit *report);
