/* What network and FUSE file systems do differently from a local disk. All of this blocks. */
#pragma once

#include <stdbool.h>

/* By default NFS and gcsfuse remember for up to a minute that a name is absent. */
enum { Q_MOUNT_CACHE_SECONDS = 65 };

/* Whether other hosts may have the same files. False if the system cannot tell. */
bool q_mount_is_shared(const char *path);
/* Whether a file's inode number is the same on every host, and after the next mount. */
bool q_mount_keeps_inodes(const char *path);

/* Asks the server again about an absolute path and its directory, so that another host's changes
 * show. Failures are left to the calls that follow. */
void q_mount_refresh(const char *path);
/* The same for every entry. False if one is listed, but this host still has it cached as absent. */
bool q_mount_refresh_directory(const char *directory);
