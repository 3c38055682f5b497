#include "daemon/instance.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/endpoint.h"
#include "common/mounts.h"
#include "common/path.h"
#include "common/state_owner.h"
#include "common/threads.h"
#include "daemon/systemd.h"

static bool fail_locked(struct q_config *config, struct q_error *err) {
    struct q_state_owner owner;
    if (!q_state_owner_read(config->state_dir, &owner, &config->arena))
        return q_fail(err, Q_ALREADY_RUNNING,
                      "another quantd is already using %s, and may be just starting; use that "
                      "one, or give this one another --state-dir",
                      config->state_dir);
    if (!q_state_owner_is_here(&owner)) {
        q_state_owner_explain(&owner, config->state_dir, err);
        return false;
    }
    return q_fail(err, Q_ALREADY_RUNNING,
                  "another quantd (process %d of this host, %s, on %s) is already using %s; use "
                  "that one, stop it with `qctl shutdown`, or give this one another --state-dir",
                  owner.pid, owner.host, owner.socket, config->state_dir);
}

/* In place, so that the file is never absent. q_file_write refuses the daemon's own files. */
static bool overwrite(const char *path, const char *text, struct q_error *err) {
    const int file = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (file < 0) return q_fail_system(err, errno, "%s: cannot open", path);
    const int written = dprintf(file, "%s", text);
    const int closed = close(file);
    return (written >= 0 && closed == 0) || q_fail_system(err, errno, "%s: cannot write", path);
}

static bool write_owner(const struct q_instance *instance, struct q_error *err) {
    const struct q_host host = q_this_host();
    const int pin = instance->made_socket ? instance->socket_pin : -1;
    const struct q_state_owner owner = {
        .host = host.name, .pid = getpid(), .socket = instance->socket, .socket_pin = pin};
    struct q_buffer text = q_state_owner_text(&owner);
    bool ok = q_buffer_ok(&text, err);
    if (ok) ok = overwrite(instance->owner_file, text.data, err);
    q_buffer_free(&text);
    return ok;
}

/* With the lock held, a note is from a crash, unless another host can reach the directory: FUSE,
 * NFS with `nolock` and Lustre with `localflock` keep each host's locks apart. On a local disk the
 * host's name does not count, as a container gets a new one at each start. */
static bool clear_old_owner(const char *path, struct q_config *config, struct q_error *err) {
    if (!q_mount_is_shared(config->state_dir)) return q_path_remove(path, err);
    struct q_state_owner owner;
    if (!q_state_owner_read(config->state_dir, &owner, &config->arena)) return true;
    if (q_state_owner_is_here(&owner)) return q_path_remove(path, err);
    q_state_owner_explain(&owner, config->state_dir, err);
    return false;
}

/* Of two hosts that start at once, only one creates the file. */
static bool become_owner(struct q_instance *instance, struct q_config *config,
                         struct q_error *err) {
    const char *path = q_path_join(&config->arena, config->state_dir, Q_OWNER_FILE, err);
    if (!path) return false;
    if (!clear_old_owner(path, config, err)) return false;
    const int created = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (created < 0 && errno != EEXIST) return q_fail_system(err, errno, "%s: cannot create", path);
    if (created < 0)
        return q_fail(err, Q_ALREADY_RUNNING,
                      "a quantd on another host is starting in %s; try again, and if none is, "
                      "remove %s",
                      config->state_dir, path);
    close(created);
    instance->owner_file = path;
    instance->socket = config->socket;
    return write_owner(instance, err);
}

static bool owner_has_died(struct q_config *config) {
    struct q_state_owner owner;
    if (!q_state_owner_read(config->state_dir, &owner, &config->arena)) return false;
    return q_state_owner_is_here(&owner) && kill(owner.pid, 0) != 0 && errno == ESRCH;
}

/* A child that a daemon was starting when it died holds the lock until it has executed its program.
 * Returns 0, or the errno of the last try. */
static int take_lock(int lock, struct q_config *config) {
    const double deadline = q_seconds_now() + 2;
    const useconds_t pause = 10 * 1000;
    for (;;) {
        const bool may_wait = q_seconds_now() < deadline && owner_has_died(config);
        if (flock(lock, LOCK_EX | LOCK_NB) == 0) return 0;
        if (errno != EWOULDBLOCK || !may_wait) return errno;
        usleep(pause);
    }
}

bool q_instance_lock(struct q_instance *instance, struct q_config *config, struct q_error *err) {
    const char *path = q_path_join(&config->arena, config->state_dir, "quantd.lock", err);
    if (!path) return false;
    if (!q_directory_make_for_good(config->state_dir, config->group ? 0750 : 0700, err))
        return false;
    instance->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (instance->lock < 0) return q_fail_system(err, errno, "%s: cannot open", path);
    const int failure = take_lock(instance->lock, config);
    if (!failure) return become_owner(instance, config, err);
    if (failure == EWOULDBLOCK) return fail_locked(config, err);
    return q_fail_system(err, failure, "%s: cannot lock", path);
}

/* A socket that nobody answers on was left by a crash. Anything else there is not ours to remove.
 */
static bool clear_stale(const char *path, struct q_error *err) {
    struct stat status;
    if (lstat(path, &status) != 0) return errno == ENOENT || q_fail_system(err, errno, "%s", path);
    if (!S_ISSOCK(status.st_mode))
        return q_fail(err, Q_INVALID, "%s exists and is not a socket; choose another --socket",
                      path);
    const int other = q_socket_connect(path, err);
    if (other < 0 && err->code != Q_NO_DAEMON) return false;
    if (other < 0) return q_path_remove(path, err);
    close(other);
    return q_fail(err, Q_ALREADY_RUNNING,
                  "another daemon is already listening on %s; choose another --socket", path);
}

static bool take_passed(struct q_instance *instance, struct q_error *err) {
    socklen_t size = sizeof instance->passed - 1;
    fcntl(instance->listener, F_SETFD, FD_CLOEXEC);
    const int status = getsockname(instance->listener, (struct sockaddr *)&instance->passed, &size);
    if (status != 0 || instance->passed.sun_family != AF_UNIX)
        return q_fail(err, Q_BAD_CONFIG,
                      "the socket that systemd passed is not a Unix one; give ListenStream a path");
    instance->socket = instance->passed.sun_path;
    return write_owner(instance, err);
}

static bool make_socket_directory(const char *path, mode_t mode, struct q_error *err) {
    struct q_arena arena = {0};
    const char *directory = q_path_parent(&arena, path, err);
    const bool ok = directory && q_directory_make(directory, mode, err);
    q_arena_free(&arena);
    return ok;
}

/* Linux gives the file the mode that the socket has when it is bound. */
static bool bind_socket(struct q_instance *instance, const char *path, mode_t mode,
                        struct q_error *err) {
    instance->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (instance->listener < 0 || fchmod(instance->listener, mode) != 0)
        return q_fail_system(err, errno, "%s: cannot make the socket", path);
    if (!q_socket_bind(instance->listener, path, err)) return false;
    instance->socket = path;
    instance->socket_pin = open(path, O_PATH | O_CLOEXEC);
    instance->made_socket = instance->socket_pin >= 0;
    return instance->made_socket || q_fail_system(err, errno, "%s: cannot open", path);
}

bool q_instance_listen(struct q_instance *instance, const char *path, const gid_t *group,
                       struct q_error *err) {
    instance->listener = q_systemd_socket();
    if (instance->listener >= 0) return take_passed(instance, err);
    if (!make_socket_directory(path, group ? 0755 : 0700, err)) return false;
    if (!clear_stale(path, err)) return false;
    if (!bind_socket(instance, path, group ? 0660 : 0600, err)) return false;
    const int status = group ? lchown(path, (uid_t)-1, *group) : 0;
    if (status != 0)
        return q_fail(
            err, Q_BAD_CONFIG,
            "%s: cannot give the socket to the `group`; make the daemon's account a member", path);
    if (listen(instance->listener, SOMAXCONN) != 0)
        return q_fail_system(err, errno, "%s: cannot listen", path);
    return write_owner(instance, err);
}

/* After a logout and a new login, the name may be another daemon's. */
static bool has_its_name(const struct q_instance *instance) {
    struct stat own, named;
    if (fstat(instance->socket_pin, &own) != 0) return false;
    if (lstat(instance->socket, &named) != 0) return false;
    return own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

void q_instance_stop_listening(struct q_instance *instance) {
    if (!instance->made_socket) return;
    const bool is_named = has_its_name(instance);
    close(instance->socket_pin);
    if (is_named) unlink(instance->socket);
    instance->made_socket = false;
}

void q_instance_unlock(struct q_instance *instance) {
    if (instance->owner_file) unlink(instance->owner_file);
    instance->owner_file = NULL;
    if (instance->lock >= 0) close(instance->lock);
    instance->lock = -1;
}
