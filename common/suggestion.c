#include "common/suggestion.h"

#include <string.h>

#include "common/numbers.h"

/* EDIT is what q_nearest_offer charges for a letter, unless one word holds the other. */
enum { EDIT = 8, MOST_EDITS = 2, SHORTEST = 3 };

const char *q_suggestion(const struct q_nearest *nearest) {
    const size_t length = strlen(nearest->typed);
    if (length < SHORTEST) return NULL;
    const size_t edits = q_min(length / 2, MOST_EDITS);
    return nearest->distance <= edits * EDIT ? nearest->best : NULL;
}
