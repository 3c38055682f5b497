#include "workers/run/overlap.h"

#include <errno.h>
#include <string.h>

#include "common/mounts.h"
#include "common/path.h"
#include "common/text.h"

/* Follows links, also out of the roots. Leaves `status` all zeros if that leads nowhere. */
static bool status_or_absence(const char *path, struct stat *status, struct q_error *err) {
    if (stat(path, status) == 0) return true;
    *status = (struct stat){0};
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ||
           q_fail_system(err, errno, "%s", path);
}

bool q_is_or_lies_in(const char *resolved, const char *other, struct q_arena *arena, bool *answer,
                     struct q_error *err) {
    struct stat wanted, status;
    *answer = false;
    if (!status_or_absence(other, &wanted, err)) return false;
    if (!wanted.st_mode) return true;
    /* Where a directory's inode may change between two looks, its name counts too. */
    if (!q_mount_keeps_inodes(other)) {
        const char *true_name = q_path_resolve(arena, other, err);
        if (!true_name) return false;
        *answer = q_path_within(resolved, true_name);
        if (*answer) return true;
    }
    for (;;) {
        if (!status_or_absence(resolved, &status, err)) return false;
        *answer = status.st_ino == wanted.st_ino && status.st_dev == wanted.st_dev;
        if (*answer || strcmp(resolved, "/") == 0) return true;
        resolved = q_path_parent(arena, resolved, err);
        if (!resolved) return false;
    }
}

bool q_would_replace(const char *destination, const char *source, struct q_arena *arena,
                     bool *answer, struct q_error *err) {
    enum q_path_type type;
    if (!q_path_probe(destination, &type, err)) return false;
    if (type == Q_PATH_ABSENT) return true;
    const char *resolved = q_path_resolve(arena, source, err);
    if (!resolved) return false;
    if (!q_is_or_lies_in(resolved, destination, arena, answer, err)) return false;
    if (*answer || q_has_suffix(source, "/..")) return true;
    const char *folder = q_path_parent(arena, source, err);
    if (!folder) return false;
    const char *holder = q_path_resolve(arena, folder, err);
    if (!holder) return false;
    return q_is_or_lies_in(holder, destination, arena, answer, err);
}
