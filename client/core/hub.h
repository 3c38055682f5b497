/* hf:// names are looked up by qctl, in its caller's cache: the daemon's environment may differ. */
#pragma once

#include "common/memory.h"

bool is_hub_name(const char *word);
/* The snapshot that hf://[models/]ORG/NAME[@REVISION][/PATH] names, or that PATH in it. */
const char *find_in_hub_cache(const char *word, struct q_arena *arena, struct q_error *err);
