/* The one checksum: 64-bit XXH3. It finds accidents; it is no defence against forgery. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t q_checksum(const void *bytes, size_t length);
/* Continues a chain that starts at 0, with the checksum so far as the seed. */
uint64_t q_checksum_chain(uint64_t so_far, const void *bytes, size_t length);
