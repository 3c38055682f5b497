/* The command line, over the settings file that it names. */
#pragma once

#include "config/config.h"

enum q_action { Q_SERVE, Q_RUN_PART, Q_CHECK_CONFIG, Q_HELP, Q_SHOW_VERSION };

extern const char q_usage[];

/* `config` is freshly initialised. One thread at a time. */
bool q_options_read(char **argv, struct q_config *config, enum q_action *action,
                    struct q_error *err);
