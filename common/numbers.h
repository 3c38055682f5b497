/* Checked arithmetic and strict number parsing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define Q_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define Q_KIB ((size_t)1 << 10)
#define Q_MIB ((size_t)1 << 20)

static inline uint64_t q_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t q_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t q_divide_up(uint64_t a, uint64_t b) {
    return a / b + (a % b != 0);
}

/* For qsort. */
static inline int q_order(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

/* False on overflow. */
static inline bool q_add(uint64_t a, uint64_t b, uint64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool q_multiply(uint64_t a, uint64_t b, uint64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

/* True when all of `text` is one decimal integer from `least` to `most`. */
bool q_parse_integer(const char *text, int64_t least, int64_t most, int64_t *value);
/* The same, but it also takes 4.0, as some tools write 4. */
bool q_parse_whole(const char *text, int64_t least, int64_t most, int64_t *value);
/* True when all of `text` is one finite number. */
bool q_parse_real(const char *text, double *value);
/* The same for a size such as "1000", "4GB" or "1.5 GiB". */
bool q_parse_size(const char *text, int64_t *bytes);
