/* hct-spectral: the DCT, a choice of its coefficients, and those in fragments. */
#include "common/bytes.h"
#include "common/checksum.h"
#include "common/numbers.h"
#include "lib/formats/hct/fragments_write.h"
#include "lib/formats/hct/payloads.h"
#include "lib/formats/hct/selection.h"
#include "lib/formats/hct/transform.h"

/* zstd's levels. Values on a grid repeat, and the higher level finds those repeats. Other values
 * gain only from entropy coding. */
enum { GRID_LEVEL = 3, RETENTION_LEVEL = 1 };
enum { FEWEST_TO_SPLIT = 4096, GRID_VALUES_PER_FRAGMENT = 1 << 17 };

struct writing {
    struct q_htns htns;
    float *matrix;
    struct q_kept kept;
    struct q_retention_header header;
    int level;
    struct q_stream stored[Q_HTNS_MOST_FRAGMENTS];
};

static bool load_slab(void *context, uint64_t slab, struct q_buffer *held,
                      struct q_scratch *scratch, struct q_error *err) {
    (void)held;
    const struct writing *writing = context;
    const struct q_tensor *source = writing->htns.job->source;
    const uint64_t first = slab * Q_CHUNK_ELEMENTS;
    return q_hct_read_floats(source, first, q_min(Q_CHUNK_ELEMENTS, source->elements - first),
                             writing->matrix + first, scratch, err);
}

static void share_out(struct writing *writing) {
    const struct q_file_job *job = writing->htns.job;
    const uint64_t kept = writing->kept.count;
    uint64_t count = job->source->elements < FEWEST_TO_SPLIT ? 1 : Q_HTNS_MOST_FRAGMENTS;
    uint64_t in_first = q_max(1, (uint64_t)(0.2F * (float)kept));
    writing->level = RETENTION_LEVEL;
    if (job->coding->target_kind == Q_TARGET_COSINE) {
        count = q_min(Q_HTNS_MOST_FRAGMENTS, q_divide_up(kept, GRID_VALUES_PER_FRAGMENT));
        in_first = q_divide_up(kept, count);
        writing->level = GRID_LEVEL;
    }
    if (count == 1) in_first = kept;
    writing->htns.count = (unsigned)count;
    writing->header = (struct q_retention_header){
        .magic = "3TCH",
        .columns = (uint32_t)q_hct_columns(job->source),
        .rows = (uint32_t)q_hct_rows(job->source),
        .kept = (uint32_t)kept,
        .in_first = (uint32_t)in_first,
        .in_later = (uint32_t)(count > 1 ? q_divide_up(kept - in_first, count - 1) : 0)};
}

static bool add_to_frame(ZSTD_CCtx *coder, struct q_stream piece, ZSTD_EndDirective how,
                         ZSTD_outBuffer *out, struct q_error *err) {
    const size_t left = ZSTD_compressStream2(
        coder, out, &(ZSTD_inBuffer){.src = piece.bytes, .size = piece.length}, how);
    return !left || q_fail(err, Q_NO_MEMORY, "zstd: %s", ZSTD_getErrorName(left));
}

/* Each piece ends a zstd block, so that it has a code of its own. */
static bool store(struct writing *writing, uint64_t id, const struct q_stream pieces[3],
                  struct q_buffer *held, struct q_scratch *scratch, struct q_error *err) {
    const size_t size = pieces[0].length + pieces[1].length + pieces[2].length,
                 bound = ZSTD_compressBound(size) + 64;
    void *frame = q_buffer_reserve(held, bound, err);
    if (!frame) return false;
    ZSTD_outBuffer out = {.dst = frame, .size = bound};
    if (!q_scratch_stream_coder(scratch, err)) return false;
    if (!q_zstd_set(scratch->stream_coder, ZSTD_c_compressionLevel, writing->level, err))
        return false;
    ZSTD_CCtx_setPledgedSrcSize(scratch->stream_coder, size);
    for (size_t i = 0; i < 3; i++)
        if (!add_to_frame(scratch->stream_coder, pieces[i], i < 2 ? ZSTD_e_flush : ZSTD_e_end, &out,
                          err))
            return false;
    struct q_hct_part *fragment = &writing->htns.fragments[id];
    fragment->flags = out.pos < size;
    for (size_t i = 0, at = 0; !fragment->flags && i < 3; i++) {
        memcpy((char *)out.dst + at, pieces[i].bytes, pieces[i].length);
        at += pieces[i].length;
    }
    writing->stored[id] = (struct q_stream){.bytes = out.dst, .length = q_min(out.pos, size)};
    fragment->checksum = q_checksum(out.dst, writing->stored[id].length);
    return true;
}

static bool make_fragment(void *context, uint64_t id, struct q_buffer *held,
                          struct q_scratch *scratch, struct q_error *err) {
    struct writing *writing = context;
    const struct q_retention_header *header = &writing->header;
    const uint64_t start =
        id ? q_min(header->kept, header->in_first + (id - 1) * header->in_later) : 0;
    const uint64_t count = id ? q_min(header->in_later, header->kept - start) : header->in_first;
    uint64_t later_head = id | (uint64_t)writing->htns.count << 16 | count << 32;
    const struct q_stream pieces[] = {
        id ? (struct q_stream){.bytes = (uint8_t *)&later_head, .length = sizeof later_head}
           : (struct q_stream){.bytes = (uint8_t *)header, .length = sizeof *header},
        {.bytes = writing->kept.bitmap,
         .length = id ? 0 : q_divide_up(writing->htns.job->source->elements, 8)},
        {.bytes = (uint8_t *)(writing->kept.values + start),
         .length = count * sizeof *writing->kept.values}};
    return store(writing, id, pieces, held, scratch, err);
}

static bool append_fragment(void *context, uint64_t id, struct q_error *err) {
    struct writing *writing = context;
    return q_htns_append(&writing->htns, (unsigned)id, writing->stored[id].bytes,
                         writing->stored[id].length, err);
}

static bool transform_and_select(struct writing *writing, struct q_error *err) {
    struct q_file_job *job = writing->htns.job;
    const struct q_tensor *source = job->source;
    const struct q_tasks slabs = {.count = q_divide_up(source->elements, Q_CHUNK_ELEMENTS),
                                  .context = writing,
                                  .work = load_slab};
    if (!q_team_run(job->team, slabs, err)) return false;
    if (!q_transform(writing->matrix, q_hct_rows(source), q_hct_columns(source), false, job->team,
                     err))
        return false;
    return q_select_coefficients(job, writing->matrix, &writing->kept, err);
}

static bool write_retention(struct writing *writing, struct q_error *err) {
    const struct q_file_job *job = writing->htns.job;
    writing->matrix = q_alloc_large(job->source->elements * sizeof(float) + Q_KERNEL_SLACK, err);
    if (!writing->matrix) return false;
    const bool selected = transform_and_select(writing, err);
    q_free_large(writing->matrix);
    if (!selected) return false;
    if (job->caveat) return true;
    share_out(writing);
    const struct q_tasks fragments = {.count = writing->htns.count,
                                      .context = writing,
                                      .work = make_fragment,
                                      .commit = append_fragment};
    if (!q_team_run(job->team, fragments, err)) return false;
    return q_htns_finish(&writing->htns, true, err);
}

bool q_hct_write_retention(struct q_file_job *job, struct q_error *err) {
    struct writing writing = {.htns = {.job = job}};
    const bool ok = write_retention(&writing, err);
    q_free(writing.kept.bitmap);
    q_free_large(writing.kept.values);
    return ok;
}
