/* Text from users' files, made fit for JSON, SQL and terminals; and wording for messages. */
#pragma once

#include <stdint.h>

#include "common/memory.h"

bool q_is_utf8(const char *text);
/* Adds valid UTF-8 with no NUL in it: a bad byte becomes U+FFFD and a NUL becomes U+2400.
 * Returns whether there was no bad byte. */
bool q_add_clean(struct q_buffer *out, const char *text, size_t length);
/* Adds text that cannot steer a terminal: control and direction marks are spelt as escapes. */
void q_add_printable(struct q_buffer *out, const char *text);

bool q_starts_with(const char *text, const char *prefix);
/* Ignores letter case, as file name suffixes need. */
bool q_has_suffix(const char *text, const char *suffix);

/* Whether `typed` is the lower-case `key`, in any letter case and with - for _. */
bool q_spells(const char *typed, const char *key);

/* Finds the known word nearest to a mistyped one: offer every known word, then read `best`. */
struct q_nearest {
    const char *typed, *best;
    size_t distance;
};
void q_nearest_offer(struct q_nearest *nearest, const char *known);

/* Short text returned by value, for use inside one printf call. */
struct q_label {
    char text[40];
};
struct q_label q_size_label(uint64_t bytes);  /* "269.1 MB" */
struct q_label q_count_label(uint64_t count); /* "100,000" */
struct q_label q_time_label(double seconds);  /* "2m 05s" */
/* The shortest that is the same f32, and that Python reads as a float: "1e-05", "10000.0". */
struct q_label q_real_label(double value);

static inline const char *q_plural(uint64_t count) {
    return count == 1 ? "" : "s";
}
