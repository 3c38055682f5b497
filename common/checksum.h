/* The one checksum: 64-bit XXH3. It finds accidents; it is no defence against forgery. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t q_checksum(const void *bytes, size_t length);
/* Continues a chain that starts at 0, with the checksum so far as the seed. */
uint64_t q_checksum_chain(uint64_t so_far, const void *bytes, size_t length);

/* q_checksum of bytes that come in pieces. */
struct q_running_checksum {
    _Alignas(64) uint8_t state[576];
};

void q_checksum_begin(struct q_running_checksum *running);
void q_checksum_add(struct q_running_checksum *running, const void *bytes, size_t length);
uint64_t q_checksum_end(const struct q_running_checksum *running);
