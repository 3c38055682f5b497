#include "common/stamp.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/checksum.h"
#include "common/mounts.h"
#include "common/numbers.h"

enum { SAMPLES = 4, SAMPLE_BYTES = 4096, DEEPEST_DIRECTORY = 64 };

/* The samples lie at even steps from the file's start to its end. */
static bool checksum_samples(const struct q_file *file, uint64_t size, uint64_t *checksum,
                             struct q_error *err) {
    uint8_t sample[SAMPLE_BYTES];
    const size_t length = q_min(size, sizeof sample);
    const unsigned count = size > length ? SAMPLES : 1;
    *checksum = 0;
    for (unsigned i = 0; i < count; i++) {
        const uint64_t offset = (size - length) * i / (SAMPLES - 1);
        if (!q_file_read(file, offset, length, sample, err)) return false;
        *checksum = q_checksum_chain(*checksum, sample, length);
    }
    return true;
}

/* Such mounts often give the mtime as the ctime, and in whole seconds. Without the samples, a file
 * that `cp -p` replaced with another of its size and age would pass for the same. */
bool q_stamp_take(const char *path, const struct stat *status, struct q_stamp *stamp,
                  struct q_error *err) {
    *stamp = q_stamp_of(status);
    if (!S_ISREG(status->st_mode) || q_mount_keeps_inodes(path)) return true;
    stamp->inode = 0;
    struct q_file file = {.path = path};
    /* One that may not be read is reported by whoever needs its bytes. */
    if (!q_file_hold(&file, err)) return err->code == Q_DENIED;
    uint64_t checksum;
    const bool ok = checksum_samples(&file, stamp->size, &checksum, err);
    q_file_release(&file);
    stamp->changed_ns ^= checksum;
    return ok;
}

bool q_file_check_unchanged(const struct q_file *file, struct q_error *err) {
    struct stat status;
    q_mount_refresh(file->path);
    if (!q_path_status(file->path, &status, err)) {
        if (err->code != Q_NOT_FOUND && err->code != Q_MISSING_FILE) return false;
        return q_fail(
            err, Q_SOURCE_CHANGED,
            "%s: the file was moved or removed while the job ran; put it back, then retry",
            file->path);
    }
    struct q_stamp now;
    if (!q_stamp_take(file->path, &status, &now, err)) return false;
    if (now.size < file->stamp.size)
        return q_fail_truncated(err, file->path, file->stamp.size, now.size);
    return memcmp(&now, &file->stamp, sizeof now) == 0 ||
           q_fail(err, Q_SOURCE_CHANGED,
                  "%s: the file changed while the job ran; retry when nothing is writing to it",
                  file->path);
}

struct tree {
    const char *path;
    int depth;
    uint64_t sum; /* of its entries' checksums, which are listed in no fixed order */
};

static bool add_entry(void *context, const char *name, struct q_error *err);

/* A directory's own size and times say nothing on these mounts. */
static bool checksum_entry(struct tree *entry, struct q_error *err) {
    struct stat status;
    if (!q_path_link_status(entry->path, &status, err)) return false;
    if (S_ISDIR(status.st_mode))
        return entry->depth > DEEPEST_DIRECTORY ||
               q_directory_each(entry->path, add_entry, entry, err);
    const struct q_stamp stamp = q_stamp_of(&status);
    const uint64_t facts[] = {stamp.size, stamp.modified_ns};
    entry->sum = q_checksum(facts, sizeof facts);
    return true;
}

static bool add_entry(void *context, const char *name, struct q_error *err) {
    struct tree *tree = context;
    struct q_arena arena = {0};
    struct tree entry = {.depth = tree->depth + 1};
    entry.path = q_path_join(&arena, tree->path, name, err);
    if (!entry.path) return false;
    const bool ok = checksum_entry(&entry, err);
    q_arena_free(&arena);
    tree->sum += q_checksum_chain(entry.sum, name, strlen(name));
    return ok;
}

bool q_directory_identity(const char *path, struct q_identity *identity, struct q_error *err) {
    if (q_mount_keeps_inodes(path)) return q_path_identity(path, identity, err);
    struct tree tree = {.path = path};
    if (!q_directory_each(path, add_entry, &tree, err)) return false;
    snprintf(identity->text, sizeof identity->text, "files:%016" PRIx64, tree.sum);
    return true;
}
