/* Confining the process to some directories. A path is never judged by its text, which a link or a
 * rename could outdate: it is first pinned without being opened, and the kernel says where it is.
 */
#pragma once

#include "common/json_write.h"

/* Both lists end with NULL, and are copied. `own` are files and directories of the daemon's, which
 * are reached only under exactly those names, and never through a user's. */
bool q_roots_set(const char *const *roots, const char *const *own, struct q_error *err);
void q_roots_clear(void);
/* Keeps these files, and all in `directory`, from being reached by any route, with or without
 * roots: closing a descriptor of a database drops the locks that SQLite holds on it. Only the
 * daemon's own paths, which start with exactly `directory`, still lead into it. The list ends with
 * NULL, and `directory` is borrowed. No path at all leads into `cache`, which is the runner's. */
enum { Q_MAX_RESERVED_FILES = 8 };
bool q_roots_reserve(const char *const *files, const char *directory, const char *cache,
                     struct q_error *err);

/* The member "roots", which is null if nothing is confined. */
void q_roots_describe(struct q_writer *writer);

/* For a path that a user names, which need not exist. */
bool q_roots_admit(const char *path, struct q_error *err);

/* As open(2), without O_CREAT. For a path outside the roots, errno is Q_EOUTSIDE, and for a
 * reserved one Q_ERESERVED. */
int q_open(const char *path, int flags);
/* The directory that holds the last part of `path`, for the *at calls. */
int q_open_parent(const char *path);
/* Takes -1, and leaves errno as it is. */
void q_close(int descriptor);
