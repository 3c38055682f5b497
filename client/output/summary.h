/* What a job came to, for people. */
#pragma once

#include "common/json_tree.h"

/* Leads with the verdict, and ends with the worst tensors. */
void print_summary(const struct q_json *job);
void print_notes(const struct q_json *holder);
/* The job's destination or, if `figures` lists several files, words in `text` that name them. */
const char *output_name(const struct q_json *job, const struct q_json *figures,
                        struct q_buffer *text);
/* ", 6.27 bits per weight", of a summary or an estimate; nothing if it holds no weights. */
void add_density(struct q_buffer *out, const struct q_json *figures);
