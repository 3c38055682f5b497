/* Known-answer tests of the matmul kernels, for `qctl selftest`. The cases are those of
 * ktransformers and mlx-native, each with its own quantizer, and some with mixed signs. */
#pragma once

#include "workers/scratch.h"

struct q_case {
    char name[64];
    bool passed;
    double expected, found; /* the first output; NaN for a case that must be refused */
    double largest_difference, tolerance;
    size_t row, column;                   /* of the largest difference */
    float weight_scale, activation_scale; /* the first of each; NaN where there is none */
    const char *refusal;
};

struct q_selftest {
    struct q_scratch scratch;
    /* False stops the run. */
    bool (*report)(void *context, const struct q_case *result, struct q_error *err);
    void *context;
};

bool q_selftest_int4(struct q_selftest *test, struct q_error *err);
bool q_selftest_affine(struct q_selftest *test, struct q_error *err);

/* For those two. */

static inline void q_case_compare(struct q_case *result, size_t row, size_t column, double expected,
                                  double found) {
    const double difference = expected > found ? expected - found : found - expected;
    if (row == 0 && column == 0) {
        result->expected = expected;
        result->found = found;
    }
    /* A NaN is the largest of all, and stays so. */
    if (difference <= result->largest_difference || __builtin_isnan(result->largest_difference))
        return;
    result->largest_difference = difference;
    result->row = row;
    result->column = column;
}
