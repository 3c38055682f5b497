/* HTNS, and its lossless encoding. */
#include "workers/hct/fragments_write.h"

#include "common/bytes.h"
#include "common/checksum.h"
#include "common/numbers.h"

enum { LOSSLESS_LEVEL = 1, PIECE = 1 << 16 };

static uint64_t data_start(const struct q_htns *htns) {
    return Q_HCT_FRAGMENTS_HEADER + (uint64_t)htns->count * Q_HCT_FRAGMENT_ENTRY;
}

bool q_htns_append(struct q_htns *htns, unsigned id, const void *bytes, size_t length,
                   struct q_error *err) {
    htns->fragments[id].offset = htns->data_size - htns->fragments[id].size;
    htns->fragments[id].size += length;
    htns->data_size += length;
    return q_hct_put(htns->job, data_start(htns) + htns->data_size - length, length, bytes, err);
}

bool q_htns_finish(const struct q_htns *htns, bool spectral, struct q_error *err) {
    /* Readers expect these, which say nothing of the data. */
    static const float quality_curves[2][4] = {{0.3F, 0.5F, 0.15F, 0.05F},
                                               {0.6F, 0.3F, 0.08F, 0.02F}};
    const struct q_tensor *source = htns->job->source;
    uint8_t head[Q_HCT_FRAGMENTS_HEADER + Q_HTNS_MOST_FRAGMENTS * Q_HCT_FRAGMENT_ENTRY] = "HTNS";
    q_store(head + 4, 1, 4);
    head[8] = spectral ? 0 : 2;
    head[9] = 1;
    q_store(head + 10, Q_HCT_HEADER_CHECKSUM | Q_HCT_PART_CHECKSUMS, 2);
    q_store(head + 12, htns->count, 2);
    q_store(head + 14, 1, 2);
    q_store(head + 16, source->elements * sizeof(float), 8);
    q_store(head + 24, 42, 8);
    const uint64_t matrix[] = {q_hct_rows(source), q_hct_columns(source)};
    const bool fits = source->rank <= Q_HCT_MAX_RANK;
    head[33] = (uint8_t)(fits ? source->rank : 2);
    memcpy(head + 34, fits ? source->shape : matrix, head[33] * sizeof *matrix);
    memcpy(head + 66, quality_curves[spectral], sizeof *quality_curves);
    q_store(head + 88, q_checksum(head, 88), 8);
    for (size_t id = 0; id < htns->count; id++) {
        const struct q_hct_part *fragment = &htns->fragments[id];
        uint8_t *entry = head + Q_HCT_FRAGMENTS_HEADER + id * Q_HCT_FRAGMENT_ENTRY;
        q_store(entry, id, 2);
        q_store(entry + 2, fragment->flags, 2);
        q_store(entry + 4, fragment->offset, 4);
        q_store(entry + 8, fragment->size, 4);
        q_store(entry + 12, fragment->size, 4);
        q_store(entry + 16, fragment->checksum, 8);
    }
    return q_hct_put(htns->job, 0, data_start(htns), head, err);
}

bool q_frame_begin(ZSTD_CCtx **coder, int level, uint64_t size, struct q_error *err) {
    if (!*coder) *coder = ZSTD_createCCtx();
    if (!*coder) return q_fail(err, Q_NO_MEMORY, "out of memory for zstd");
    ZSTD_CCtx_reset(*coder, ZSTD_reset_session_and_parameters);
    ZSTD_CCtx_setParameter(*coder, ZSTD_c_compressionLevel, level);
    ZSTD_CCtx_setPledgedSrcSize(*coder, size);
    return true;
}

bool q_frame_add(ZSTD_CCtx *coder, const void *bytes, size_t length, ZSTD_EndDirective how,
                 ZSTD_outBuffer *out, struct q_error *err) {
    ZSTD_inBuffer in = {bytes, length};
    const size_t left = ZSTD_compressStream2(coder, out, &in, how);
    if (ZSTD_isError(left)) return q_fail(err, Q_NO_MEMORY, "zstd: %s", ZSTD_getErrorName(left));
    return (!left && in.pos == length) || q_fail(err, Q_INTERNAL, "zstd passed its bound");
}

/* The fragment is one frame, so it is coded in the ordered step. */
struct lossless {
    struct q_htns htns;
    ZSTD_CCtx *coder;
    ZSTD_outBuffer out;
    struct q_running_checksum checksum;
    struct q_stream pieces[Q_HCT_PIECES_HELD];
};

static bool add_to_frame(struct lossless *lossless, const void *bytes, size_t length,
                         ZSTD_EndDirective how, struct q_error *err) {
    ZSTD_outBuffer *out = &lossless->out;
    out->pos = 0;
    if (!q_frame_add(lossless->coder, bytes, length, how, out, err)) return false;
    q_checksum_add(&lossless->checksum, out->dst, out->pos);
    return q_htns_append(&lossless->htns, 0, out->dst, out->pos, err);
}

static bool read_piece(void *context, uint64_t piece, struct q_buffer *held,
                       struct q_scratch *scratch, struct q_error *err) {
    struct lossless *lossless = context;
    const struct q_tensor *source = lossless->htns.job->source;
    const size_t count = q_min(PIECE, source->elements - piece * PIECE);
    float *values = q_aligned_room(held, count * sizeof *values, err);
    lossless->pieces[piece % Q_HCT_PIECES_HELD] =
        (struct q_stream){(uint8_t *)values, count * sizeof *values};
    return values && q_hct_read_floats(source, piece * PIECE, count, values, scratch, err);
}

static bool code_piece(void *context, uint64_t piece, struct q_error *err) {
    struct lossless *lossless = context;
    const struct q_stream *values = &lossless->pieces[piece % Q_HCT_PIECES_HELD];
    return add_to_frame(lossless, values->bytes, values->length, ZSTD_e_flush, err);
}

bool q_hct_write_lossless(struct q_hct_job *job, struct q_error *err) {
    const struct q_tensor *source = job->source;
    /* As abaddon does, a single row is one component with a scale and a column of 1. */
    const bool one_row = q_hct_rows(source) == 1 && source->elements;
    const struct {
        uint32_t rows, columns, components;
        float ones[2];
    } head = {(uint32_t)q_hct_rows(source),
              (uint32_t)q_hct_columns(source),
              one_row ? 1 : UINT32_MAX,
              {1, 1}};
    const size_t head_size = sizeof head - (one_row ? 0 : sizeof head.ones);
    const size_t bound = ZSTD_compressBound(q_min(PIECE, source->elements) * sizeof(float)) + 64;
    struct lossless lossless = {{job, 1, {{.flags = 1}}}, .out = {q_alloc(bound, 1, err), bound}};
    q_checksum_begin(&lossless.checksum);
    bool ok = lossless.out.dst &&
              q_frame_begin(&lossless.coder, LOSSLESS_LEVEL,
                            head_size + source->elements * sizeof(float), err) &&
              add_to_frame(&lossless, &head, head_size, ZSTD_e_flush, err) &&
              q_team_run(job->team,
                         (struct q_pass_plan){.end = q_divide_up(source->elements, PIECE),
                                              .context = &lossless,
                                              .work = read_piece,
                                              .commit = code_piece,
                                              .most_held = Q_HCT_PIECES_HELD},
                         err) &&
              add_to_frame(&lossless, "", 0, ZSTD_e_end, err);
    lossless.htns.fragments->checksum = q_checksum_end(&lossless.checksum);
    ok = ok && q_htns_finish(&lossless.htns, false, err);
    ZSTD_freeCCtx(lossless.coder);
    q_free(lossless.out.dst);
    return ok;
}
