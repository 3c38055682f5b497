/* Reading and writing files. Everything here blocks, and every error names the path. Files are
 * read with pread, never mapped: a mapped file that someone truncates would kill the daemon. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#include "common/memory.h"

/* What tells one version of a file from another. */
struct q_stamp {
    uint64_t size, inode, modified_ns, changed_ns;
};

/* A file works whether or not it is held open: without a descriptor, each call opens its own. So
 * a model may have more files than the process has descriptors. Any thread may read and write. */
struct q_file {
    const char *path; /* borrowed */
    bool writable, held;
    bool is_watched; /* a read fails if the file is no longer the one that was stamped */
    int descriptor;
    struct q_stamp stamp; /* of a source, when it was listed */
};

/* How many files of one model or output are worth holding open. */
enum { Q_FILES_HELD = 128 };

struct q_stamp q_stamp_of(const struct stat *status);

bool q_file_hold(struct q_file *file, struct q_error *err);
void q_file_release(struct q_file *file);

/* Creates the file empty, in place of any other, and leaves it not held. */
bool q_file_create(struct q_file *file, mode_t mode, struct q_error *err);

/* A file that ends early fails with Q_TRUNCATED. */
bool q_file_read(const struct q_file *file, uint64_t offset, size_t length, void *bytes,
                 struct q_error *err);
bool q_file_write(const struct q_file *file, uint64_t offset, size_t length, const void *bytes,
                  struct q_error *err);
bool q_file_truncate(const struct q_file *file, uint64_t size, struct q_error *err);
bool q_file_sync(const struct q_file *file, struct q_error *err);
/* Waits for the last such call's writes, and starts the newer ones. That keeps a later sync short,
 * which matters as not even exiting interrupts one. */
bool q_file_write_back(const struct q_file *file, struct q_error *err);

/* Writes and syncs `partial`, and renames it over `path`. The new name is not synced. */
bool q_file_replace(const char *path, const char *partial, mode_t mode, size_t length,
                    const void *bytes, struct q_error *err);

/* A hint that these bytes of a held file will not be read again. */
void q_file_uncache(const struct q_file *file, uint64_t offset, uint64_t length);

/* Makes the file if need be. `lock` is -1 if another holds it, or else a descriptor to close. */
bool q_file_try_lock(const char *path, int *lock, struct q_error *err);

/* A whole small file, followed by a NUL. One of more than `limit` bytes is refused. */
char *q_file_load(const char *path, size_t limit, struct q_arena *arena, size_t *size,
                  struct q_error *err);

bool q_fail_truncated(struct q_error *err, const char *path, uint64_t expected, uint64_t found);
