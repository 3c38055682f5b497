#include "common/endpoint.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/path.h"
#include "common/roots.h"

const char *q_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

char *q_xdg_path(struct q_arena *arena, const char *variable, const char *in_home, const char *name,
                 struct q_error *err) {
    const char *base = q_environment(variable);
    if (base && *base == '/') return q_path_join(arena, base, name, err);
    const char *home = q_environment("HOME");
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    if (user) home = user->pw_dir;
    if (home) return q_arena_printf(arena, err, "%s/%s/%s", home, in_home, name);
    q_error_set(err, Q_NOT_FOUND, "this user has no home directory; set HOME or %s", variable);
    return NULL;
}

char *q_default_state_directory(struct q_arena *arena, struct q_error *err) {
    return q_xdg_path(arena, "XDG_STATE_HOME", ".local/state", "quantd", err);
}

const char *q_runtime_directory(void) {
    const char *path = q_environment("XDG_RUNTIME_DIR");
    struct stat status;
    if (!path || *path != '/') return NULL;
    if (stat(path, &status) != 0) return NULL;
    return S_ISDIR(status.st_mode) && status.st_uid == geteuid() ? path : NULL;
}

char *q_default_socket(struct q_arena *arena, const char *state_directory, struct q_error *err) {
    const char *runtime = q_runtime_directory();
    return q_path_join(arena, runtime ? runtime : state_directory, "quantd.sock", err);
}

bool q_socket_address(const char *path, struct sockaddr_un *address, struct q_error *err) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const size_t length = strlen(path);
    if (length >= sizeof address->sun_path)
        return q_fail(err, Q_LIMIT,
                      "%s: a socket's path can be %zu bytes at most; give a shorter one with "
                      "--socket",
                      path, sizeof address->sun_path - 1);
    memcpy(address->sun_path, path, length);
    return true;
}

bool q_socket_check_path(const char *path, struct q_error *err) {
    struct sockaddr_un address;
    const size_t longest_name = sizeof address.sun_path - sizeof "/proc/self/fd/2147483647/";
    return strlen(q_path_name(path)) <= longest_name || q_socket_address(path, &address, err);
}

/* A path that is too long for an address goes through a descriptor of its directory. Returns what
 * the system call does. */
static int bind_or_connect(int socket, const char *path, bool binds) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int directory = -1;
    if (strlen(path) < sizeof address.sun_path) {
        memcpy(address.sun_path, path, strlen(path));
    } else {
        directory = q_open_parent(path);
        if (directory < 0) return -1;
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", directory,
                 q_path_name(path));
    }
    const struct sockaddr *generic = (const struct sockaddr *)&address;
    const int status =
        binds ? bind(socket, generic, sizeof address) : connect(socket, generic, sizeof address);
    q_close(directory);
    return status;
}

bool q_socket_bind(int socket, const char *path, struct q_error *err) {
    if (!q_socket_check_path(path, err)) return false;
    return bind_or_connect(socket, path, true) == 0 ||
           q_fail_system(err, errno, "%s: cannot make the socket", path);
}

int q_socket_connect(const char *path, struct q_error *err) {
    if (!q_socket_check_path(path, err)) return -1;
    const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0) {
        q_error_set_system(err, errno, "%s: cannot connect", path);
        return -1;
    }
    if (bind_or_connect(descriptor, path, false) == 0) return descriptor;
    if (errno == ENOENT || errno == ECONNREFUSED)
        q_error_set(err, Q_NO_DAEMON, "no daemon is listening on %s", path);
    else if (errno == EACCES)
        q_error_set(err, Q_DENIED,
                    "%s is not open to you; for a shared daemon, join its group and log in again, "
                    "or else start `quantd` yourself",
                    path);
    else
        q_error_set_system(err, errno, "%s: cannot connect", path);
    close(descriptor);
    return -1;
}
