/* HCT and HoloTensor files, which docs/hct.md describes. A file first opens as one tensor of its
 * bytes, which is what the lossless codec keeps. Dequantizing makes that a view of its values. */
#pragma once

#include "lib/model/format.h"

#define Q_HCT_SUFFIX ".hct"

enum q_hct_container { Q_HCT_UNKNOWN, Q_HCT_BLOCKS, Q_HCT_FRAGMENTS, Q_HCT_BARE, Q_HCT_BUNDLE };

enum q_hct_encoding {
    Q_HCT_UNREAD,
    /* in blocks */
    Q_HCT_PLAIN,
    Q_HCT_GROUPS,
    /* in fragments; these four end with the inverse DCT */
    Q_HCT_RETENTION,
    Q_HCT_STRIDED,
    Q_HCT_ORDERED,
    Q_HCT_PAIRS,
    /* and these do not */
    Q_HCT_LOSSLESS,
    Q_HCT_LOW_RANK,
    Q_HCT_PROJECTION
};

enum q_hct_dtype { Q_HCT_F32, Q_HCT_F16, Q_HCT_BF16, Q_HCT_I8, Q_HCT_I4, Q_HCT_DTYPES };

enum {
    Q_HCT_BLOCKS_HEADER = 64,
    Q_HCT_FRAGMENTS_HEADER = 96,
    Q_HCT_FRAGMENT_ENTRY = 24,
    Q_HCT_RETENTION_HEADER = 24,
    Q_HCT_HEADER_CHECKSUM = 1, /* flags */
    Q_HCT_PART_CHECKSUMS = 2,
    Q_HCT_QUANTIZATION_RECORD = 4,
    Q_HCT_MAX_RANK = 4,
    /* Of zstd's window. The usual one is what RFC 8878 asks every decoder to take, and is one of a
     * thread's buffers. A larger one counts towards the memory of its tensor. */
    Q_HCT_USUAL_WINDOW_LOG = 23,
    Q_HCT_MAX_WINDOW_LOG = 27
};

struct q_hct {
    struct q_view view;
    struct q_tensor raw; /* the stored bytes, with no name */

    /* Filled in as far as the file could be read. */
    enum q_hct_container container;
    enum q_hct_encoding encoding;
    bool has_header, has_shape, is_zstd;
    unsigned version, flags, dtype, rank;
    uint64_t shape[Q_HCT_MAX_RANK], elements;
    uint64_t rows, columns; /* of the matrix that fragments stand for */
    uint64_t parts;         /* blocks or fragments */
    uint64_t index_at, data_at;
    uint64_t payload_size, block_size, group;
    uint64_t kept, stored_coefficients, value_width; /* of retention */
    unsigned window_log; /* covers the zstd window of each fragment; 0 until they are measured */
};

/* A block or a fragment. */
struct q_hct_part {
    uint64_t offset, size, checksum;
    unsigned id, flags;
};

extern const struct q_format q_format_hct;

/* header.c */

/* Needs `raw`. For a bundle's tensor, it needs `container` and `elements` too. */
bool q_hct_open(struct q_hct *hct, struct q_scratch *scratch, struct q_error *err);
/* Index entries, as they stand. */
bool q_hct_read_index(const struct q_hct *hct, uint64_t first, size_t count,
                      struct q_hct_part *parts, struct q_scratch *scratch, struct q_error *err);
bool q_hct_read_bytes(const struct q_hct *hct, uint64_t offset, size_t length, void *bytes,
                      struct q_scratch *scratch, struct q_error *err);
bool q_hct_checksum_of(const struct q_hct *hct, const struct q_hct_part *part, uint64_t *checksum,
                       struct q_scratch *scratch, struct q_error *err);
/* Sets `doubtful` instead of failing, if the file does not ask for the check. */
bool q_hct_judge_checksum(const struct q_hct *hct, const struct q_hct_part *part, uint64_t checksum,
                          bool *doubtful, struct q_error *err);
/* Checked, and by id. The caller frees them. */
struct q_hct_part *q_hct_fragments(const struct q_hct *hct, struct q_scratch *scratch,
                                   struct q_error *err);

/* Damage at a byte of the file, which goes into err->byte too. */
Q_PRINTF(4)
void q_hct_error(const struct q_hct *hct, uint64_t byte, struct q_error *err, const char *format,
                 ...);
#define q_hct_fail(...) (q_hct_error(__VA_ARGS__), false)

/* blocks.c. Gives f32 for codes that have scales, and otherwise the stored type. */
bool q_hct_read_blocks(const struct q_hct *hct, uint64_t first, size_t count, void *values,
                       struct q_scratch *scratch, struct q_error *err);

/* decode.c. Everything but blocks is decoded whole. */

uint64_t q_hct_decoding_memory(const struct q_hct *hct);
/* The values are for q_free_large. */
float *q_hct_decode(const struct q_hct *hct, const struct q_team *team, bool *doubtful,
                    struct q_error *err);

/* view.c */

/* Makes `tensor` a view of an open file's values. `recorded` is the dtype that they came from. */
void q_hct_become_view(struct q_hct *hct, struct q_tensor *tensor, enum q_dtype recorded);
/* The file behind a view, or behind the stack that it is a slice of; else NULL. Only whoever
 * arranges the model may change it. */
struct q_hct *q_hct_behind(const struct q_tensor *tensor);

/* anatomy.c. The member "hct": all that can be read of the file, damaged or not. */
void q_hct_describe(const struct q_hct *hct, struct q_scratch *scratch, struct q_writer *writer);
