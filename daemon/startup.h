/* Opening the database while another program may have it locked. The daemon waits for as long as
 * that takes, as systemd would not start it again after a refusal. */
#pragma once

#include "daemon/methods/state.h"

/* Both fail with Q_STOPPED if the daemon is told to stop while it waits. */
bool q_startup_open_store(struct q_daemon *daemon, const char *path, struct q_error *err);
bool q_startup_recover_jobs(struct q_daemon *daemon, bool crashed, struct q_error *err);
