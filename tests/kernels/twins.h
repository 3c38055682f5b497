/* Each test here runs a vector kernel beside its plain C twin. */
#pragma once

#include "kernels/floats.h"
#include "tests/support/testing.h"

struct twins {
    struct q_kernels plain, vector;
};

/* Skips the test on a processor with no vector kernels. */
static inline struct twins twins_or_skip(void) {
    if (!q_cpu_features()) skip();
    return (struct twins){q_kernels_for(0), q_kernels_for(q_cpu_features())};
}

/* Runs `call` with `kernel` and `out` set to each twin's. Comparing the whole buffers afterwards
 * also catches a write past the end. */
#define ASSERT_TWINS_AGREE(twins, size, call)                                                      \
    do {                                                                                           \
        _Alignas(8) uint8_t outputs[2][size];                                                      \
        memset(outputs, 0xa5, sizeof outputs);                                                     \
        for (int twin = 0; twin < 2; twin++) {                                                     \
            const struct q_kernels *kernel = twin ? &(twins).vector : &(twins).plain;              \
            uint8_t *out = outputs[twin];                                                          \
            call;                                                                                  \
        }                                                                                          \
        assert_memory_equal(outputs[0], outputs[1], size);                                         \
    } while (0)
