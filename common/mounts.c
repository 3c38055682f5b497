#include "common/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/statfs.h>

#include "common/numbers.h"
#include "common/path.h"

struct mount_type {
    uint32_t magic; /* statfs's f_type */
    bool is_shared, invents_inodes;
};

static const struct mount_type types[] = {
    {.magic = 0x00006969, .is_shared = true},                         /* NFS */
    {.magic = 0x0BD00BD0, .is_shared = true},                         /* Lustre */
    {.magic = 0x47504653, .is_shared = true},                         /* GPFS */
    {.magic = 0x19830326, .is_shared = true},                         /* BeeGFS */
    {.magic = 0x00C36400, .is_shared = true},                         /* Ceph */
    {.magic = 0x5346414F, .is_shared = true},                         /* OpenAFS */
    {.magic = 0x6B414653, .is_shared = true},                         /* the kernel's AFS */
    {.magic = 0xAAD7AAEA, .is_shared = true},                         /* PanFS */
    {.magic = 0x01161970, .is_shared = true},                         /* GFS2 */
    {.magic = 0x7461636F, .is_shared = true},                         /* OCFS2 */
    {.magic = 0x65735546, .is_shared = true, .invents_inodes = true}, /* FUSE */
    {.magic = 0xFF534D42, .is_shared = true, .invents_inodes = true}, /* CIFS */
    {.magic = 0xFE534D42, .is_shared = true, .invents_inodes = true}, /* SMB 2 and 3 */
    {.magic = 0x01021997, .is_shared = true, .invents_inodes = true}, /* 9P */
    {.magic = 0x00004D44, .invents_inodes = true},                    /* FAT */
    {.magic = 0x2011BAB0, .invents_inodes = true},                    /* exFAT */
};

static struct mount_type type_of(const char *path) {
    struct statfs status;
    if (statfs(path, &status) != 0) return (struct mount_type){0};
    for (size_t i = 0; i < Q_COUNT(types); i++)
        if (types[i].magic == (uint32_t)status.f_type) return types[i];
    return (struct mount_type){0};
}

bool q_mount_is_shared(const char *path) {
    return type_of(path).is_shared;
}

bool q_mount_keeps_inodes(const char *path) {
    return !type_of(path).invents_inodes;
}

/* When NFS sees that a directory's mtime has changed, it forgets which names were absent there. */
static int fetch_attributes(const char *path, int flags) {
    struct statx unused;
    return statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC | flags, STATX_BASIC_STATS, &unused);
}

void q_mount_refresh(const char *path) {
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", (int)(q_path_name(path) - path), path);
    fetch_attributes(parent, 0);
    fetch_attributes(path, 0);
}

struct listing {
    const char *directory;
    bool all_found;
};

static bool refresh_entry(void *context, const char *name, struct q_error *err) {
    (void)err;
    struct listing *listing = context;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", listing->directory, name);
    const int status = fetch_attributes(path, AT_SYMLINK_NOFOLLOW);
    if (status != 0 && errno == ENOENT) listing->all_found = false;
    return true;
}

bool q_mount_refresh_directory(const char *directory) {
    q_mount_refresh(directory);
    if (!q_mount_is_shared(directory)) return true;
    struct listing listing = {.directory = directory, .all_found = true};
    struct q_error ignored;
    q_directory_each(directory, refresh_entry, &listing, &ignored);
    return listing.all_found;
}
