#include "daemon/startup.h"

#include <signal.h>
#include <unistd.h>

#include "common/log.h"
#include "daemon/queue/recovery.h"
#include "daemon/systemd.h"

/* SQLite waits by itself for most locks, but not where that could deadlock. */
enum { PAUSE_MS = 250 };

/* The signals stay blocked until the loop runs. */
static bool is_told_to_stop(void) {
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT);
}

static bool wait_for_lock(struct q_error *err) {
    static atomic_bool was_logged;
    if (!atomic_exchange(&was_logged, true))
        q_log(Q_LOG_WARNING, "waiting to start: %s", err->message);
    q_systemd_notify("STATUS=waiting for a lock on the database\nEXTEND_TIMEOUT_USEC=60000000");
    usleep(PAUSE_MS * 1000);
    return !is_told_to_stop() || q_fail(err, Q_STOPPED, "stopped while waiting for the database");
}

bool q_startup_open_store(struct q_daemon *daemon, const char *path, struct q_error *err) {
    while (!q_store_open(&daemon->store, path, err)) {
        if (err->code != Q_LOCKED) return false;
        if (!wait_for_lock(err)) return false;
        q_store_close(&daemon->store);
    }
    return true;
}

bool q_startup_recover_jobs(struct q_daemon *daemon, bool crashed, struct q_error *err) {
    daemon->store.wait_for_lock = wait_for_lock;
    const bool ok = q_queue_recover(&daemon->queue, crashed, err);
    daemon->store.wait_for_lock = NULL;
    return ok;
}
