/* Knowing a file or a directory again, also on a mount whose inode numbers change. */
#pragma once

#include "common/file.h"
#include "common/path.h"

/* The stamp of the file that has this status. Where inode numbers change, `inode` is 0, and a
 * checksum of a few samples of the file is mixed into `changed_ns`. */
bool q_stamp_take(const char *path, const struct stat *status, struct q_stamp *stamp,
                  struct q_error *err);

/* Fails with Q_SOURCE_CHANGED unless the path still leads to the file that was stamped. */
bool q_file_check_unchanged(const struct q_file *file, struct q_error *err);

/* As q_path_identity. Where inode numbers change, the directory is known by the names, sizes and
 * mtimes of all that is in it. */
bool q_directory_identity(const char *path, struct q_identity *identity, struct q_error *err);
