#include "common/roots.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/path_text.h"

struct lists {
    const char **roots, **own; /* NULL if nothing is confined */
    struct q_arena arena;
};

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static struct lists current;

struct file_id {
    dev_t device;
    ino_t inode;
};

/* Set before other threads open anything. */
static struct {
    struct file_id files[Q_MAX_RESERVED_FILES];
    size_t count;
    const char *directory;
    char resolved[PATH_MAX]; /* the directory, with every link followed */
    char cache[PATH_MAX];    /* likewise */
    dev_t device;
} reserved;

static const char **copy_list(const char *const *paths, struct q_arena *arena,
                              struct q_error *err) {
    size_t count = 0;
    while (paths[count])
        count++;
    const char **copies = q_arena_alloc(arena, count + 1, sizeof *copies, err);
    for (size_t i = 0; copies && i < count; i++) {
        copies[i] = q_arena_copy(arena, paths[i], strlen(paths[i]), err);
        if (!copies[i]) return NULL;
    }
    return copies;
}

static void replace(struct lists fresh) {
    pthread_rwlock_wrlock(&lock);
    q_arena_free(&current.arena);
    current = fresh;
    pthread_rwlock_unlock(&lock);
}

bool q_roots_set(const char *const *roots, const char *const *own, struct q_error *err) {
    struct lists fresh = {0};
    fresh.roots = copy_list(roots, &fresh.arena, err);
    fresh.own = copy_list(own, &fresh.arena, err);
    bool ok = fresh.roots && fresh.own;
    /* One that is not there yet, such as a disk to be mounted, stands as it is written. */
    for (size_t i = 0; ok && roots[i]; i++) {
        char resolved[PATH_MAX];
        if (realpath(roots[i], resolved))
            fresh.roots[i] = q_arena_copy(&fresh.arena, resolved, strlen(resolved), err);
        ok = fresh.roots[i] != NULL;
    }
    if (ok)
        replace(fresh);
    else
        q_arena_free(&fresh.arena);
    return ok;
}

void q_roots_clear(void) {
    replace((struct lists){0});
}

void q_roots_describe(struct q_writer *writer) {
    pthread_rwlock_rdlock(&lock);
    if (current.roots) {
        q_put_array(writer, "roots");
        for (const char **root = current.roots; *root; root++)
            q_put_text(writer, NULL, *root);
        q_put_end(writer);
    } else {
        q_put_raw(writer, "roots", NULL);
    }
    pthread_rwlock_unlock(&lock);
}

static bool is_listed(const char *const *list, const char *path) {
    for (; *list; list++)
        if (q_path_within(path, *list)) return true;
    return false;
}

bool q_roots_reserve(const char *const *files, const char *directory, const char *cache,
                     struct q_error *err) {
    struct stat status;
    for (reserved.count = 0; reserved.count < Q_MAX_RESERVED_FILES && *files; files++) {
        if (stat(*files, &status) != 0) return q_fail_system(err, errno, "%s", *files);
        reserved.files[reserved.count++] =
            (struct file_id){.device = status.st_dev, .inode = status.st_ino};
    }
    if (!realpath(directory, reserved.resolved)) return q_fail_system(err, errno, "%s", directory);
    if (!realpath(cache, reserved.cache)) return q_fail_system(err, errno, "%s", cache);
    if (stat(directory, &status) != 0) return q_fail_system(err, errno, "%s", directory);
    reserved.device = status.st_dev;
    reserved.directory = directory;
    return true;
}

static bool is_confined(void) {
    pthread_rwlock_rdlock(&lock);
    const bool confined = current.roots != NULL;
    pthread_rwlock_unlock(&lock);
    return confined;
}

static bool is_own_name(const char *path) {
    if (reserved.directory && q_path_within(path, reserved.directory)) return true;
    pthread_rwlock_rdlock(&lock);
    const bool own = current.own && is_listed(current.own, path);
    pthread_rwlock_unlock(&lock);
    return own;
}

static bool is_inside_roots(const char *place) {
    pthread_rwlock_rdlock(&lock);
    const bool inside = !current.roots || is_listed(current.roots, place);
    pthread_rwlock_unlock(&lock);
    return inside;
}

static void name_in_proc(int descriptor, char name[32]) {
    snprintf(name, 32, "/proc/self/fd/%d", descriptor);
}

static bool is_reserved_file(const struct stat *status) {
    for (size_t i = 0; i < reserved.count; i++)
        if (reserved.files[i].device == status->st_dev && reserved.files[i].inode == status->st_ino)
            return true;
    return false;
}

/* The functions named check_* return 0, or what to put in errno. */

static int check_hard_links(const struct stat *status) {
    if (!S_ISREG(status->st_mode) || status->st_nlink < 2 || status->st_dev != reserved.device)
        return 0;
    DIR *directory = opendir(reserved.resolved);
    if (!directory) return errno;
    const struct dirent *entry = readdir(directory);
    while (entry && entry->d_ino != status->st_ino)
        entry = readdir(directory);
    const int refusal = entry ? Q_ERESERVED : 0;
    closedir(directory);
    return refusal;
}

static int check_pinned(int pinned, bool has_own_name) {
    struct stat status;
    if (fstat(pinned, &status) != 0) return errno;
    if (has_own_name) return is_reserved_file(&status) ? Q_ERESERVED : 0;
    char name[32], place[PATH_MAX];
    name_in_proc(pinned, name);
    const ssize_t length = readlink(name, place, sizeof place - 1);
    if (length < 0) return errno == ENOENT ? EOPNOTSUPP : errno; /* no /proc is not "absent" */
    place[length] = '\0';
    if (!is_inside_roots(place)) return Q_EOUTSIDE;
    if (!reserved.directory) return 0;
    if (is_reserved_file(&status) || q_path_within(place, reserved.resolved)) return Q_ERESERVED;
    if (q_path_within(place, reserved.cache)) return Q_ERESERVED;
    return check_hard_links(&status);
}

/* Pins the nearest directory above `path` that can be reached, and leaves its name in `nearest`. */
static int pin_nearest(const char *path, char nearest[PATH_MAX]) {
    snprintf(nearest, PATH_MAX, "%s", path);
    for (char *slash = strrchr(nearest, '/'); slash; slash = strrchr(nearest, '/')) {
        *slash = '\0';
        const int pinned = open(*nearest ? nearest : "/", O_PATH | O_CLOEXEC);
        if (pinned >= 0) return pinned;
    }
    return -1;
}

/* Why a path outside cannot be reached is not told, so the nearest directory that can be decides.
 */
static int check_unreachable(const char *path, int failure) {
    if (!is_confined() || is_own_name(path)) return failure;
    char nearest[PATH_MAX];
    const int pinned = pin_nearest(path, nearest);
    if (pinned < 0) return failure;
    const int refusal = check_pinned(pinned, false);
    close(pinned);
    const bool is_above_root =
        failure == EACCES && is_inside_roots(path) && !is_inside_roots(nearest);
    return refusal && !is_above_root ? refusal : failure;
}

/* Closing a descriptor of this kind drops no lock. */
static int pin(const char *path, int flags) {
    const int pinned = open(path, O_PATH | O_CLOEXEC | (flags & O_NOFOLLOW));
    const int refusal =
        pinned < 0 ? check_unreachable(path, errno) : check_pinned(pinned, is_own_name(path));
    if (!refusal) return pinned;
    q_close(pinned);
    errno = refusal;
    return -1;
}

bool q_roots_admit(const char *path, struct q_error *err) {
    if (is_own_name(path))
        return q_fail_system(err, is_inside_roots(path) ? Q_ERESERVED : Q_EOUTSIDE, "%s", path);
    if (!is_confined() && !reserved.directory) return true;
    const int pinned = pin(path, 0);
    q_close(pinned);
    if (pinned < 0 && errno == EACCES) {
        char closed[PATH_MAX];
        q_close(pin_nearest(path, closed));
        return q_fail_system(err, EACCES, "%s: cannot enter the folder %s", path, closed);
    }
    /* Any other failure comes again, with its context, when the path is used. */
    return pinned >= 0 || (errno != Q_EOUTSIDE && errno != Q_ERESERVED) ||
           q_fail_system(err, errno, "%s", path);
}

int q_open(const char *path, int flags) {
    if (!is_confined() && !reserved.directory) return open(path, flags | O_CLOEXEC);
    const int pinned = pin(path, flags);
    if (pinned < 0 || flags & O_PATH) return pinned;
    char name[32];
    name_in_proc(pinned, name);
    const int descriptor = open(name, (flags & ~O_NOFOLLOW) | O_CLOEXEC);
    q_close(pinned);
    return descriptor;
}

int q_open_parent(const char *path) {
    char parent[PATH_MAX];
    const char *name = q_path_name(path);
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || name - path >= PATH_MAX) {
        errno = EINVAL;
        return -1;
    }
    snprintf(parent, sizeof parent, "%.*s", (int)(name - path), path);
    return q_open(*parent ? parent : ".", O_PATH | O_DIRECTORY);
}

void q_close(int descriptor) {
    const int failure = errno;
    if (descriptor >= 0) close(descriptor);
    errno = failure;
}
