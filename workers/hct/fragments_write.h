/* The HTNS container, for writers. */
#pragma once

#include <zstd.h>

#include "workers/hct/write.h"

enum { Q_HTNS_MOST_FRAGMENTS = 32 };

struct q_htns {
    struct q_hct_job *job;
    unsigned count;
    struct q_hct_part fragments[Q_HTNS_MOST_FRAGMENTS]; /* offsets count from the data's start */
    uint64_t data_size;
};

/* Adds stored bytes to a fragment, which is the last one so far. The caller sets its checksum. */
bool q_htns_append(struct q_htns *htns, unsigned id, const void *bytes, size_t length,
                   struct q_error *err);
bool q_htns_finish(const struct q_htns *htns, bool spectral, struct q_error *err);

/* Readies a coder for one frame of `size` bytes, and makes it first if it is NULL. */
bool q_frame_begin(ZSTD_CCtx **coder, int level, uint64_t size, struct q_error *err);
/* `out` has room for all that can come of it. */
bool q_frame_add(ZSTD_CCtx *coder, const void *bytes, size_t length, ZSTD_EndDirective how,
                 ZSTD_outBuffer *out, struct q_error *err);
