/* cmocka, and seeded random numbers, for the C tests. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/floats.h"

struct rng {
    uint64_t seed, drawn;
};

static inline uint64_t rng_next(struct rng *rng) {
    return q_split_mix(rng->seed, rng->drawn++);
}

static inline size_t rng_below(struct rng *rng, size_t limit) {
    return rng_next(rng) % limit;
}

static inline void rng_fill(struct rng *rng, void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)rng_next(rng);
}

/* Bell-shaped, with a deviation of about 1. */
static inline float rng_bell(struct rng *rng) {
    const uint64_t bits = rng_next(rng);
    return ((float)(bits & 0xfffff) + (float)(bits >> 20 & 0xfffff) + (float)(bits >> 44)) *
               0x1p-19F -
           3;
}

#define assert_near(found, expected, tolerance)                                                    \
    do {                                                                                           \
        const double found_ = (found), expected_ = (double)(expected);                             \
        if (!(fabs(found_ - expected_) <= (tolerance)*fabs(expected_)))                            \
            fail_msg("%s is %.17g, not %.17g", #found, found_, expected_);                         \
    } while (0)
