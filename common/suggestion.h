/* "Did you mean": said only when the known word is near enough to be what was meant. */
#pragma once

#include "common/text.h"

/* The nearest word, or NULL if even that is far from what was typed. */
const char *q_suggestion(const struct q_nearest *nearest);
