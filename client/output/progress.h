/* The progress bar, on standard error and only if that is a terminal. With --events, the
 * same as lines of JSON. */
#pragma once

#include "common/json_tree.h"

/* Zeroed for each job. */
struct progress {
    const char *prefix; /* optional */
    double since, bytes_then, rate;
    bool told_paused;
};

/* An on_progress. Its context is a struct progress. */
void progress_show(void *context, const struct q_json *event);
/* A bar after `label`, or with a total of 0 the label alone. */
void progress_draw(struct progress *progress, const char *label, double done, double total);
/* Says why the wait may be long. */
void progress_notice(const char *text);
void progress_clear(void);
