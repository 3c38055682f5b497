#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/bytes.h"
#include "common/numbers.h"
#include "lib/formats/gguf/gguf.h"

enum {
    WINDOW = 1 << 18,
    MOST_KEYS = 1 << 16,
    LONGEST_TEXT = 4096,
    MOST_NESTING = 8,
    MOST_SPELT_ITEMS = 1024,
    WIDEST_ALIGNMENT = 1 << 20
};
static const uint64_t LARGEST_HEADER = (uint64_t)1 << 30;

/* After a failure every read gives zeros, so the parser checks once for each record. */
struct parser {
    const struct q_tensor *bytes;
    struct q_arena *arena;
    struct q_error *err;
    bool failed;
    bool took_utf8; /* whether the latest text was valid */
    uint64_t at, window_start, window_end;
    uint8_t window[WINDOW];
};

Q_PRINTF(3) static bool refuse(struct parser *parser, enum q_code code, const char *format, ...) {
    if (parser->failed) return false;
    struct q_buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    q_buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    q_error_set(parser->err, code, "%s: at byte %" PRIu64 ": %s; %s", parser->bytes->file->io.path,
                parser->at, q_buffer_text(&text),
                q_code_is_damage(code) ? "download or convert the file again"
                                       : "convert the model again with a current llama.cpp");
    q_buffer_free(&text);
    parser->failed = true;
    return false;
}

static uint64_t left(const struct parser *parser) {
    return parser->bytes->elements - parser->at;
}

static bool skip(struct parser *parser, uint64_t length) {
    if (length > left(parser))
        return refuse(parser, Q_TRUNCATED,
                      "the header wants %" PRIu64 " more bytes, and the file has %" PRIu64, length,
                      left(parser));
    if (parser->at + length > LARGEST_HEADER)
        return refuse(parser, Q_LIMIT, "the header is over 1 GiB");
    parser->at += length;
    return !parser->failed;
}

static const uint8_t *take(struct parser *parser, size_t length) {
    static const uint8_t zeros[LONGEST_TEXT];
    const uint64_t start = parser->at;
    if (!skip(parser, length)) return zeros;
    if (parser->at > parser->window_end) {
        parser->window_start = start;
        parser->window_end = q_min(start + WINDOW, parser->bytes->elements);
        parser->failed = !q_tensor_read_once(parser->bytes, start, parser->window_end - start,
                                             parser->window, parser->err);
    }
    return parser->failed ? zeros : parser->window + (start - parser->window_start);
}

static uint64_t take_word(struct parser *parser, size_t width) {
    const uint8_t *bytes = take(parser, width);
    return q_load(bytes, width);
}

/* NULL for one that is too long to keep. */
static const char *take_text(struct parser *parser) {
    const uint64_t length = take_word(parser, 8);
    if (length > LONGEST_TEXT) {
        skip(parser, length);
        return NULL;
    }
    const uint8_t *bytes = take(parser, length);
    if (parser->failed) return NULL;
    struct q_buffer clean = {0};
    parser->took_utf8 = q_add_clean(&clean, (const char *)bytes, length);
    const char *text = NULL;
    if (q_buffer_ok(&clean, parser->err))
        text = q_arena_copy(parser->arena, q_buffer_text(&clean), clean.length, parser->err);
    q_buffer_free(&clean);
    parser->failed = !text;
    return text;
}

static const char *take_name(struct parser *parser) {
    const char *name = take_text(parser);
    if (!name) refuse(parser, Q_CORRUPT, "a name is over %d bytes long", LONGEST_TEXT);
    return name ? name : "";
}

static size_t width_of(uint64_t type) {
    static const uint8_t widths[Q_GGUF_VALUE_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    return type < Q_GGUF_VALUE_TYPES ? widths[type] : 0;
}

static bool skip_text(struct parser *parser) {
    const uint64_t length = take_word(parser, 8);
    return skip(parser, length);
}

static bool skip_array(struct parser *parser, struct q_gguf_key *key, int depth) {
    const uint64_t type = take_word(parser, 4);
    const uint64_t count = take_word(parser, 8);
    if (type >= Q_GGUF_VALUE_TYPES || depth > MOST_NESTING)
        return refuse(parser, Q_CORRUPT, "the key \"%.300s\" is an array of an unknown type",
                      key->name);
    if (!depth) {
        key->item_type = (enum q_gguf_value)type;
        key->count = count;
    }
    if (count > left(parser) / (width_of(type) ? width_of(type) : 8))
        return refuse(parser, Q_TRUNCATED,
                      "the key \"%.300s\" has %" PRIu64 " values, more than the file can hold",
                      key->name, count);
    if (width_of(type)) return skip(parser, count * width_of(type));
    for (uint64_t i = 0; i < count; i++) {
        const bool skipped =
            type == Q_GGUF_STRING ? skip_text(parser) : skip_array(parser, key, depth + 1);
        if (!skipped) return false;
    }
    return true;
}

static double number_in(uint64_t word, uint64_t type) {
    static const enum q_dtype dtypes[Q_GGUF_VALUE_TYPES] = {
        Q_U8, Q_I8, Q_U16, Q_I16, Q_U32, Q_I32, Q_F32, Q_U8, 0, 0, Q_U64, Q_I64, Q_F64};
    return (double)q_dtype_value(dtypes[type], &word, 0);
}

static bool take_key(struct parser *parser, struct q_gguf_key *key) {
    *key = (struct q_gguf_key){.number = NAN, .start = parser->at};
    key->name = take_name(parser);
    const uint64_t type = take_word(parser, 4);
    key->type = (enum q_gguf_value)q_min(type, Q_GGUF_VALUE_TYPES);
    if (type == Q_GGUF_STRING)
        key->text = take_text(parser);
    else if (type == Q_GGUF_ARRAY)
        skip_array(parser, key, 0);
    else if (width_of(type))
        key->number = number_in(take_word(parser, width_of(type)), type);
    else
        refuse(parser, Q_CORRUPT, "the key \"%.300s\" has the unknown type %" PRIu64, key->name,
               type);
    key->end = parser->at;
    return !parser->failed;
}

/* The size stays UINT64_MAX for a type that is not known. */
static bool take_entry(struct parser *parser, struct q_gguf_entry *entry) {
    entry->name = take_name(parser);
    if (!parser->took_utf8)
        return refuse(parser, Q_CORRUPT, "the name of tensor \"%.300s\" is not valid UTF-8",
                      entry->name);
    entry->rank = (uint32_t)take_word(parser, 4);
    if (entry->rank > Q_GGUF_MAX_RANK)
        return refuse(parser, Q_CORRUPT, "tensor \"%.300s\" has %u dimensions, and GGUF allows %d",
                      entry->name, entry->rank, Q_GGUF_MAX_RANK);
    uint64_t elements = 1;
    bool fits = true;
    for (size_t i = entry->rank; i-- > 0;) {
        entry->shape[i] = take_word(parser, 8);
        if (!q_multiply(elements, entry->shape[i], &elements)) fits = false;
        if (elements >> 56) fits = false;
    }
    entry->type = (uint32_t)take_word(parser, 4);
    entry->offset = take_word(parser, 8);
    if (!fits || entry->offset >> 60)
        return refuse(parser, Q_CORRUPT, "tensor \"%.300s\" has an impossible size or offset",
                      entry->name);
    const struct q_ggml_type *type = entry->type < Q_GGML_TYPES ? &q_ggml_types[entry->type] : NULL;
    entry->size = UINT64_MAX;
    if (!type || !type->length) return !parser->failed;
    if ((entry->rank ? entry->shape[entry->rank - 1] : 1) % type->length)
        return refuse(parser, Q_CORRUPT, "the rows of tensor \"%.300s\" are not whole blocks of %s",
                      entry->name, type->codec.name);
    entry->size = elements / type->length * type->size;
    return !parser->failed;
}

static int by_offset(const void *left_entry, const void *right_entry) {
    const struct q_gguf_entry *a = left_entry, *b = right_entry;
    if (a->offset != b->offset) return q_order(a->offset, b->offset);
    if (a->size != b->size) return q_order(a->size, b->size);
    return strcmp(a->name, b->name);
}

static bool place_entries(struct parser *parser, struct q_gguf *gguf, uint64_t file_size) {
    qsort(gguf->entries, gguf->entry_count, sizeof *gguf->entries, by_offset);
    for (size_t i = gguf->entry_count; i-- > 0;) {
        struct q_gguf_entry *entry = &gguf->entries[i],
                            *next = i + 1 < gguf->entry_count ? entry + 1 : NULL;
        entry->offset += gguf->data_start;
        const uint64_t end = next ? next->offset : q_max(file_size, entry->offset);
        if (entry->size == UINT64_MAX) entry->size = end - entry->offset;
        if (!next || entry->offset + entry->size <= end) continue;
        parser->at = next->offset;
        return refuse(parser, Q_CORRUPT, "tensors \"%.300s\" and \"%.300s\" overlap", entry->name,
                      next->name);
    }
    return true;
}

static bool parse(struct parser *parser, struct q_gguf *gguf, uint64_t file_size) {
    const uint8_t *magic = take(parser, 4);
    const bool has_magic = memcmp(magic, Q_GGUF_MAGIC, 4) == 0;
    const uint64_t version = take_word(parser, 4);
    const uint64_t entries = take_word(parser, 8);
    const uint64_t keys = take_word(parser, 8);
    if (parser->failed) return false;
    parser->at = has_magic ? 4 : 0;
    if (!has_magic) return refuse(parser, Q_CORRUPT, "it does not start as a GGUF file does");
    if (version != 2 && version != 3)
        return refuse(parser, Q_UNSUPPORTED,
                      "it is %sGGUF version %u, and quantd reads little-endian versions 2 and 3",
                      version & 0xffff ? "" : "big-endian ",
                      version & 0xffff ? (uint32_t)version : __builtin_bswap32((uint32_t)version));
    parser->at = 24;
    if (entries > left(parser) / 24 || keys > left(parser) / 13)
        return refuse(parser, Q_TRUNCATED,
                      "it counts %" PRIu64 " tensors and %" PRIu64
                      " keys, more than the file can hold",
                      entries, keys);
    if (entries > Q_MAX_TENSORS || keys > MOST_KEYS)
        return refuse(parser, Q_LIMIT, "it counts more than %d tensors or %d keys", Q_MAX_TENSORS,
                      MOST_KEYS);
    gguf->keys = q_arena_alloc(parser->arena, keys, sizeof *gguf->keys, parser->err);
    if (!gguf->keys) return false;
    gguf->entries = q_arena_alloc(parser->arena, entries, sizeof *gguf->entries, parser->err);
    if (!gguf->entries) return false;
    for (; gguf->key_count < keys; gguf->key_count++)
        if (!take_key(parser, &gguf->keys[gguf->key_count])) return false;
    for (; gguf->entry_count < entries; gguf->entry_count++)
        if (!take_entry(parser, &gguf->entries[gguf->entry_count])) return false;
    gguf->alignment = q_gguf_key(gguf, "general", "alignment")
                          ? q_gguf_count(gguf, "general", "alignment")
                          : Q_GGUF_USUAL_ALIGNMENT;
    if (!gguf->alignment || gguf->alignment > WIDEST_ALIGNMENT ||
        gguf->alignment & (gguf->alignment - 1))
        return refuse(parser, Q_CORRUPT, "general.alignment is not a power of two up to %d",
                      WIDEST_ALIGNMENT);
    /* A file with no tensors need not be padded. */
    gguf->data_start =
        entries ? q_divide_up(parser->at, gguf->alignment) * gguf->alignment : parser->at;
    return place_entries(parser, gguf, file_size);
}

const struct q_gguf *q_gguf_parse(const struct q_tensor *bytes, uint64_t file_size,
                                  struct q_arena *arena, struct q_error *err) {
    struct q_gguf *gguf = q_arena_alloc(arena, 1, sizeof *gguf, err);
    if (!gguf) return NULL;
    struct parser *parser = q_alloc(1, sizeof *parser, err);
    if (!parser) return NULL;
    gguf->bytes = *bytes;
    parser->bytes = bytes;
    parser->arena = arena;
    parser->err = err;
    const bool ok = parse(parser, gguf, file_size);
    q_free(parser);
    return ok ? gguf : NULL;
}

const struct q_gguf_key *q_gguf_key(const struct q_gguf *gguf, const char *prefix,
                                    const char *name) {
    const size_t length = prefix ? strlen(prefix) + 1 : 0;
    for (const struct q_gguf_key *key = gguf->keys; key < gguf->keys + gguf->key_count; key++)
        if ((!prefix || (q_starts_with(key->name, prefix) && key->name[length - 1] == '.')) &&
            strcmp(key->name + length, name) == 0)
            return key;
    return NULL;
}

uint64_t q_gguf_count(const struct q_gguf *gguf, const char *prefix, const char *name) {
    const struct q_gguf_key *key = q_gguf_key(gguf, prefix, name);
    return key && key->number >= 0 && key->number <= UINT32_MAX && key->number == floor(key->number)
               ? (uint64_t)key->number
               : 0;
}

const char *q_gguf_text(const struct q_gguf *gguf, const char *name) {
    const struct q_gguf_key *key = q_gguf_key(gguf, NULL, name);
    return key && key->text ? key->text : "";
}

static void spell_number(struct q_buffer *text, enum q_gguf_value type, double number) {
    if (type == Q_GGUF_BOOL)
        q_buffer_add_text(text, number ? "true" : "false");
    else if (type == Q_GGUF_F32 || type == Q_GGUF_F64)
        q_buffer_add_text(text, q_real_label(number).text);
    else
        q_buffer_printf(text, "%.0f", number);
}

static bool spell_array(struct q_buffer *text, const struct q_gguf *gguf,
                        const struct q_gguf_key *key, struct q_error *err) {
    uint8_t items[MOST_SPELT_ITEMS * sizeof(uint64_t) + Q_KERNEL_SLACK];
    const size_t width = width_of(key->item_type);
    const size_t count = width && key->count <= MOST_SPELT_ITEMS ? key->count : 0;
    if (!q_tensor_read_once(&gguf->bytes, key->end - count * width, count * width, items, err))
        return false;
    q_buffer_add_text(text, "[");
    for (size_t i = 0; i < count; i++) {
        if (i) q_buffer_add_text(text, ", ");
        spell_number(text, key->item_type,
                     number_in(q_load(items + i * width, width), key->item_type));
    }
    q_buffer_add_text(text, "]");
    return true;
}

const char *q_gguf_spell(const struct q_gguf *gguf, const struct q_gguf_key *key,
                         struct q_arena *arena, struct q_error *err) {
    if (key->type == Q_GGUF_STRING) return key->text ? key->text : "";
    struct q_buffer text = {0};
    bool ok = true;
    if (key->type == Q_GGUF_ARRAY)
        ok = spell_array(&text, gguf, key, err);
    else
        spell_number(&text, key->type, key->number);
    const char *copy =
        ok && q_buffer_ok(&text, err) ? q_arena_copy(arena, text.data, text.length, err) : NULL;
    q_buffer_free(&text);
    return copy;
}
