/* Paths and directories in the file system. All of this blocks. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "common/path_text.h"
#include "common/text.h"

/* Starts at the working directory and drops trailing slashes. Links stay as they are. */
char *q_path_absolute(struct q_arena *arena, const char *path, struct q_error *err);
/* With every link followed. The path must exist. */
char *q_path_resolve(struct q_arena *arena, const char *path, struct q_error *err);

/* Follows links. */
bool q_path_status(const char *path, struct stat *status, struct q_error *err);
/* Of a link itself. If nothing is there, `status` is all zeros. */
bool q_path_link_status(const char *path, struct stat *status, struct q_error *err);

/* A link counts as what it leads to, and a dangling one as Q_PATH_OTHER. */
enum q_path_type { Q_PATH_ABSENT, Q_PATH_DIRECTORY, Q_PATH_OTHER };
/* Fails if the system cannot tell, which is never taken for "absent". */
bool q_path_probe(const char *path, enum q_path_type *type, struct q_error *err);

/* Tells this directory from any other that has had or will have its name or inode. Renaming it
 * within its directory does not change that. */
struct q_identity {
    char text[64];
};
bool q_path_identity(const char *path, struct q_identity *identity, struct q_error *err);

bool q_path_check_writable(const char *directory, struct q_error *err);
/* Only advice, so it is INT64_MAX if the system cannot tell. */
uint64_t q_path_free_bytes(const char *directory);

/* Visits each entry's name, in no particular order. */
typedef bool q_entry_visitor(void *context, const char *name, struct q_error *err);
bool q_directory_each(const char *path, q_entry_visitor *visit, void *context, struct q_error *err);
bool q_directory_is_empty(const char *path, bool *empty, struct q_error *err);
/* Makes its missing parents too. */
bool q_directory_make(const char *path, mode_t mode, struct q_error *err);
/* The same, and what it makes outlasts a power cut. */
bool q_directory_make_for_good(const char *path, mode_t mode, struct q_error *err);
bool q_directory_sync(const char *path, struct q_error *err);

/* Syncs the directory that holds an absolute path. */
bool q_path_sync_name(const char *path, struct q_error *err);

/* Without `replace`, fails with Q_OUTPUT_EXISTS if `to` is there. */
bool q_path_rename(const char *from, const char *to, bool replace, struct q_error *err);
/* Removes a file or a whole tree, never following links. An absent path is no error. */
bool q_path_remove(const char *path, struct q_error *err);
/* The same, so that not even a power cut brings it back. */
bool q_path_remove_for_good(const char *path, struct q_error *err);
