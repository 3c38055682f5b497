#include "common/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/roots.h"

char *q_path_absolute(struct q_arena *arena, const char *path, struct q_error *err) {
    char here[PATH_MAX] = "";
    const char *start = *path == '/' ? here : getcwd(here, sizeof here);
    if (!start) {
        q_error_set_system(err, errno, "cannot find the working directory");
        return NULL;
    }
    while (q_starts_with(path, "./"))
        path += 1 + strspn(path + 1, "/");
    char *whole = q_path_join(arena, start, strcmp(path, ".") ? path : "", err);
    for (size_t length = whole ? strlen(whole) : 0; length > 1 && whole[length - 1] == '/';)
        whole[--length] = '\0';
    return whole;
}

char *q_path_resolve(struct q_arena *arena, const char *path, struct q_error *err) {
    char resolved[PATH_MAX];
    if (realpath(path, resolved)) return q_arena_copy(arena, resolved, strlen(resolved), err);
    q_error_set_system(err, errno, "%s", path);
    return NULL;
}

static bool stat_pinned(const char *path, int flags, struct stat *status) {
    const int pinned = q_open(path, O_PATH | flags);
    if (pinned < 0) return false;
    const bool found = fstat(pinned, status) == 0;
    q_close(pinned);
    return found;
}

bool q_path_status(const char *path, struct stat *status, struct q_error *err) {
    if (stat_pinned(path, 0, status)) return true;
    const int number = errno;
    if (number != ENOENT && number != ELOOP) return q_fail_system(err, number, "%s", path);
    const int link = q_open(path, O_PATH | O_NOFOLLOW);
    char target[PATH_MAX];
    const ssize_t length = link < 0 ? -1 : readlinkat(link, "", target, sizeof target);
    q_close(link);
    if (length < 0) return q_fail_system(err, number, "%s", path);
    return q_fail(err, Q_MISSING_FILE,
                  "%s: dangling link to %.*s; download the model again, or remove the link", path,
                  (int)length, target);
}

static bool means_absent(int number) {
    return number == ENOENT || number == ENOTDIR;
}

bool q_path_link_status(const char *path, struct stat *status, struct q_error *err) {
    if (stat_pinned(path, O_NOFOLLOW, status)) return true;
    *status = (struct stat){0};
    return means_absent(errno) || q_fail_system(err, errno, "%s", path);
}

bool q_path_probe(const char *path, enum q_path_type *type, struct q_error *err) {
    struct stat status;
    if (!stat_pinned(path, 0, &status)) {
        const bool leads_nowhere = means_absent(errno) || errno == ELOOP || errno == Q_EOUTSIDE;
        if (!leads_nowhere) return q_fail_system(err, errno, "%s", path);
        if (!q_path_link_status(path, &status, err)) return false;
    }
    *type = !status.st_mode           ? Q_PATH_ABSENT
            : S_ISDIR(status.st_mode) ? Q_PATH_DIRECTORY
                                      : Q_PATH_OTHER;
    return true;
}

bool q_path_identity(const char *path, struct q_identity *identity, struct q_error *err) {
    struct statx status;
    if (statx(AT_FDCWD, path, 0, STATX_INO | STATX_BTIME, &status) != 0)
        return q_fail_system(err, errno, "%s", path);
    /* Inode numbers are reused at once. Where no birth time is kept, the last change must do. */
    const struct statx_timestamp time =
        status.stx_mask & STATX_BTIME ? status.stx_btime : status.stx_mtime;
    snprintf(identity->text, sizeof identity->text, "%llu:%lld.%u", status.stx_ino, time.tv_sec,
             time.tv_nsec);
    return true;
}

bool q_path_check_writable(const char *directory, struct q_error *err) {
    return access(directory, W_OK | X_OK) == 0 ||
           q_fail_system(err, errno, "%s: cannot write there", directory);
}

uint64_t q_path_free_bytes(const char *directory) {
    struct statvfs status;
    /* Some file systems give no figures. */
    if (statvfs(directory, &status) != 0) return INT64_MAX;
    return status.f_blocks ? (uint64_t)status.f_bavail * status.f_frsize : INT64_MAX;
}

/* Takes the descriptor, or -1 with errno set. */
static bool each_in(int descriptor, const char *path, q_entry_visitor *visit, void *context,
                    struct q_error *err) {
    DIR *directory = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!directory) {
        q_close(descriptor);
        return q_fail_system(err, errno, "%s: cannot list", path);
    }
    bool ok = true;
    while (ok) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry) {
            ok = errno == 0 || q_fail_system(err, errno, "%s: cannot list", path);
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            ok = visit(context, entry->d_name, err);
    }
    closedir(directory);
    return ok;
}

bool q_directory_each(const char *path, q_entry_visitor *visit, void *context,
                      struct q_error *err) {
    return each_in(q_open(path, O_RDONLY | O_DIRECTORY), path, visit, context, err);
}

static bool stop_at_first(void *empty, const char *name, struct q_error *err) {
    (void)name, (void)err;
    *(bool *)empty = false;
    return false;
}

bool q_directory_is_empty(const char *path, bool *empty, struct q_error *err) {
    *empty = true;
    return q_directory_each(path, stop_at_first, empty, err) || !*empty;
}

static bool make_directory(const char *path, mode_t mode, bool syncs, struct q_error *err);

static bool make_parent(const char *path, mode_t mode, bool syncs, struct q_error *err) {
    struct q_arena arena = {0};
    const char *parent = q_path_parent(&arena, path, err);
    bool ok = parent != NULL;
    if (ok && *parent && strcmp(parent, path) != 0) ok = make_directory(parent, mode, syncs, err);
    q_arena_free(&arena);
    return ok;
}

static bool make_directory(const char *path, mode_t mode, bool syncs, struct q_error *err) {
    enum q_path_type type;
    if (!q_path_probe(path, &type, err)) return false;
    if (type == Q_PATH_DIRECTORY) return true;
    if (!make_parent(path, mode, syncs, err)) return false;
    const int holder = q_open_parent(path);
    const int status = holder < 0 ? -1 : mkdirat(holder, q_path_name(path), mode), number = errno;
    q_close(holder);
    if (status == 0) return syncs ? q_path_sync_name(path, err) : true;
    /* Another process may have made it meanwhile. */
    if (number == EEXIST) {
        if (!q_path_probe(path, &type, err)) return false;
    }
    return type == Q_PATH_DIRECTORY ||
           q_fail_system(err, number, "%s: cannot make the directory", path);
}

bool q_directory_make(const char *path, mode_t mode, struct q_error *err) {
    return make_directory(path, mode, false, err);
}

bool q_directory_make_for_good(const char *path, mode_t mode, struct q_error *err) {
    return make_directory(path, mode, true, err);
}

bool q_directory_sync(const char *path, struct q_error *err) {
    const int descriptor = q_open(path, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0) return q_fail_system(err, errno, "%s: cannot open", path);
    const int status = fsync(descriptor);
    q_close(descriptor);
    return status == 0 || q_fail_system(err, errno, "%s: cannot sync", path);
}

bool q_path_sync_name(const char *path, struct q_error *err) {
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", (int)(q_path_name(path) - path), path);
    return q_directory_sync(parent, err);
}

bool q_path_rename(const char *from, const char *to, bool replace, struct q_error *err) {
    const int old_parent = q_open_parent(from),
              new_parent = old_parent < 0 ? -1 : q_open_parent(to);
    const char *old_name = q_path_name(from), *new_name = q_path_name(to);
    int status = new_parent < 0 ? -1
                                : renameat2(old_parent, old_name, new_parent, new_name,
                                            replace ? 0 : RENAME_NOREPLACE);
    /* NFS has no RENAME_NOREPLACE. */
    if (status != 0 && errno == EINVAL) {
        struct stat existing;
        if (stat_pinned(to, O_NOFOLLOW, &existing))
            errno = EEXIST;
        else if (errno == ENOENT)
            status = renameat(old_parent, old_name, new_parent, new_name);
    }
    q_close(old_parent);
    q_close(new_parent);
    if (status == 0) return true;
    if (errno == EEXIST)
        return q_fail(err, Q_OUTPUT_EXISTS, "%s appeared meanwhile; move it away, then retry", to);
    return q_fail_system(err, errno, "cannot rename %s to %s", from, to);
}

struct removal {
    int parent;
    const char *path; /* of the whole tree */
};

/* By descriptors, so that a link put in a directory's place meanwhile leads nowhere. */
static bool remove_entry(void *context, const char *name, struct q_error *err) {
    const struct removal *from = context;
    if (unlinkat(from->parent, name, 0) == 0 || errno == ENOENT) return true;
    if (errno == EISDIR) {
        struct removal inner = {
            .parent = openat(from->parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
            .path = from->path};
        if (!each_in(inner.parent, from->path, remove_entry, &inner, err)) return false;
        if (unlinkat(from->parent, name, AT_REMOVEDIR) == 0) return true;
    }
    return q_fail_system(err, errno, "%s: cannot remove", from->path);
}

bool q_path_remove(const char *path, struct q_error *err) {
    struct removal removal = {.parent = q_open_parent(path), .path = path};
    if (removal.parent < 0)
        return errno == ENOENT || q_fail_system(err, errno, "%s: cannot remove", path);
    const bool ok = remove_entry(&removal, q_path_name(path), err);
    q_close(removal.parent);
    return ok;
}

bool q_path_remove_for_good(const char *path, struct q_error *err) {
    struct stat status;
    if (!q_path_link_status(path, &status, err)) return false;
    if (!status.st_mode) return true;
    if (!q_path_remove(path, err)) return false;
    return q_path_sync_name(path, err);
}
