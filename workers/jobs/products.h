/* Matrix products straight from packed codes, and what `verify --matmul` makes of them. */
#pragma once

#include "workers/jobs/plan.h"

/* out[m][n] is row m of x times row n of the weights. 4-bit codes with a zero point of 8 meet
 * activations that are quantized to int8; weights with biases meet them as they are. Refuses a
 * shape that the kernels cannot take. Uses Q_ROOM_THIRD. */
bool q_multiply_packed(const struct q_packed *weights, const float *x, size_t x_rows, float *out,
                       struct q_scratch *scratch, struct q_error *err);

/* Multiplies a chunk of each side by the same seeded activations, if the chunk is whole rows. */
bool q_measure_products(struct q_chunk chunk, const struct q_values *a, const struct q_values *b,
                        struct q_row_sums *products, struct q_scratch *scratch,
                        struct q_error *err);
