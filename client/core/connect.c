#include "client/core/connect.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/core/spawn.h"
#include "common/endpoint.h"
#include "common/file.h"
#include "common/mounts.h"
#include "common/presence.h"
#include "common/state_owner.h"
#include "common/threads.h"

#define SHARED_SOCKET "/run/quantd/quantd.sock"

enum { START_SECONDS = 30, RIVAL_SECONDS = 5, LOG_LIMIT = 1 << 20 };

/* Every connection is made here, so that none wakes a daemon that should stay stopped. */
static bool open_socket(struct client *client, const char *path, struct q_error *err) {
    if (client->never_activates && q_socket_is_unattended(path))
        return q_fail(err, Q_NO_DAEMON, "no daemon is running on %s", path);
    client->socket = q_socket_connect(path, err);
    return client->socket >= 0;
}

static bool connect_to(struct client *client, const char *path) {
    client->socket_path = path;
    if (open_socket(client, path, &client->err)) return true;
    if (client->err.code != Q_NO_DAEMON) client_fail(client);
    return false;
}

/* For a place where a daemon only may be: whatever is wrong there means that none is. */
static bool try_socket(struct client *client, const char *path) {
    struct q_error unused;
    if (!open_socket(client, path, &unused)) return false;
    client->socket_path = path;
    return true;
}

/* A note may be from a crash, and its socket or its process id may be another's by now. */
static bool try_socket_of(struct client *client, const char *path, int pid) {
    struct q_error unused;
    if (!open_socket(client, path, &unused)) return false;
    struct ucred peer;
    socklen_t size = sizeof peer;
    const int status = getsockopt(client->socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    if (status == 0 && peer.pid == pid) return true;
    disconnect(client);
    return false;
}

/* The daemon that has the state directory, wherever it listens. A logout removes the runtime
 * directory with the socket's name, but the daemon's own descriptor still leads to the socket. */
static bool connect_to_owner(struct client *client, const char *state) {
    struct q_state_owner owner;
    if (!q_state_owner_read(state, &owner, &client->arena)) return false;
    if (!q_state_owner_is_here(&owner)) return false;
    const char *pin = client_printf(client, "/proc/%d/fd/%d", owner.pid, owner.socket_pin);
    const bool found =
        try_socket_of(client, owner.socket, owner.pid) || try_socket_of(client, pin, owner.pid);
    if (found) client->socket_path = owner.socket;
    return found;
}

void connect_to_child(struct client *client) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        q_error_set_system(&client->err, errno, "cannot make a socket pair");
        client_fail(client);
    }
    client->child = spawn_part_runner(client, ends[1]);
    close(ends[1]);
    client->socket = ends[0];
}

_Noreturn static void fail_with_last_log_line(struct client *client, const char *log) {
    size_t size;
    char *text = q_file_load(log, 2 * (size_t)LOG_LIMIT, &client->arena, &size, &client->err);
    const char *last_line = "";
    if (text && size) {
        text[size - 1] = '\0';
        const char *newline = strrchr(text, '\n');
        last_line = newline ? newline + 1 : text;
    }
    client_fail_with(client, Q_NO_DAEMON, "the daemon did not start: %s (its log is %s)", last_line,
                     log);
}

/* On a shared home each host has its own, so that none removes another's. */
static const char *personal_file(struct client *client, const char *state, const char *suffix) {
    if (!q_mount_is_shared(state)) return client_printf(client, "%s/quantd.%s", state, suffix);
    return client_printf(client, "%s/quantd.%s.%s", state, q_this_host().name, suffix);
}

/* Where a daemon that this qctl starts listens. */
static const char *personal_socket(struct client *client, const char *state) {
    if (!q_runtime_directory()) return personal_file(client, state, "sock");
    return must(client, q_default_socket(&client->arena, state, &client->err));
}

static bool is_owned_elsewhere(struct client *client, const char *state) {
    struct q_state_owner owner;
    if (!q_state_owner_read(state, &owner, &client->arena)) return false;
    if (q_state_owner_is_here(&owner)) return false;
    q_state_owner_explain(&owner, state, &client->err);
    client->err.code = Q_NO_DAEMON;
    return true;
}

/* Gives the log's path. A log that has grown large is begun again. */
static const char *prepare_log(struct client *client, const char *state) {
    const char *log = personal_file(client, state, "log");
    struct stat status;
    if (stat(log, &status) != 0) return log;
    if (status.st_size <= LOG_LIMIT) return log;
    if (!q_path_remove(log, &client->err)) client_fail(client);
    return log;
}

static void start_personal_daemon(struct client *client, const char *state) {
    if (!q_directory_make_for_good(state, 0700, &client->err)) client_fail(client);
    const char *socket = personal_socket(client, state);
    const char *log = prepare_log(client, state);
    const double start = q_seconds_now();
    pid_t child = spawn_daemon(client, socket, log);
    while (!connect_to(client, socket)) {
        int ending;
        const double waited = q_seconds_now() - start;
        if (waited > START_SECONDS) fail_with_last_log_line(client, log);
        if (waitpid(child, &ending, WNOHANG) != child) {
            usleep(2000);
            continue;
        }
        /* The lock may be held by a daemon that another qctl starts, or by one that is leaving. */
        const bool rival = WIFEXITED(ending) && WEXITSTATUS(ending) == Q_EXIT_ALREADY_RUNNING;
        if (rival && is_owned_elsewhere(client, state)) client_fail(client);
        if (!rival || waited > RIVAL_SECONDS) fail_with_last_log_line(client, log);
        usleep(100000);
        if (connect_to(client, socket)) return;
        if (connect_to_owner(client, state)) return;
        child = spawn_daemon(client, socket, log);
    }
}

/* A directory that this user may not enter holds no daemon for them. */
static bool has_shared_socket(struct client *client) {
    enum q_path_type type;
    struct q_error err;
    if (q_path_probe(SHARED_SOCKET, &type, &err)) return type != Q_PATH_ABSENT;
    if (err.code == Q_DENIED) return false;
    client->err = err;
    client_fail(client);
}

/* One that another session of this user started, with another XDG_RUNTIME_DIR or none. */
static bool connect_to_other_session(struct client *client, const char *state) {
    if (try_socket(client, client_printf(client, "%s/quantd.sock", state))) return true;
    if (try_socket(client, personal_file(client, state, "sock"))) return true;
    if (connect_to_owner(client, state)) return true;
    if (q_runtime_directory()) return false;
    /* Where a login has its runtime directory, and systemd listens for a daemon not yet started. */
    return try_socket(client, client_printf(client, "/run/user/%u/quantd.sock", geteuid()));
}

static bool try_to_connect(struct client *client) {
    const char *named = option_value(client, "socket");
    if (!named) named = q_environment("QUANTD_SOCKET");
    if (named) {
        if (connect_to(client, named)) return true;
        q_error_suffix(&client->err, "start one with: quantd --socket %s", named);
        return false;
    }
    const char *state = must(client, q_default_state_directory(&client->arena, &client->err));
    const bool may_start = !client->command->never_starts_daemon && !has_option(client, "no_start");
    if (connect_to(client, personal_socket(client, state))) {
        client->personal_state = may_start ? state : NULL;
        return true;
    }
    if (connect_to_other_session(client, state)) return true;
    if (has_shared_socket(client)) return connect_to(client, SHARED_SOCKET);
    if (!may_start) {
        if (q_mount_is_shared(state) && is_owned_elsewhere(client, state)) return false;
        q_error_suffix(&client->err, "run `quantd`, or submit a job, which starts one");
        return false;
    }
    client->personal_state = state;
    start_personal_daemon(client, state);
    return true;
}

void connect_to_daemon(struct client *client) {
    if (client->socket >= 0) return;
    if (!try_to_connect(client)) client_fail(client);
}

void disconnect(struct client *client) {
    if (client->socket >= 0) close(client->socket);
    client->socket = -1;
}

bool connect_afresh(struct client *client) {
    disconnect(client);
    client->personal_state = NULL;
    return try_to_connect(client);
}

bool connect_again(struct client *client) {
    if (connect_to(client, client->socket_path)) return true;
    /* One that was told to stop has removed its socket. */
    if (!client->personal_state) return false;
    if (probe_path(client, client->socket_path) == Q_PATH_ABSENT) return false;
    start_personal_daemon(client, client->personal_state);
    return true;
}
