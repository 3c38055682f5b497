#include "lib/formats/hct/fragment.h"

#include <zstd_errors.h>

#include "common/bytes.h"
#include "common/numbers.h"

enum { INPUT_PIECE = 128 << 10, ZSTD_FLAG = 1, LONGEST_FRAME_HEADER = 18 };

bool q_fragment_open(struct q_fragment *fragment, const struct q_hct *hct,
                     const struct q_hct_part *part, struct q_scratch *scratch,
                     struct q_error *err) {
    *fragment = (struct q_fragment){.hct = hct,
                                    .scratch = scratch,
                                    .id = part->id,
                                    .start = part->offset,
                                    .next = part->offset,
                                    .end = part->offset + part->size,
                                    .is_zstd = part->flags & ZSTD_FLAG};
    if (!fragment->is_zstd) return true;
    fragment->piece = q_scratch_alloc(scratch, INPUT_PIECE, err);
    if (!fragment->piece) return false;
    if (!q_scratch_stream_decoder(scratch, err)) return false;
    const unsigned window_log = hct->window_log ? hct->window_log : Q_HCT_MAX_WINDOW_LOG;
    const size_t status =
        ZSTD_DCtx_setParameter(scratch->stream_decoder, ZSTD_d_windowLogMax, (int)window_log);
    return !ZSTD_isError(status) ||
           q_fail(err, Q_UNSUPPORTED, "zstd: %s", ZSTD_getErrorName(status));
}

static bool refuse_window(const struct q_hct *hct, unsigned id, struct q_error *err) {
    return q_fail(err, Q_LIMIT,
                  "%s: fragment %u needs a zstd window of over %d MiB, or over %d MiB in a frame "
                  "that is not its first; convert the original again, at a lower level of zstd",
                  hct->raw.file->io.path, id, 1 << (Q_HCT_MAX_WINDOW_LOG - 20),
                  1 << (Q_HCT_USUAL_WINDOW_LOG - 20));
}

/* From a frame's header, as in section 3.1.1.1 of RFC 8878; 0 if it is none. */
static uint64_t window_of(const uint8_t *frame, size_t size) {
    enum { SINGLE_SEGMENT = 0x20 };
    const uint64_t content = ZSTD_getFrameContentSize(frame, size);
    if (content == ZSTD_CONTENTSIZE_ERROR || q_load(frame, 4) != ZSTD_MAGICNUMBER) return 0;
    if (frame[4] & SINGLE_SEGMENT) return content;
    const uint64_t base = (uint64_t)1 << (10 + (frame[5] >> 3));
    return base + base / 8 * (frame[5] & 7);
}

bool q_fragment_cover_window(const struct q_hct *hct, const struct q_hct_part *part,
                             unsigned *window_log, struct q_scratch *scratch, struct q_error *err) {
    if (!(part->flags & ZSTD_FLAG)) return true;
    uint8_t header[LONGEST_FRAME_HEADER] = {0};
    const size_t size = q_min(sizeof header, part->size);
    if (!q_hct_read_bytes(hct, part->offset, size, header, scratch, err)) return false;
    const uint64_t window = window_of(header, size);
    while (*window_log < Q_HCT_MAX_WINDOW_LOG && window > (uint64_t)1 << *window_log)
        ++*window_log;
    return true;
}

static bool take_stored(struct q_fragment *fragment, void *bytes, size_t length, size_t *taken,
                        struct q_error *err) {
    *taken = q_min(length, fragment->end - fragment->next);
    /* In pieces, as the file may itself be in a .qz. */
    for (size_t at = 0; at < *taken; at += INPUT_PIECE)
        if (!q_hct_read_bytes(fragment->hct, fragment->next + at, q_min(INPUT_PIECE, *taken - at),
                              (char *)bytes + at, fragment->scratch, err))
            return false;
    fragment->next += *taken;
    return true;
}

static bool take_expanded(struct q_fragment *fragment, void *bytes, size_t length, size_t *taken,
                          struct q_error *err) {
    ZSTD_inBuffer *input = &fragment->input;
    ZSTD_outBuffer output = {.dst = bytes, .size = length};
    while (output.pos < length) {
        if (input->pos == input->size) {
            *input = (ZSTD_inBuffer){.src = fragment->piece};
            if (!take_stored(fragment, fragment->piece, INPUT_PIECE, &input->size, err))
                return false;
            if (!input->size && fragment->frame_ended) break;
        }
        const size_t before = output.pos;
        const size_t status =
            ZSTD_decompressStream(fragment->scratch->stream_decoder, &output, input);
        if (ZSTD_getErrorCode(status) == ZSTD_error_memory_allocation)
            return q_fail(err, Q_NO_MEMORY, "zstd: %s", ZSTD_getErrorName(status));
        if (ZSTD_getErrorCode(status) == ZSTD_error_frameParameter_windowTooLarge)
            return refuse_window(fragment->hct, fragment->id, err);
        if (ZSTD_isError(status))
            return q_fragment_fail(fragment, err, "does not expand (zstd: %s)",
                                   ZSTD_getErrorName(status));
        fragment->frame_ended = status == 0;
        if (!input->size && output.pos == before && status)
            return q_fragment_fail(fragment, err, "ends inside its zstd frame");
    }
    *taken = output.pos;
    return true;
}

static bool take_fresh(struct q_fragment *fragment, void *bytes, size_t length, size_t *taken,
                       struct q_error *err) {
    if (fragment->in_bundle) length = q_min(length, fragment->left);
    const bool ok = fragment->is_zstd ? take_expanded(fragment, bytes, length, taken, err)
                                      : take_stored(fragment, bytes, length, taken, err);
    if (!ok) return false;
    if (!fragment->in_bundle) return true;
    fragment->left -= *taken;
    q_checksum_add(&fragment->checksum, bytes, *taken);
    return true;
}

bool q_fragment_take_some(struct q_fragment *fragment, void *bytes, size_t length, size_t *taken,
                          struct q_error *err) {
    const size_t peeked = q_min(length, fragment->peeked_count);
    memcpy(bytes, fragment->peeked, peeked);
    fragment->peeked_count -= peeked;
    memmove(fragment->peeked, fragment->peeked + peeked, fragment->peeked_count);
    if (!take_fresh(fragment, (char *)bytes + peeked, length - peeked, taken, err)) return false;
    *taken += peeked;
    return true;
}

bool q_fragment_take(struct q_fragment *fragment, void *bytes, size_t length, struct q_error *err) {
    size_t taken;
    if (!q_fragment_take_some(fragment, bytes, length, &taken, err)) return false;
    return taken == length || q_fragment_fail(fragment, err, "is too short for what it declares");
}

static void put_back(struct q_fragment *fragment, const uint8_t *bytes, size_t length) {
    memmove(fragment->peeked + length, fragment->peeked, fragment->peeked_count);
    memcpy(fragment->peeked, bytes, length);
    fragment->peeked_count += length;
}

bool q_fragment_peek(struct q_fragment *fragment, uint8_t bytes[4], struct q_error *err) {
    size_t taken;
    memset(bytes, 0, 4);
    if (!q_fragment_take_some(fragment, bytes, 4, &taken, err)) return false;
    put_back(fragment, bytes, taken);
    return true;
}

bool q_fragment_end(struct q_fragment *fragment, struct q_error *err) {
    uint8_t more;
    size_t taken;
    if (!q_fragment_take_some(fragment, &more, 1, &taken, err)) return false;
    if (taken) return q_fragment_fail(fragment, err, "holds more data than its tensor can take");
    if (!fragment->in_bundle) return true;
    fragment->in_bundle = false;
    return q_checksum_end(&fragment->checksum) == fragment->expected_checksum ||
           q_fragment_fail(fragment, err, "fails its checksum");
}

bool q_fragment_open_bare(struct q_fragment *fragment, const struct q_hct *hct,
                          struct q_scratch *scratch, struct q_error *err) {
    enum { SHORT_HEADER = 20 };
    const uint64_t size = hct->raw.elements;
    uint8_t head[SHORT_HEADER + 5] = {0}, magic[4];
    if (!q_hct_read_bytes(hct, 0, q_min(sizeof head, size), head, scratch, err)) return false;
    const uint64_t frame = q_load(head + SHORT_HEADER, 4) == ZSTD_MAGICNUMBER ? SHORT_HEADER
                           : q_load(head + SHORT_HEADER + 1, 4) == ZSTD_MAGICNUMBER
                               ? SHORT_HEADER + 1
                               : 0;
    const struct q_hct_part part = {
        .offset = frame, .size = size - frame, .flags = frame ? ZSTD_FLAG : 0};
    if (!q_fragment_open(fragment, hct, &part, scratch, err)) return false;
    if (!q_fragment_peek(fragment, magic, err)) return false;
    memset(head + SHORT_HEADER, 0, 4);
    if (memcmp(magic, head, 4) != 0) put_back(fragment, head, Q_HCT_RETENTION_HEADER);
    return true;
}

bool q_fragment_open_bundle(struct q_fragment *fragment, const struct q_hct *hct, uint64_t *count,
                            struct q_scratch *scratch, struct q_error *err) {
    *count = 0;
    const struct q_hct_part all = {.size = hct->raw.elements, .flags = ZSTD_FLAG};
    if (!q_fragment_open(fragment, hct, &all, scratch, err)) return false;
    return q_fragment_take(fragment, count, 2, err);
}

bool q_fragment_next_in_bundle(struct q_fragment *fragment, struct q_error *err) {
    uint8_t head[16];
    if (!q_fragment_take(fragment, head, sizeof head, err)) return false;
    fragment->id = (unsigned)q_load(head, 2);
    fragment->expected_checksum = q_load(head + 4, 8);
    fragment->left = q_load(head + 12, 4);
    fragment->in_bundle = true;
    q_checksum_begin(&fragment->checksum);
    return true;
}
