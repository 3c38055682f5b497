/* hct-lossless: f32 values in one fragment, which is one zstd frame. Its blocks have Huffman codes
 * and no matches, so none depends on another and workers make them side by side. Matches would save
 * a tenth on widened bf16, at an eighth of the speed on two cores. */
#define ZSTD_STATIC_LINKING_ONLY /* for ZSTD_compressSequences */
#include <zstd.h>

#include "common/bytes.h"
#include "common/checksum.h"
#include "common/numbers.h"
#include "lib/formats/hct/fragments_write.h"

enum { PIECE = ZSTD_BLOCKSIZE_MAX / sizeof(float), BLOCK_HEADER = 3, LAST_BLOCK = 1 };

struct writing {
    struct q_htns htns;
    struct q_running_checksum checksum;
    struct q_stream blocks[Q_HCT_PIECES_HELD];
};

static bool append(struct writing *writing, const void *bytes, size_t length, struct q_error *err) {
    q_checksum_add(&writing->checksum, bytes, length);
    return q_htns_append(&writing->htns, 0, bytes, length, err);
}

/* Makes a frame of one block, and leaves only the block. */
static bool make_block(void *context, uint64_t piece, struct q_buffer *held,
                       struct q_scratch *scratch, struct q_error *err) {
    struct writing *writing = context;
    const struct q_tensor *source = writing->htns.job->source;
    const size_t count = q_min(PIECE, source->elements - piece * PIECE),
                 size = count * sizeof(float), bound = ZSTD_compressBound(size);
    float *values = q_scratch_alloc(scratch, size, err);
    if (!values) return false;
    uint8_t *frame = q_buffer_reserve(held, bound, err);
    if (!frame) return false;
    if (!q_hct_read_floats(source, piece * PIECE, count, values, scratch, err)) return false;
    if (!q_scratch_stream_coder(scratch, err)) return false;
    if (!q_zstd_set(scratch->stream_coder, ZSTD_c_compressionLevel, 1, err)) return false;
    if (!q_zstd_set(scratch->stream_coder, ZSTD_c_blockDelimiters, ZSTD_sf_explicitBlockDelimiters,
                    err))
        return false;
    const size_t made =
        ZSTD_compressSequences(scratch->stream_coder, frame, bound,
                               &(ZSTD_Sequence){.litLength = (unsigned)size}, 1, values, size);
    if (ZSTD_isError(made)) return q_fail(err, Q_NO_MEMORY, "zstd: %s", ZSTD_getErrorName(made));
    const size_t header = ZSTD_frameHeaderSize(frame, made);
    frame[header] &= (uint8_t)~LAST_BLOCK;
    writing->blocks[piece % Q_HCT_PIECES_HELD] =
        (struct q_stream){.bytes = frame + header, .length = made - header};
    return true;
}

static bool append_block(void *context, uint64_t piece, struct q_error *err) {
    struct writing *writing = context;
    const struct q_stream *block = &writing->blocks[piece % Q_HCT_PIECES_HELD];
    return append(writing, block->bytes, block->length, err);
}

/* Writes the frame's header, which declares a window of one block. The fragment's own header
 * follows in a raw block. */
static bool begin_frame(struct writing *writing, struct q_error *err) {
    const struct q_tensor *source = writing->htns.job->source;
    /* As abaddon does, a single row is one component with a scale and a column of 1. */
    const bool one_row = q_hct_rows(source) == 1 && source->elements;
    const struct {
        uint32_t rows, columns, components;
        float ones[2];
    } head = {.rows = (uint32_t)q_hct_rows(source),
              .columns = (uint32_t)q_hct_columns(source),
              .components = one_row ? 1 : UINT32_MAX,
              .ones = {1, 1}};
    const size_t size = sizeof head - (one_row ? 0 : sizeof head.ones);
    uint8_t start[6 + BLOCK_HEADER + sizeof head] = {0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x38};
    q_store(start + 6, size << 3, BLOCK_HEADER);
    memcpy(start + 6 + BLOCK_HEADER, &head, size);
    return append(writing, start, 6 + BLOCK_HEADER + size, err);
}

bool q_hct_write_lossless(struct q_file_job *job, struct q_error *err) {
    static const uint8_t empty_last_block[BLOCK_HEADER] = {LAST_BLOCK};
    struct writing writing = {.htns = {.job = job, .count = 1, .fragments = {{.flags = 1}}}};
    q_checksum_begin(&writing.checksum);
    if (!begin_frame(&writing, err)) return false;
    const struct q_tasks blocks = {.count = q_divide_up(job->source->elements, PIECE),
                                   .context = &writing,
                                   .work = make_block,
                                   .commit = append_block,
                                   .most_held = Q_HCT_PIECES_HELD};
    if (!q_team_run(job->team, blocks, err)) return false;
    if (!append(&writing, empty_last_block, sizeof empty_last_block, err)) return false;
    writing.htns.fragments->checksum = q_checksum_end(&writing.checksum);
    return q_htns_finish(&writing.htns, false, err);
}
