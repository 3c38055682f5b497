#include "daemon/instance.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/endpoint.h"
#include "common/path.h"

bool q_instance_lock(struct q_instance *instance, struct q_config *config, struct q_error *err) {
    const char *path = q_path_join(&config->arena, config->state_dir, "quantd.lock", err);
    if (!path || !q_directory_make(config->state_dir, 0700, err)) return false;
    instance->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (instance->lock < 0) return q_fail_system(err, errno, "%s: cannot open", path);
    if (flock(instance->lock, LOCK_EX | LOCK_NB) == 0)
        return (ftruncate(instance->lock, 0) == 0 &&
                dprintf(instance->lock, "process %d, on %s", getpid(), config->socket) > 0) ||
               q_fail_system(err, errno, "%s: cannot write", path);
    if (errno != EWOULDBLOCK) return q_fail_system(err, errno, "%s: cannot lock", path);
    char holder[256] = "";
    const bool known = read(instance->lock, holder, sizeof holder - 1) > 0;
    return q_fail(err, Q_ALREADY_RUNNING,
                  "another quantd (%s) is already using %s; use that one, stop it with `qctl "
                  "shutdown`, or give this one another --state-dir",
                  known ? holder : "just starting", config->state_dir);
}

/* A socket that nobody answers on was left by a crash. Anything else there is not ours to remove.
 */
static bool clear_stale(const char *path, struct q_error *err) {
    struct stat status;
    if (lstat(path, &status) != 0) return true;
    if (!S_ISSOCK(status.st_mode))
        return q_fail(err, Q_INVALID, "%s exists and is not a socket; choose another --socket",
                      path);
    const int other = q_socket_connect(path, err);
    if (other < 0) return err->code == Q_NO_DAEMON && q_path_remove(path, err);
    close(other);
    return q_fail(err, Q_ALREADY_RUNNING,
                  "another daemon is already listening on %s; choose another --socket", path);
}

bool q_instance_listen(struct q_instance *instance, const char *path, struct q_error *err) {
    struct sockaddr_un address;
    struct q_arena arena = {0};
    const char *directory = q_path_parent(&arena, path, err);
    const bool ready = directory && q_directory_make(directory, 0700, err) &&
                       q_socket_address(path, &address, err) && clear_stale(path, err);
    q_arena_free(&arena);
    if (!ready) return false;
    /* Linux gives the file the mode that the socket has when it is bound. */
    instance->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (instance->listener < 0 || fchmod(instance->listener, 0600) != 0 ||
        bind(instance->listener, (struct sockaddr *)&address, sizeof address) != 0)
        return q_fail_system(err, errno, "%s: cannot make the socket", path);
    instance->socket = path;
    return listen(instance->listener, SOMAXCONN) == 0 ||
           q_fail_system(err, errno, "%s: cannot listen", path);
}

void q_instance_stop_listening(struct q_instance *instance) {
    if (instance->socket) unlink(instance->socket);
    instance->socket = NULL;
}

void q_instance_unlock(struct q_instance *instance) {
    if (instance->lock >= 0) close(instance->lock);
    instance->lock = -1;
}
