/* The daemon's log: one line per event on standard error, from any thread. */
#pragma once

#include "common/error.h"

enum q_log_level { Q_LOG_ERROR, Q_LOG_WARNING, Q_LOG_INFO, Q_LOG_DEBUG, Q_LOG_LEVELS };

extern const char *const q_log_level_names[Q_LOG_LEVELS];

/* Lines then have a priority and no time. Before any thread starts. */
void q_log_to_journal(void);
void q_log_set_level(enum q_log_level level);
Q_PRINTF(2) void q_log(enum q_log_level level, const char *format, ...);
