/* One thread's working memory. It is a stack: a function takes a mark, allocates, and releases to
 * the mark before it returns, unless its result lives there. After a failure it need not, as
 * whoever started the work releases everything. The blocks keep their memory from chunk to chunk,
 * so in a steady state nothing is allocated. */
#pragma once

#include "common/memory.h"
#include "kernels/kernels.h"
#include "lib/model/bands.h"

/* A view takes one to three blocks while it reads its parent, so this allows deep nesting. */
enum { Q_SCRATCH_DEPTH = 64 };

/* What a result should mention, although the work went on. Journals hold these numbers. */
enum q_caveat {
    Q_NO_CAVEAT,
    Q_CAVEAT_CHECKSUM,
    Q_CAVEAT_OUT_OF_RANGE,
    Q_CAVEAT_OUT_OF_REACH,
    Q_CAVEAT_SINGULAR
};

/* A trellis search that a GPU has done. */
struct q_searched {
    const uint8_t *phases, *classes;
};

/* Columns that a thread keeps from chunk to chunk; see strips.h. */
enum q_band_class { Q_BAND_OF_WEIGHTS, Q_BAND_OF_SCALES };
enum { Q_BANDS_KEPT = 6 };

/* Zeroed, with `kernels` set, it is ready to use. */
struct q_scratch {
    const struct q_kernels *kernels;
    struct q_buffer blocks[Q_SCRATCH_DEPTH];
    size_t depth; /* how many of those are in use */
    struct q_band_hold bands[Q_BANDS_KEPT];
    uint64_t band_uses;
    struct ZSTD_CCtx_s *entropy_coder, *match_coder, *stream_coder;
    struct ZSTD_DCtx_s *decoder, *stream_decoder;

    /* For the chunk in hand. */
    const struct q_wholes *wholes;     /* the tensors that are loaded for it, or NULL */
    const struct q_searched *searched; /* or NULL */
    enum q_caveat caveat;              /* a read may set it, and its caller clears it */
};

static inline size_t q_scratch_mark(const struct q_scratch *scratch) {
    return scratch->depth;
}

/* As q_reserve_aligned. The memory lasts until a release to an earlier mark. */
void *q_scratch_alloc(struct q_scratch *scratch, size_t size, struct q_error *err);
/* The same, for a caller that learns the size later or changes it. */
struct q_buffer *q_scratch_buffer(struct q_scratch *scratch, struct q_error *err);
void q_scratch_release(struct q_scratch *scratch, size_t mark);
/* Between two chunks: releases everything, and forgets what was loaded. */
void q_scratch_reset(struct q_scratch *scratch);

/* Each readies its coder for a new frame, with the default settings. */
bool q_scratch_stream_coder(struct q_scratch *scratch, struct q_error *err);
bool q_scratch_stream_decoder(struct q_scratch *scratch, struct q_error *err);
/* Fails if the library in use refuses it, which another version may do to an experimental one. */
bool q_zstd_set(struct ZSTD_CCtx_s *coder, int parameter, int value, struct q_error *err);
/* The decoder keeps the largest window that it has needed. This frees it if that passes `most`. */
void q_scratch_trim_stream_decoder(struct q_scratch *scratch, size_t most);
/* Leaves it ready to use again. */
void q_scratch_free(struct q_scratch *scratch);
