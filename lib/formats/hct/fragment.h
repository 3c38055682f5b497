/* A fragment as a stream of bytes. Nothing expands further than it is read, so a frame that would
 * outgrow its tensor costs nothing. A thread reads one at a time. */
#pragma once

#include <zstd.h>

#include "common/checksum.h"
#include "lib/formats/hct/hct.h"

struct q_fragment {
    struct q_running_checksum checksum; /* in a bundle */
    const struct q_hct *hct;
    struct q_scratch *scratch;
    uint64_t start, next, end; /* of its stored bytes */
    void *piece;               /* of those, on the scratch stack until the caller releases it */
    ZSTD_inBuffer input;
    uint64_t left, expected_checksum; /* in a bundle, where one stream holds them all */
    size_t peeked_count;
    unsigned id;
    uint8_t peeked[Q_HCT_RETENTION_HEADER + 4];
    bool is_zstd, frame_ended, in_bundle;
};

bool q_fragment_open(struct q_fragment *fragment, const struct q_hct *hct,
                     const struct q_hct_part *part, struct q_scratch *scratch, struct q_error *err);
/* A bare file is one fragment. Its header may lie in one of several places. */
bool q_fragment_open_bare(struct q_fragment *fragment, const struct q_hct *hct,
                          struct q_scratch *scratch, struct q_error *err);
/* Gives the number of fragments. Call q_fragment_next_in_bundle before reading each one. */
bool q_fragment_open_bundle(struct q_fragment *fragment, const struct q_hct *hct, uint64_t *count,
                            struct q_scratch *scratch, struct q_error *err);
bool q_fragment_next_in_bundle(struct q_fragment *fragment, struct q_error *err);
/* Raises `*window_log` to cover the window of the zstd frame that starts the part, if it is one. */
bool q_fragment_cover_window(const struct q_hct *hct, const struct q_hct_part *part,
                             unsigned *window_log, struct q_scratch *scratch, struct q_error *err);

/* The next four bytes, which stay to be read. Those past the end are zero. */
bool q_fragment_peek(struct q_fragment *fragment, uint8_t bytes[4], struct q_error *err);
/* Gives fewer only at the end. */
bool q_fragment_take_some(struct q_fragment *fragment, void *bytes, size_t length, size_t *taken,
                          struct q_error *err);
bool q_fragment_take(struct q_fragment *fragment, void *bytes, size_t length, struct q_error *err);
/* Fails if there is more. */
bool q_fragment_end(struct q_fragment *fragment, struct q_error *err);

#define q_fragment_fail(fragment, err, format, ...)                                                \
    q_hct_fail((fragment)->hct, (fragment)->start, err, "fragment %u " format, (fragment)->id,     \
               ##__VA_ARGS__)
