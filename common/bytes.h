/* Numbers and strings in binary files: little-endian words and LEB128 varints. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "common/memory.h"

/* Tensor data is little-endian too, and the kernels read it in place. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "quantd needs a little-endian processor");

static inline uint64_t q_load(const void *bytes, size_t width) {
    uint64_t value = 0;
    memcpy(&value, bytes, width);
    return value;
}

static inline void q_store(void *bytes, uint64_t value, size_t width) {
    memcpy(bytes, &value, width);
}

/* Gives the end of what it wrote. */
uint8_t *q_put_varint(uint8_t *out, uint64_t value);
void q_add_varint(struct q_buffer *out, uint64_t value);
/* A varint length, then the bytes. */
void q_add_string(struct q_buffer *out, const char *text);

/* Reads untrusted bytes. A read past the end sets `overrun` and gives zero or NULL, as does every
 * read after it, so a parser checks once per record. */
struct q_cursor {
    const uint8_t *at;
    size_t left;
    bool overrun;
};

const uint8_t *q_take(struct q_cursor *cursor, uint64_t length);
uint64_t q_take_word(struct q_cursor *cursor, size_t width);
uint64_t q_take_varint(struct q_cursor *cursor);
/* Not NUL-terminated. */
const char *q_take_string(struct q_cursor *cursor, size_t *length);
