#include "common/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/numbers.h"
#include "common/path.h"
#include "common/roots.h"

static uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

struct q_stamp q_stamp_of(const struct stat *status) {
    return (struct q_stamp){.size = (uint64_t)status->st_size,
                            .inode = status->st_ino,
                            .modified_ns = nanoseconds(status->st_mtim),
                            .changed_ns = nanoseconds(status->st_ctim)};
}

/* O_NONBLOCK, so that a pipe put in a file's place cannot hang a worker. */
static int borrow(const struct q_file *file, struct q_error *err) {
    if (file->held) return file->descriptor;
    const int mode = file->writable ? O_RDWR | O_NOFOLLOW : O_RDONLY;
    const int descriptor = q_open(file->path, mode | O_NONBLOCK);
    if (descriptor < 0) q_error_set_system(err, errno, "%s: cannot open", file->path);
    return descriptor;
}

/* `failed_action` is NULL after success; otherwise errno says why. */
static bool give_back(const struct q_file *file, int descriptor, const char *failed_action,
                      struct q_error *err) {
    if (failed_action) q_error_set_system(err, errno, "%s: cannot %s", file->path, failed_action);
    const int status = file->held ? 0 : close(descriptor);
    if (status != 0 && !failed_action)
        return q_fail_system(err, errno, "%s: cannot close", file->path);
    return !failed_action;
}

bool q_file_hold(struct q_file *file, struct q_error *err) {
    file->descriptor = borrow(file, err);
    file->held = file->descriptor >= 0;
    return file->held;
}

void q_file_release(struct q_file *file) {
    if (file->held) close(file->descriptor);
    file->held = false;
}

bool q_file_create(struct q_file *file, mode_t mode, struct q_error *err) {
    q_file_release(file);
    file->writable = true;
    const int parent = q_open_parent(file->path);
    const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    const int descriptor = parent < 0 ? -1 : openat(parent, q_path_name(file->path), flags, mode);
    q_close(parent);
    if (descriptor < 0) return q_fail_system(err, errno, "%s: cannot create", file->path);
    return give_back(file, descriptor, NULL, err);
}

bool q_file_replace(const char *path, const char *partial, mode_t mode, size_t length,
                    const void *bytes, struct q_error *err) {
    struct q_file file = {.path = partial};
    if (!q_file_create(&file, mode, err)) return false;
    if (!q_file_write(&file, 0, length, bytes, err)) return false;
    return q_file_sync(&file, err) && q_path_rename(partial, path, true, err);
}

void q_file_uncache(const struct q_file *file, uint64_t offset, uint64_t length) {
    if (file->held && length)
        posix_fadvise(file->descriptor, (off_t)offset, (off_t)length, POSIX_FADV_DONTNEED);
}

bool q_file_try_lock(const char *path, int *lock, struct q_error *err) {
    struct q_file file = {.path = path};
    *lock = -1;
    if (!q_file_create(&file, 0666, err)) return false;
    if (!q_file_hold(&file, err)) return false;
    if (flock(file.descriptor, LOCK_EX | LOCK_NB) == 0) {
        *lock = file.descriptor;
        return true;
    }
    const int number = errno;
    q_file_release(&file);
    return number == EWOULDBLOCK ||
           q_fail_system(err, number, "%s: cannot lock, which the file system must allow", path);
}

bool q_fail_truncated(struct q_error *err, const char *path, uint64_t expected, uint64_t found) {
    return q_fail(err, Q_TRUNCATED,
                  "%s: the file is cut short: expected %" PRIu64 " bytes, found %" PRIu64
                  "; download or copy it again",
                  path, expected, found);
}

/* The ctime is left out: it changes when a held file is replaced by a rename, which harms no read.
 */
static bool check_stamp(const struct q_file *file, struct q_stamp now, struct q_error *err) {
    if (now.size < file->stamp.size)
        return q_fail_truncated(err, file->path, file->stamp.size, now.size);
    now.changed_ns = file->stamp.changed_ns;
    if (!file->stamp.inode) now.inode = 0;
    return memcmp(&now, &file->stamp, sizeof now) == 0 ||
           q_fail(err, Q_SOURCE_CHANGED,
                  "%s: the file changed after it was opened; open it again when nothing is writing "
                  "to it",
                  file->path);
}

bool q_file_read(const struct q_file *file, uint64_t offset, size_t length, void *bytes,
                 struct q_error *err) {
    const int descriptor = borrow(file, err);
    if (descriptor < 0) return false;
    size_t done = 0;
    ssize_t got = 1;
    while (done < length && (got > 0 || (got < 0 && errno == EINTR))) {
        got = pread(descriptor, (char *)bytes + done, length - done, (off_t)(offset + done));
        if (got > 0) done += (size_t)got;
    }
    struct stat now = {0};
    bool failed = got < 0;
    if (got == 0 || (!failed && file->is_watched)) failed = fstat(descriptor, &now) != 0;
    if (!give_back(file, descriptor, failed ? "read" : NULL, err)) return false;
    if (done < length)
        return q_fail_truncated(err, file->path, q_max(file->stamp.size, offset + length),
                                (uint64_t)now.st_size);
    return !file->is_watched || check_stamp(file, q_stamp_of(&now), err);
}

char *q_file_load(const char *path, size_t limit, struct q_arena *arena, size_t *size,
                  struct q_error *err) {
    struct stat status;
    if (!q_path_status(path, &status, err)) return NULL;
    *size = (size_t)status.st_size;
    if (!S_ISREG(status.st_mode) && !S_ISCHR(status.st_mode)) {
        q_error_set(err, Q_INVALID, "%s is not a regular file", path);
        return NULL;
    }
    if (*size > limit) {
        q_error_set(err, Q_LIMIT, "%s is larger than the limit of %zu MiB", path, limit / Q_MIB);
        return NULL;
    }
    char *text = q_arena_alloc(arena, *size + 1, 1, err);
    if (!text) return NULL;
    const struct q_file file = {.path = path};
    return q_file_read(&file, 0, *size, text, err) ? text : NULL;
}

bool q_file_write(const struct q_file *file, uint64_t offset, size_t length, const void *bytes,
                  struct q_error *err) {
    const int descriptor = borrow(file, err);
    if (descriptor < 0) return false;
    size_t done = 0;
    while (done < length) {
        const ssize_t put =
            pwrite(descriptor, (const char *)bytes + done, length - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR) break;
        if (put > 0) done += (size_t)put;
    }
    return give_back(file, descriptor, done < length ? "write" : NULL, err);
}

bool q_file_truncate(const struct q_file *file, uint64_t size, struct q_error *err) {
    const int descriptor = borrow(file, err);
    if (descriptor < 0) return false;
    const int status = ftruncate(descriptor, (off_t)size);
    return give_back(file, descriptor, status ? "resize" : NULL, err);
}

bool q_file_sync(const struct q_file *file, struct q_error *err) {
    const int descriptor = borrow(file, err);
    if (descriptor < 0) return false;
    const int status = fsync(descriptor);
    return give_back(file, descriptor, status ? "sync" : NULL, err);
}

bool q_file_write_back(const struct q_file *file, struct q_error *err) {
    const int descriptor = borrow(file, err);
    if (descriptor < 0) return false;
    const int status =
        sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
    /* An error that this call reports, fsync will not report again. */
    return give_back(file, descriptor, status && errno != ENOSYS ? "write" : NULL, err);
}
