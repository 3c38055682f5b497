#include "common/presence.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/path_text.h"

/* Returns the socket's directory, or -1 with errno set. */
static int locate_mark(const char *socket, struct flock *mark, dev_t *device) {
    char resolved[PATH_MAX];
    struct stat status;
    if (!realpath(socket, resolved)) return -1;
    if (stat(resolved, &status) != 0) return -1;
    mark->l_start = (off_t)(status.st_ino % INT64_MAX);
    mark->l_len = 1;
    *device = status.st_dev;
    return open(dirname(resolved), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool q_presence_mark(const char *socket, struct q_error *err) {
    struct flock mark = {.l_type = F_RDLCK};
    dev_t device;
    const int directory = locate_mark(socket, &mark, &device);
    if (directory >= 0 && fcntl(directory, F_OFD_SETLK, &mark) == 0) return true;
    q_error_set_system(err, errno, "%s: cannot lock its directory", socket);
    if (directory >= 0) close(directory);
    return false;
}

bool q_socket_is_unattended(const char *socket) {
    if (strcmp(q_path_name(socket), "quantd.sock") != 0) return false;
    struct flock mark = {.l_type = F_WRLCK};
    struct stat status;
    dev_t device;
    const int directory = locate_mark(socket, &mark, &device);
    if (directory < 0) return false;
    /* A socket that is mounted into a container has its real directory elsewhere. */
    const bool is_at_home = fstat(directory, &status) == 0 && status.st_dev == device;
    const bool asked = is_at_home && fcntl(directory, F_OFD_GETLK, &mark) == 0;
    close(directory);
    return asked && mark.l_type == F_UNLCK;
}
