#include "common/checksum.h"

#define XXH_STATIC_LINKING_ONLY /* for the size of its state */
#include <xxhash.h>
#ifdef Q_XXHASH_DISPATCH
#include <xxh_x86dispatch.h> /* redirects the calls below to the library's AVX2 code */

/* The library picks its code at the first call, without a lock. */
__attribute__((constructor)) static void choose_before_threads_start(void) {
    static const char long_enough_to_dispatch[1024];
    volatile uint64_t unused = q_checksum(long_enough_to_dispatch, sizeof long_enough_to_dispatch);
    (void)unused;
}
#endif

uint64_t q_checksum(const void *bytes, size_t length) {
    return XXH3_64bits(bytes, length);
}

uint64_t q_checksum_chain(uint64_t so_far, const void *bytes, size_t length) {
    return XXH3_64bits_withSeed(bytes, length, so_far);
}

_Static_assert(sizeof(XXH3_state_t) <= sizeof(struct q_running_checksum), "the state must fit");

void q_checksum_begin(struct q_running_checksum *running) {
    XXH3_64bits_reset((XXH3_state_t *)running);
}

void q_checksum_add(struct q_running_checksum *running, const void *bytes, size_t length) {
    XXH3_64bits_update((XXH3_state_t *)running, bytes, length);
}

uint64_t q_checksum_end(const struct q_running_checksum *running) {
    return XXH3_64bits_digest((const XXH3_state_t *)running);
}
