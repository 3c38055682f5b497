#include "lib/codecs/plane.h"

#define ZSTD_STATIC_LINKING_ONLY /* for the literal compression switch */
#include <zstd.h>
#include <zstd_errors.h>

#include "common/numbers.h"

enum kind { RAW, CONSTANT, FRAME };
enum { LENGTH_BYTES = 3, FRAME_PREFIX = 1 + LENGTH_BYTES, SHORTEST_FRAME = 32 };

/* Estimates from a sample how often two bytes are equal. In noise that is 1 time in 256. */
static bool resembles_noise(const uint8_t *bytes, size_t length) {
    enum { RUNS = 32, RUN = 32, SAMPLE = RUNS * RUN };
    if (length < SAMPLE) return false;
    uint16_t seen[256] = {0};
    size_t equal_pairs = 0;
    for (size_t run = 0; run < RUNS; run++)
        for (size_t i = 0; i < RUN; i++)
            equal_pairs += seen[bytes[run * (length / RUNS) + i]]++;
    const size_t in_noise = SAMPLE * (SAMPLE - 1) / 2 / 256;
    return equal_pairs < in_noise + in_noise / 8;
}

static bool open_coders(struct q_scratch *scratch, struct q_error *err) {
    if (!scratch->match_coder) scratch->match_coder = ZSTD_createCCtx();
    if (!scratch->entropy_coder) scratch->entropy_coder = ZSTD_createCCtx();
    if (!scratch->match_coder || !scratch->entropy_coder)
        return q_fail(err, Q_NO_MEMORY, "out of memory");
    /* At the lowest level zstd looks for next to no matches, which leaves its Huffman stage. */
    if (!q_zstd_set(scratch->entropy_coder, ZSTD_c_literalCompressionMode, ZSTD_ps_enable, err))
        return false;
    return q_zstd_set(scratch->entropy_coder, ZSTD_c_hashLog, ZSTD_HASHLOG_MIN, err);
}

/* Replaces the frame at `frame`, which is `*size` long, if this coder makes a shorter one. */
static bool try_frame(ZSTD_CCtx *coder, int level, const uint8_t *bytes, size_t length,
                      uint8_t *frame, size_t *size, struct q_scratch *scratch,
                      struct q_error *err) {
    const size_t bound = ZSTD_compressBound(length), mark = q_scratch_mark(scratch);
    uint8_t *trial = q_scratch_alloc(scratch, bound, err);
    if (!trial) return false;
    if (!q_zstd_set(coder, ZSTD_c_compressionLevel, level, err)) return false;
    if (!q_zstd_set(coder, ZSTD_c_contentSizeFlag, 0, err)) return false;
    const size_t made = ZSTD_compress2(coder, trial, bound, bytes, length);
    if (ZSTD_isError(made)) {
        ZSTD_CCtx_reset(coder, ZSTD_reset_session_only);
        return q_fail(err, Q_NO_MEMORY, "zstd: %s", ZSTD_getErrorName(made));
    }
    if (made < *size) {
        memcpy(frame, trial, made);
        *size = made;
    }
    q_scratch_release(scratch, mark);
    return true;
}

static bool find_frame(const uint8_t *bytes, size_t length, enum q_plane_effort effort,
                       uint8_t *frame, size_t *size, struct q_scratch *scratch,
                       struct q_error *err) {
    if (!open_coders(scratch, err)) return false;
    if (!try_frame(scratch->entropy_coder, ZSTD_minCLevel(), bytes, length, frame, size, scratch,
                   err))
        return false;
    if (effort != Q_PLANE_MATCHES) return true;
    const size_t without_matches = *size;
    if (!try_frame(scratch->match_coder, 1, bytes, length, frame, size, scratch, err)) return false;
    /* Where matches pay, a harder search wins back what cutting the data into chunks has lost. */
    if (*size > without_matches - without_matches / 16) return true;
    return try_frame(scratch->match_coder, 6, bytes, length, frame, size, scratch, err);
}

bool q_plane_encode(const uint8_t *bytes, size_t length, enum q_plane_effort effort, uint8_t **out,
                    struct q_scratch *scratch, struct q_error *err) {
    uint8_t *at = *out;
    if (length > 1 && memcmp(bytes, bytes + 1, length - 1) == 0) {
        at[0] = CONSTANT;
        at[1] = bytes[0];
        *out += 2;
        return true;
    }
    if (length >= SHORTEST_FRAME &&
        !(effort == Q_PLANE_LIKELY_NOISE && resembles_noise(bytes, length))) {
        size_t size = length - LENGTH_BYTES;
        if (!find_frame(bytes, length, effort, at + FRAME_PREFIX, &size, scratch, err))
            return false;
        if (size < length - LENGTH_BYTES) {
            at[0] = FRAME;
            q_store(at + 1, size, LENGTH_BYTES);
            *out += FRAME_PREFIX + size;
            return true;
        }
    }
    at[0] = RAW;
    memcpy(at + 1, bytes, length);
    *out += 1 + length;
    return true;
}

const uint8_t *q_plane_decode(struct q_cursor *input, size_t length, uint8_t *buffer,
                              struct q_scratch *scratch, struct q_error *err) {
    const uint8_t *bytes = NULL;
    const uint64_t kind = q_take_word(input, 1);
    if (kind == RAW) {
        bytes = q_take(input, length);
    } else if (kind == CONSTANT) {
        const int constant = (int)q_take_word(input, 1);
        bytes = memset(buffer, constant, length);
    } else if (kind == FRAME) {
        const size_t size = q_take_word(input, LENGTH_BYTES);
        const uint8_t *frame = q_take(input, size);
        if (!scratch->decoder) scratch->decoder = ZSTD_createDCtx();
        if (!scratch->decoder) {
            q_error_set(err, Q_NO_MEMORY, "out of memory");
            return NULL;
        }
        if (frame) {
            const size_t made = ZSTD_decompressDCtx(scratch->decoder, buffer, length, frame, size);
            if (made == length) bytes = buffer;
        }
    }
    if (bytes && !input->overrun) return bytes;
    q_error_set(err, Q_CORRUPT, "the data does not decode");
    return NULL;
}
