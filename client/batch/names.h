/* The paths in a batch file, and the {placeholders} in them. */
#pragma once

#include "client/batch/jobs.h"

/* Replaces {model} and each {option} with the job's own. In capitals, so is the value. */
const char *fill_placeholders(struct client *client, const struct batch_job *job, const char *text);
/* A relative path starts at the batch file's folder. An hf:// name stays as it is. */
const char *locate_path(struct client *client, const struct batch *batch, const char *text);
/* The last part of a path or an hf:// name, without a revision or the suffix of a model's file. */
const char *short_name(struct client *client, const char *path);
bool takes_path(const struct q_option *option);
