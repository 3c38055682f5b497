/* What a service manager hands over and expects. Without one, none of it does anything. */
#pragma once

#include "common/error.h"

/* The socket that the daemon was started with, or -1. */
int q_systemd_socket(void);
/* How often it must hear "WATCHDOG=1", or 0. */
double q_systemd_watchdog_seconds(void);
/* Lines of KEY=VALUE. It never blocks, and is false if they are worth sending again later. */
Q_PRINTF(1) bool q_systemd_notify(const char *format, ...);
/* For a constant such as "READY=1", which q_systemd_resend sends again until it has arrived or
 * another takes its place. */
void q_systemd_announce(const char *state);
void q_systemd_resend(void);
/* Whether standard error goes to the journal. */
bool q_systemd_has_journal(void);
