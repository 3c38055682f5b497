/* Cuts the bytes that a client sends into lines. */
#pragma once

#include "common/memory.h"

struct q_framer {
    struct q_buffer bytes;    /* add to it as they arrive */
    size_t consumed, scanned; /* of the bytes: given out, and known to hold no newline */
    bool ended;               /* no more will come */
};

size_t q_framer_unread(const struct q_framer *framer);
/* False if no line is complete. One that passes `limit` is given at once, without its end. A line
 * has no newline, and lasts until the bytes are added to or compacted. */
bool q_framer_next_line(struct q_framer *framer, size_t limit, const char **line, size_t *length);
/* Drops the lines that were given, and the memory that a long one needed. False without memory. */
bool q_framer_compact(struct q_framer *framer);
/* Gives no more lines. */
void q_framer_abandon(struct q_framer *framer);
