/* A batch, for people. */
#pragma once

#include "common/json_tree.h"

/* Each takes the object that --json would print. */
void print_batch_plan(const struct q_json *plan);
void print_batch_outcome(const struct q_json *outcome);
