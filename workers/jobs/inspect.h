/* Describing a model, or one tensor in depth. Blocks, and uses no worker. */
#pragma once

#include <stdatomic.h>

#include "common/json_write.h"
#include "workers/formats/model.h"

/* Each of these adds members to a JSON object. */

void q_inspect_model(const struct q_model *model, struct q_writer *writer);
void q_inspect_entry(const struct q_tensor *tensor, struct q_writer *writer);

/* Reads the whole tensor, and with `against` its namesake there. Gives up once `abandoned` is set.
 */
bool q_inspect_tensor(const struct q_model *model, const char *name, const struct q_model *against,
                      const struct q_kernels *kernels, const atomic_bool *abandoned,
                      struct q_writer *writer, struct q_error *err);
