/* The figures of a whole model, added up from its tensors in the order of the plan. */
#pragma once

#include "common/json_write.h"
#include "workers/judge/result.h"

enum { Q_MOST_SUBSTITUTIONS = 64 }; /* more than the codecs can make */

struct q_totals {
    struct q_sums weights;
    struct q_sums everything; /* also integers, positions and masks */
    uint64_t compared_tensors;
    bool has_mismatch; /* a NaN or an infinity on one side only */
    struct q_substitution {
        struct q_label asked, written;
        uint64_t tensors;
    } substitutions[Q_MOST_SUBSTITUTIONS];
    size_t substitution_count;
};

void q_totals_add(struct q_totals *totals, const struct q_item *planned,
                  const struct q_result *result, const struct q_findings *found);
/* The members "relative_mse", "cosine", "compared_tensors" and "substitutions". */
void q_totals_write(const struct q_totals *totals, struct q_writer *writer);
