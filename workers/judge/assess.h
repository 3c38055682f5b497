/* From an item's sums to its result: metrics, a diagnosis, and the request's gates. */
#pragma once

#include "workers/judge/result.h"

double q_cosine_of(const struct q_sums *sums);

/* `opinion` is optional. */
void q_result_of(struct q_result *result, const struct q_item *item,
                 const struct q_item_total *total, const struct q_opinion *opinion,
                 const struct q_request *request);
