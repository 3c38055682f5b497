#include "common/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/numbers.h"

/* The length of the character at `text`, or 0 if it is not valid UTF-8. */
static size_t next_character(const char *text, size_t available, uint32_t *character) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    *character = bytes[0];
    if (bytes[0] < 0x80) return 1;
    const size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > available) return 0;
    uint32_t value = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) return 0;
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    if (value < least[length] || value > 0x10ffff || (value >= 0xd800 && value < 0xe000)) return 0;
    *character = value;
    return length;
}

static size_t clean_prefix(const char *text, size_t length) {
    size_t at = 0;
    while (at < length && text[at]) {
        uint32_t character;
        const size_t step = next_character(text + at, length - at, &character);
        if (!step) break;
        at += step;
    }
    return at;
}

bool q_is_utf8(const char *text) {
    const size_t length = strlen(text);
    return clean_prefix(text, length) == length;
}

bool q_add_clean(struct q_buffer *out, const char *text, size_t length) {
    bool is_utf8 = true;
    for (size_t at = 0; at < length; at++) {
        const size_t clean = clean_prefix(text + at, length - at);
        q_buffer_add(out, text + at, clean);
        at += clean;
        if (at == length) break;
        if (text[at]) is_utf8 = false;
        q_buffer_add_text(out, text[at] ? "\uFFFD" : "\u2400");
    }
    return is_utf8;
}

void q_add_printable(struct q_buffer *out, const char *text) {
    for (size_t left = strlen(text); left;) {
        uint32_t c;
        const size_t length = next_character(text, left, &c);
        if (length == 0 || c < 0x20 || (c >= 0x7f && c < 0xa0))
            q_buffer_printf(out, "\\x%02" PRIx32, c);
        else if ((c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069))
            q_buffer_printf(out, "\\u%04" PRIx32, c);
        else
            q_buffer_add(out, text, length);
        text += q_max(length, 1);
        left -= q_max(length, 1);
    }
}

bool q_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool q_has_suffix(const char *text, const char *suffix) {
    const size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && strcasecmp(text + length - wanted, suffix) == 0;
}

static size_t edit_distance(const char *a, const char *b) {
    enum { LONGEST = 63 };
    const size_t a_length = strnlen(a, LONGEST), b_length = strnlen(b, LONGEST);
    size_t row[LONGEST + 1];
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            const bool differ = tolower((uint8_t)a[i - 1]) != tolower((uint8_t)b[j - 1]);
            const size_t best = q_min(diagonal + differ, q_min(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[b_length];
}

void q_nearest_offer(struct q_nearest *nearest, const char *known) {
    /* People shorten and lengthen names: "worker_threads" means "threads". */
    const bool contained = strlen(nearest->typed) > 2 &&
                           (strcasestr(known, nearest->typed) || strcasestr(nearest->typed, known));
    const size_t distance = edit_distance(nearest->typed, known) * (contained ? 1 : 8);
    if (nearest->best && distance >= nearest->distance) return;
    nearest->best = known;
    nearest->distance = distance;
}

struct q_label q_size_label(uint64_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    struct q_label label;
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.95; unit++)
        value /= 1000;
    snprintf(label.text, sizeof label.text, "%.*f %s", unit > 0, value, units[unit]);
    return label;
}

struct q_label q_count_label(uint64_t count) {
    struct q_label label = {{0}};
    char digits[24];
    const int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    for (int i = 0, at = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0) label.text[at++] = ',';
        label.text[at++] = digits[i];
    }
    return label;
}

struct q_label q_time_label(double seconds) {
    struct q_label label;
    const unsigned whole = seconds < 1e9 ? (unsigned)seconds : 1000000000;
    if (whole >= 3600)
        snprintf(label.text, sizeof label.text, "%uh %02um", whole / 3600, whole / 60 % 60);
    else if (whole >= 60)
        snprintf(label.text, sizeof label.text, "%um %02us", whole / 60, whole % 60);
    else
        snprintf(label.text, sizeof label.text, "%.*f s", whole ? 1 : 2, seconds);
    return label;
}

bool q_spells(const char *typed, const char *key) {
    for (; *key; typed++, key++)
        if ((*typed == '-' ? '_' : tolower((unsigned char)*typed)) != *key) return false;
    return *typed == '\0';
}

struct q_label q_real_label(double value) {
    struct q_label label;
    for (int digits = 7; digits <= 9; digits++) {
        snprintf(label.text, sizeof label.text, "%.*g", digits, value);
        if (strtof(label.text, NULL) == (float)value) break;
    }
    const size_t length = strlen(label.text);
    if (!strpbrk(label.text, ".en"))
        snprintf(label.text + length, sizeof label.text - length, ".0");
    return label;
}
