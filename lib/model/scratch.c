#include "lib/model/scratch.h"

#include <zstd.h>

/* AddressSanitizer then reports a block that is used after its release. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

struct q_buffer *q_scratch_buffer(struct q_scratch *scratch, struct q_error *err) {
    if (scratch->depth == Q_SCRATCH_DEPTH) {
        q_error_set(err, Q_LIMIT, "a tensor is made through too many layers of other tensors");
        return NULL;
    }
    struct q_buffer *block = &scratch->blocks[scratch->depth++];
    ASAN_UNPOISON_MEMORY_REGION(block->data, block->capacity);
    return block;
}

void *q_scratch_alloc(struct q_scratch *scratch, size_t size, struct q_error *err) {
    struct q_buffer *block = q_scratch_buffer(scratch, err);
    return block ? q_reserve_aligned(block, size, err) : NULL;
}

void q_scratch_release(struct q_scratch *scratch, size_t mark) {
    while (scratch->depth > mark) {
        scratch->depth--;
        ASAN_POISON_MEMORY_REGION(scratch->blocks[scratch->depth].data,
                                  scratch->blocks[scratch->depth].capacity);
    }
}

void q_scratch_reset(struct q_scratch *scratch) {
    q_scratch_release(scratch, 0);
    scratch->wholes = NULL;
}

bool q_scratch_stream_coder(struct q_scratch *scratch, struct q_error *err) {
    if (!scratch->stream_coder) scratch->stream_coder = ZSTD_createCCtx();
    if (!scratch->stream_coder) return q_fail(err, Q_NO_MEMORY, "out of memory for zstd");
    ZSTD_CCtx_reset(scratch->stream_coder, ZSTD_reset_session_and_parameters);
    return true;
}

bool q_scratch_stream_decoder(struct q_scratch *scratch, struct q_error *err) {
    if (!scratch->stream_decoder) scratch->stream_decoder = ZSTD_createDCtx();
    if (!scratch->stream_decoder) return q_fail(err, Q_NO_MEMORY, "out of memory for zstd");
    ZSTD_DCtx_reset(scratch->stream_decoder, ZSTD_reset_session_only);
    return true;
}

bool q_zstd_set(struct ZSTD_CCtx_s *coder, int parameter, int value, struct q_error *err) {
    const size_t status = ZSTD_CCtx_setParameter(coder, (ZSTD_cParameter)parameter, value);
    if (!ZSTD_isError(status)) return true;
    return q_fail(
        err, Q_UNSUPPORTED,
        "zstd %s refuses the value %d for its parameter %d (%s); use zstd " ZSTD_VERSION_STRING
        ", which quantd was built with, or build quantd again",
        ZSTD_versionString(), value, parameter, ZSTD_getErrorName(status));
}

void q_scratch_trim_stream_decoder(struct q_scratch *scratch, size_t most) {
    if (ZSTD_sizeof_DCtx(scratch->stream_decoder) <= most) return;
    ZSTD_freeDCtx(scratch->stream_decoder);
    scratch->stream_decoder = NULL;
}

void q_scratch_free(struct q_scratch *scratch) {
    for (size_t i = 0; i < Q_SCRATCH_DEPTH; i++)
        q_buffer_free(&scratch->blocks[i]);
    for (size_t i = 0; i < Q_BANDS_KEPT; i++)
        q_band_hold_free(&scratch->bands[i]);
    ZSTD_freeCCtx(scratch->entropy_coder);
    ZSTD_freeCCtx(scratch->match_coder);
    ZSTD_freeCCtx(scratch->stream_coder);
    ZSTD_freeDCtx(scratch->decoder);
    ZSTD_freeDCtx(scratch->stream_decoder);
    *scratch = (struct q_scratch){.kernels = scratch->kernels};
}
