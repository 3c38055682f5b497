/* The daemon's metrics in Prometheus' text format. */
#pragma once

#include "common/json_tree.h"

/* How the text always starts. */
#define PROMETHEUS_START "# HELP quantd_up "

/* `metrics` is the method's result, or NULL if the daemon is not up. */
void add_prometheus_text(struct q_buffer *out, const struct q_json *metrics);
