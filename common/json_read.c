#include "common/json_read.h"

#include <inttypes.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#include "common/numbers.h"
#include "common/text.h"

struct walk {
    q_json_visitor *visit;
    void *context;
    struct q_error *err;
    struct q_buffer key, text;
    bool has_key, key_is_unicode, key_is_altered, complete, refused;
    int depth;
    uint64_t events;
};

static bool deliver(struct walk *walk, const struct q_json_event *event) {
    if (walk->depth > Q_JSON_MAX_DEPTH)
        return q_fail(walk->err, Q_CORRUPT, "JSON nested more than %d deep", Q_JSON_MAX_DEPTH);
    if (!q_buffer_ok(&walk->key, walk->err) || !q_buffer_ok(&walk->text, walk->err)) return false;
    return walk->visit(walk->context, event, walk->err);
}

/* Returning 0 stops YAJL, which also serves to stop it before any padding. */
static int emit(struct walk *walk, enum q_json_type type, const char *text, size_t length) {
    q_buffer_clear(&walk->text);
    q_add_clean(&walk->text, text, length);
    const bool is_altered = walk->text.length != length;
    if (type == Q_JSON_END) walk->depth--;
    const struct q_json_event event = {.type = type,
                                       .depth = walk->depth,
                                       .key = walk->has_key ? q_buffer_text(&walk->key) : NULL,
                                       .text = q_buffer_text(&walk->text),
                                       .key_is_unicode = !walk->has_key || walk->key_is_unicode,
                                       .is_altered =
                                           is_altered || (walk->has_key && walk->key_is_altered)};
    if (type == Q_JSON_ARRAY || type == Q_JSON_OBJECT) walk->depth++;
    walk->has_key = false;
    walk->events++;
    walk->refused = !deliver(walk, &event);
    walk->complete = walk->depth == 0;
    return !walk->refused && !walk->complete;
}

static int on_null(void *walk) {
    return emit(walk, Q_JSON_NULL, "null", 4);
}

static int on_boolean(void *walk, int value) {
    return emit(walk, Q_JSON_BOOL, value ? "true" : "false", value ? 4 : 5);
}

static int on_number(void *walk, const char *text, size_t length) {
    return emit(walk, Q_JSON_NUMBER, text, length);
}

static int on_string(void *walk, const unsigned char *text, size_t length) {
    return emit(walk, Q_JSON_STRING, (const char *)text, length);
}

static int on_key(void *context, const unsigned char *text, size_t length) {
    struct walk *walk = context;
    q_buffer_clear(&walk->key);
    walk->key_is_unicode = q_add_clean(&walk->key, (const char *)text, length);
    walk->key_is_altered = walk->key.length != length;
    walk->has_key = true;
    return 1;
}

static int on_object(void *walk) {
    return emit(walk, Q_JSON_OBJECT, "", 0);
}

static int on_array(void *walk) {
    return emit(walk, Q_JSON_ARRAY, "", 0);
}

static int on_end(void *walk) {
    return emit(walk, Q_JSON_END, "", 0);
}

static const yajl_callbacks callbacks = {.yajl_null = on_null,
                                         .yajl_boolean = on_boolean,
                                         .yajl_number = on_number,
                                         .yajl_string = on_string,
                                         .yajl_start_map = on_object,
                                         .yajl_map_key = on_key,
                                         .yajl_end_map = on_end,
                                         .yajl_start_array = on_array,
                                         .yajl_end_array = on_end};

static bool malformed(yajl_handle parser, uint64_t at, struct q_error *err) {
    unsigned char *reason = yajl_get_error(parser, 0, NULL, 0);
    const char *text = reason ? (const char *)reason : "";
    size_t length = strlen(text);
    while (length && strchr(".\n", text[length - 1]))
        length--;
    q_error_set(err, Q_CORRUPT, "not valid JSON at byte %" PRIu64 " (%.*s)", at, (int)length, text);
    yajl_free_error(parser, reason);
    return false;
}

static bool feed(yajl_handle parser, struct walk *walk, const uint8_t *bytes, size_t length,
                 uint64_t offset) {
    size_t at = 0;
    if (!walk->complete) {
        const yajl_status status = yajl_parse(parser, bytes, length);
        if (status == yajl_status_ok) return true;
        if (walk->refused) return false;
        at = yajl_get_bytes_consumed(parser);
        if (status == yajl_status_error) return malformed(parser, offset + at, walk->err);
    }
    for (; at < length; at++)
        if (bytes[at] && !strchr(" \t\r\n", bytes[at]))
            return q_fail(walk->err, Q_CORRUPT, "text follows the JSON value, at byte %" PRIu64,
                          offset + at);
    return true;
}

enum { ESCAPE_LENGTH = 6 };

/* `digits` are those that may follow "\ud". */
static bool is_surrogate(const uint8_t *at, size_t left, const char *digits) {
    if (left < ESCAPE_LENGTH || at[0] != '\\' || at[1] != 'u') return false;
    return (at[2] == 'd' || at[2] == 'D') && at[3] && strchr(digits, at[3]);
}

/* YAJL makes "?" of a lone high surrogate, or joins it with any escape that follows. A low one
 * comes through as bytes that are not UTF-8, so this turns the one into the other. Gives how many
 * bytes are ready, which leaves out an escape that needs the next block. */
static size_t expose_lone_surrogates(uint8_t *bytes, size_t length, bool is_last_block) {
    for (size_t at = 0; at < length; at += 2) {
        uint8_t *escape = memchr(bytes + at, '\\', length - at);
        if (!escape) break;
        at = (size_t)(escape - bytes);
        const size_t left = length - at;
        if (left < (size_t)2 * ESCAPE_LENGTH && !is_last_block) return at;
        if (!is_surrogate(escape, left, "89abAB")) continue;
        if (!is_surrogate(escape + ESCAPE_LENGTH, left - ESCAPE_LENGTH, "cdefCDEF"))
            escape[3] = 'c';
    }
    return length;
}

static bool feed_all(yajl_handle parser, struct walk *walk, const struct q_json_source *source,
                     struct q_buffer *block) {
    const uint64_t end = source->start + source->length;
    size_t block_size = 256 * Q_KIB;
    for (uint64_t at = source->start; at < end;) {
        size_t length = q_min(block_size, end - at);
        const uint64_t events = walk->events;
        uint8_t *bytes = q_buffer_reserve(block, length, walk->err);
        if (!bytes) return false;
        if (!source->read(source->context, at, length, bytes, walk->err)) return false;
        length = expose_lone_surrogates(bytes, length, at + length == end);
        const bool first = at == source->start && length >= 3;
        if (first && bytes[0] >= 0xfe && bytes[1] >= 0xfe)
            return q_fail(walk->err, Q_CORRUPT, "saved as UTF-16, but JSON must be UTF-8");
        const size_t mark = first && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
        if (!feed(parser, walk, bytes + mark, length - mark, at + mark)) return false;
        /* YAJL rescans an unfinished string from its start; doubling keeps that linear. */
        if (walk->events == events && !walk->complete) block_size *= 2;
        at += length;
    }
    if (!walk->complete) yajl_complete_parse(parser);
    return !walk->refused && (walk->complete || malformed(parser, end, walk->err));
}

bool q_json_walk(const struct q_json_source *source, q_json_visitor *visit, void *context,
                 struct q_error *err) {
    struct walk walk = {.visit = visit, .context = context, .err = err};
    struct q_buffer block = {0};
    yajl_handle parser = yajl_alloc(&callbacks, NULL, &walk);
    if (!parser) return q_fail(err, Q_NO_MEMORY, "out of memory");
    const bool ok = feed_all(parser, &walk, source, &block);
    yajl_free(parser);
    q_buffer_free(&block);
    q_buffer_free(&walk.key);
    q_buffer_free(&walk.text);
    return ok;
}
