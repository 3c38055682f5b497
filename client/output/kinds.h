/* A dry run's lists of tensors, with one line for each kind of tensor across the layers. */
#pragma once

#include "common/json_tree.h"

/* `rows` are an estimate's remarks or choices, and `name_key` is the member that names each. */
void print_by_kind(const struct q_json *rows, const char *name_key);
