#include "common/roots.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/path.h"

struct lists {
    const char **roots, **own; /* NULL if nothing is confined */
    struct q_arena arena;
};

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static struct lists current;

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

static bool needs_checking(const char *path, bool may_be_own) {
    pthread_rwlock_rdlock(&lock);
    const bool needed = current.roots && !(may_be_own && is_listed(current.own, path));
    pthread_rwlock_unlock(&lock);
    return needed;
}

static void name_in_proc(int descriptor, char name[32]) {
    snprintf(name, 32, "/proc/self/fd/%d", descriptor);
}

/* Closes the descriptor if it does not. */
static bool lies_inside(int pinned) {
    char name[32], place[PATH_MAX] = "";
    name_in_proc(pinned, name);
    const bool known = readlink(name, place, sizeof place - 1) > 0;
    pthread_rwlock_rdlock(&lock);
    const bool inside = known && (!current.roots || is_listed(current.roots, place));
    pthread_rwlock_unlock(&lock);
    if (!inside) close(pinned);
    return inside;
}

/* Why a path outside cannot be reached is not told, so the nearest directory that can be decides.
 */
static int pin(const char *path, int flags) {
    char nearest[PATH_MAX];
    int pinned = open(path, O_PATH | O_CLOEXEC | (flags & O_NOFOLLOW));
    const int failure = pinned < 0 ? errno : 0;
    snprintf(nearest, sizeof nearest, "%s", path);
    for (char *slash; pinned < 0 && (slash = strrchr(nearest, '/'));) {
        *slash = '\0';
        pinned = open(*nearest ? nearest : "/", O_PATH | O_CLOEXEC);
    }
    if (pinned >= 0 && !lies_inside(pinned)) {
        errno = Q_EOUTSIDE;
        return -1;
    }
    if (!failure) return pinned;
    q_close(pinned);
    errno = failure;
    return -1;
}

bool q_roots_admit(const char *path, struct q_error *err) {
    if (!needs_checking(path, false)) return true;
    const int pinned = pin(path, 0);
    const bool outside = pinned < 0 && errno == Q_EOUTSIDE;
    q_close(pinned);
    /* Nor may a user name the daemon's own files. */
    return (!outside && needs_checking(path, true)) || q_fail_system(err, Q_EOUTSIDE, "%s", path);
}

int q_open(const char *path, int flags) {
    if (!needs_checking(path, true)) return open(path, flags | O_CLOEXEC);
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
