#include "common/bytes.h"

uint8_t *q_put_varint(uint8_t *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

void q_add_varint(struct q_buffer *out, uint64_t value) {
    uint8_t bytes[10];
    q_buffer_add(out, bytes, (size_t)(q_put_varint(bytes, value) - bytes));
}

void q_add_string(struct q_buffer *out, const char *text) {
    q_add_varint(out, strlen(text));
    q_buffer_add_text(out, text);
}

const uint8_t *q_take(struct q_cursor *cursor, uint64_t length) {
    if (length > cursor->left) cursor->overrun = true;
    if (cursor->overrun) return NULL;
    cursor->at += length;
    cursor->left -= length;
    return cursor->at - length;
}

uint64_t q_take_word(struct q_cursor *cursor, size_t width) {
    const uint8_t *bytes = q_take(cursor, width);
    return bytes ? q_load(bytes, width) : 0;
}

uint64_t q_take_varint(struct q_cursor *cursor) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint64_t byte = q_take_word(cursor, 1);
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80) return cursor->overrun ? 0 : value;
    }
    cursor->overrun = true;
    return 0;
}

const char *q_take_string(struct q_cursor *cursor, size_t *length) {
    const uint64_t claimed = q_take_varint(cursor);
    const uint8_t *text = q_take(cursor, claimed);
    *length = text ? claimed : 0;
    return text ? (const char *)text : "";
}
