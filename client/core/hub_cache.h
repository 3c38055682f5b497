#pragma once

#include "common/memory.h"

/* Where huggingface_hub keeps its downloads, given this process's environment. */
const char *hub_cache_directory(struct q_arena *arena, struct q_error *err);
