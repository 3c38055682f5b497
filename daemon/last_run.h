/* Whether the last daemon died of something that a job can cause: a fault, the watchdog, or the
 * kernel's out-of-memory killer. An administrator's SIGKILL and a power cut are no job's doing. */
#pragma once

#include "common/error.h"

/* Reads the verdict, and begins the record of this run. Call it once, holding the lock. */
bool q_last_run_turn_over(const char *path, bool *crashed, struct q_error *err);
