/* What a service manager hands over and expects. Without one, none of it does anything. */
#pragma once

#include "common/error.h"

/* The socket that the daemon was started with, or -1. */
int q_systemd_socket(void);
/* How often it must hear "WATCHDOG=1", or 0. */
double q_systemd_watchdog_seconds(void);
/* Lines of KEY=VALUE. It never blocks. */
Q_PRINTF(1) void q_systemd_notify(const char *format, ...);
/* Whether standard error goes to the journal. */
bool q_systemd_has_journal(void);
