#include "daemon/rpc/framing.h"

#include <string.h>

size_t q_framer_unread(const struct q_framer *framer) {
    return framer->bytes.length - framer->consumed;
}

bool q_framer_next_line(struct q_framer *framer, size_t limit, const char **line, size_t *length) {
    const struct q_buffer *bytes = &framer->bytes;
    if (!q_framer_unread(framer)) return false;
    *line = bytes->data + framer->consumed;
    const char *end = memchr(bytes->data + framer->scanned, '\n', bytes->length - framer->scanned);
    *length = end ? (size_t)(end - *line) : q_framer_unread(framer);
    framer->scanned = framer->consumed + *length + (end != NULL);
    if (!end && !framer->ended && *length <= limit) return false;
    framer->consumed = framer->scanned;
    return true;
}

bool q_framer_compact(struct q_framer *framer) {
    if (!framer->consumed) return true;
    struct q_buffer rest = {0};
    const size_t length = q_framer_unread(framer);
    if (length) q_buffer_add(&rest, framer->bytes.data + framer->consumed, length);
    q_buffer_free(&framer->bytes);
    framer->bytes = rest;
    framer->scanned -= framer->consumed;
    framer->consumed = 0;
    return !rest.failed;
}

void q_framer_abandon(struct q_framer *framer) {
    framer->ended = true;
    framer->consumed = framer->scanned = framer->bytes.length;
}
