/* Decoding the containers of fragments: checksums, then the encoding's reader, then the DCT. */
#include <stdatomic.h>

#include "common/bytes.h"
#include "common/numbers.h"
#include "lib/formats/hct/payloads.h"
#include "lib/formats/hct/transform.h"

enum { DECLARED_SPECTRAL, DECLARED_PROJECTION, DECLARED_LOW_RANK };

bool q_hct_open_first(struct q_fragment *fragment, const struct q_hct *hct,
                      const struct q_hct_part *fragments, uint64_t *count,
                      struct q_scratch *scratch, struct q_error *err) {
    *count = fragments ? hct->parts : 1;
    if (fragments) return q_fragment_open(fragment, hct, fragments, scratch, err);
    if (hct->container == Q_HCT_BARE) return q_fragment_open_bare(fragment, hct, scratch, err);
    if (!q_fragment_open_bundle(fragment, hct, count, scratch, err)) return false;
    if (!q_fragment_next_in_bundle(fragment, err)) return false;
    return (*count && fragment->id == 0) ||
           q_fragment_fail(fragment, err, "comes first, where fragment 0 must");
}

static bool measure_windows(struct q_hct *hct, const struct q_fragment *first,
                            const struct q_hct_part *fragments, struct q_error *err) {
    const struct q_hct_part only = {
        .offset = first->start, .size = first->end - first->start, .flags = first->is_zstd};
    const struct q_hct_part *parts = fragments ? fragments : &only;
    const size_t count = fragments ? hct->parts : 1;
    unsigned window_log = Q_HCT_USUAL_WINDOW_LOG;
    for (size_t i = 0; i < count; i++)
        if (!q_fragment_cover_window(hct, &parts[i], &window_log, first->scratch, err))
            return false;
    hct->window_log = window_log;
    return true;
}

/* A decoder whose window is the usual one has a few small buffers beside it. */
static void drop_large_window(struct q_scratch *scratch) {
    q_scratch_trim_stream_decoder(scratch, ((size_t)1 << Q_HCT_USUAL_WINDOW_LOG) + Q_MIB);
}

static bool read_first(struct q_hct *hct, const struct q_hct_part *fragments, unsigned declared,
                       struct q_scratch *scratch, struct q_error *err) {
    struct q_fragment first;
    uint8_t magic[4];
    if (!q_hct_open_first(&first, hct, fragments, &hct->parts, scratch, err)) return false;
    if (!q_fragment_peek(&first, magic, err)) return false;
    hct->is_zstd = first.is_zstd;
    if (!measure_windows(hct, &first, fragments, err)) return false;
    if (fragments && declared == DECLARED_PROJECTION) {
        hct->encoding = Q_HCT_PROJECTION;
    } else if (fragments && declared == DECLARED_LOW_RANK) {
        uint32_t head[3];
        if (!q_fragment_take(&first, head, sizeof head, err)) return false;
        const bool exact =
            hct->parts == 1 && (head[2] == UINT32_MAX || (head[2] == 1 && hct->rows == 1));
        hct->encoding = exact ? Q_HCT_LOSSLESS : Q_HCT_LOW_RANK;
    } else if (!fragments || memcmp(magic, "3TCH", 4) == 0 || memcmp(magic, "2TCH", 4) == 0) {
        struct q_retention_header header;
        if (!q_take_retention_header(&first, &header, err)) return false;
        hct->encoding = Q_HCT_RETENTION;
        hct->rows = header.rows;
        hct->columns = header.columns;
        hct->kept = header.kept;
        hct->stored_coefficients = hct->parts == 1 ? header.in_first : header.kept;
        hct->value_width = *header.magic == '3' ? 2 : 4;
    } else {
        hct->encoding = memcmp(magic, "SV03", 4) == 0   ? Q_HCT_STRIDED
                        : memcmp(magic, "SV02", 4) == 0 ? Q_HCT_ORDERED
                                                        : Q_HCT_PAIRS;
    }
    return true;
}

static bool check_fragment(const struct q_hct *hct, const struct q_hct_part *fragment,
                           bool *doubtful, struct q_scratch *scratch, struct q_error *err) {
    uint64_t checksum;
    if (!q_hct_checksum_of(hct, fragment, &checksum, scratch, err)) return false;
    return q_hct_judge_checksum(hct, fragment, checksum, doubtful, err);
}

bool q_hct_find_encoding(struct q_hct *hct, unsigned declared, struct q_scratch *scratch,
                         struct q_error *err) {
    struct q_hct_part *fragments = NULL;
    if (hct->container == Q_HCT_FRAGMENTS) {
        fragments = q_hct_fragments(hct, scratch, err);
        if (!fragments) return false;
    }
    const size_t mark = q_scratch_mark(scratch);
    const bool ok = read_first(hct, fragments, declared, scratch, err);
    q_scratch_release(scratch, mark);
    drop_large_window(scratch);
    /* A failed checksum says more than whatever it made of the bytes. */
    bool unused;
    if (!ok && fragments) check_fragment(hct, fragments, &unused, scratch, err);
    q_free(fragments);
    return ok;
}

bool q_each_fragment(const struct q_decoding *decoding, q_fragment_reader *read, void *state,
                     struct q_error *err) {
    struct q_scratch *scratch = decoding->team->scratch;
    for (size_t id = 0; id < decoding->hct->parts; id++) {
        const size_t mark = q_scratch_mark(scratch);
        struct q_fragment fragment;
        if (!q_team_goes_on(decoding->team, err)) return false;
        if (!q_fragment_open(&fragment, decoding->hct, &decoding->fragments[id], scratch, err))
            return false;
        if (!read(decoding, &fragment, state, err)) return false;
        if (!q_fragment_end(&fragment, err)) return false;
        q_scratch_release(scratch, mark);
    }
    return true;
}

struct checking {
    const struct q_decoding *decoding;
    atomic_bool doubtful;
};

static bool check_task(void *context, uint64_t id, struct q_buffer *held, struct q_scratch *scratch,
                       struct q_error *err) {
    (void)held;
    struct checking *checking = context;
    bool doubtful = false;
    const bool ok = check_fragment(checking->decoding->hct, &checking->decoding->fragments[id],
                                   &doubtful, scratch, err);
    if (doubtful) checking->doubtful = true;
    return ok;
}

static bool is_spectral(const struct q_hct *hct) {
    return hct->encoding < Q_HCT_LOSSLESS;
}

uint64_t q_hct_decoding_memory(const struct q_hct *hct) {
    const uint64_t component = (hct->rows + hct->columns + 1) * sizeof(float);
    const uint64_t window =
        hct->window_log > Q_HCT_USUAL_WINDOW_LOG ? (uint64_t)1 << hct->window_log : 0;
    return hct->elements * sizeof(float) + window +
           (is_spectral(hct) ? q_transform_memory(hct->rows, hct->columns) : component + 4 * Q_MIB);
}

static bool check_fragments(const struct q_decoding *decoding, bool *doubtful,
                            struct q_error *err) {
    struct checking checking = {.decoding = decoding};
    const struct q_tasks tasks = {
        .count = decoding->hct->parts, .context = &checking, .work = check_task};
    const bool ok = q_team_run(decoding->team, tasks, err);
    *doubtful = checking.doubtful;
    return ok;
}

/* The caller frees the matrix, even after a failure. */
static bool decode(struct q_decoding *decoding, bool *doubtful, struct q_error *err) {
    static bool (*const readers[])(const struct q_decoding *, struct q_error *) = {
        [Q_HCT_RETENTION] = q_decode_retention,  [Q_HCT_STRIDED] = q_decode_strided,
        [Q_HCT_ORDERED] = q_decode_ordered,      [Q_HCT_PAIRS] = q_decode_pairs,
        [Q_HCT_LOSSLESS] = q_decode_sums,        [Q_HCT_LOW_RANK] = q_decode_sums,
        [Q_HCT_PROJECTION] = q_decode_projection};
    const struct q_hct *hct = decoding->hct;
    if (decoding->fragments && !check_fragments(decoding, doubtful, err)) return false;
    decoding->matrix = q_alloc_large(hct->elements * sizeof(float), err);
    if (!decoding->matrix) return false;
    if (!readers[hct->encoding](decoding, err)) return false;
    if (!is_spectral(hct)) return true;
    return q_transform(decoding->matrix, hct->rows, hct->columns, true, decoding->team, err);
}

float *q_hct_decode(const struct q_hct *hct, const struct q_team *team, bool *doubtful,
                    struct q_error *err) {
    *doubtful = false;
    struct q_hct_part *fragments = NULL;
    if (hct->container == Q_HCT_FRAGMENTS) {
        fragments = q_hct_fragments(hct, team->scratch, err);
        if (!fragments) return NULL;
    }
    struct q_decoding decoding = {.hct = hct, .team = team, .fragments = fragments};
    const bool ok = decode(&decoding, doubtful, err);
    drop_large_window(team->scratch);
    q_free(fragments);
    if (ok) return decoding.matrix;
    q_free_large(decoding.matrix);
    return NULL;
}
