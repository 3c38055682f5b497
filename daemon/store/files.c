#include "daemon/store/files.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/log.h"

enum { DATABASE, WAL, WAL_INDEX, FILES };

/* They are held open, so no other file can get their inodes. */
static struct file {
    char path[PATH_MAX];
    dev_t device;
    ino_t inode;
} files[FILES];
static bool are_known;
static _Atomic(const struct file *) abandoned_for;

bool q_database_files_remember(sqlite3 *database, struct q_error *err) {
    static const char *const suffixes[FILES] = {"", "-wal", "-shm"};
    for (int i = 0; i < FILES; i++) {
        struct file *file = &files[i];
        struct stat status;
        snprintf(file->path, sizeof file->path, "%s%s", sqlite3_db_filename(database, "main"),
                 suffixes[i]);
        if (stat(file->path, &status) != 0) return q_fail_system(err, errno, "%s", file->path);
        file->device = status.st_dev;
        file->inode = status.st_ino;
    }
    are_known = true;
    return true;
}

/* A disk that fails says nothing about where the file is. */
static bool has_moved(const struct file *file) {
    struct stat status;
    if (stat(file->path, &status) != 0) return errno == ENOENT || errno == ENOTDIR;
    return status.st_dev != file->device || status.st_ino != file->inode;
}

static const struct file *first_moved(void) {
    for (int i = 0; are_known && i < FILES; i++)
        if (has_moved(&files[i])) return &files[i];
    return NULL;
}

bool q_database_files_check(struct q_error *err) {
    const struct file *moved = abandoned_for;
    if (!moved) moved = first_moved();
    if (!moved) return true;
    return q_fail(
        err, Q_LOCKED,
        "%s was removed or replaced while the daemon ran, so the daemon does no more work; "
        "restart its service or run `qctl shutdown`, and the next daemon opens what is there",
        moved->path);
}

static void remove_if_ours(const struct file *file) {
    if (!has_moved(file) && unlink(file->path) != 0)
        q_log(Q_LOG_ERROR, "cannot remove %s; remove it before quantd starts again", file->path);
}

static void move_wal_aside(void) {
    const struct file *wal = &files[WAL];
    char aside[PATH_MAX + 8];
    snprintf(aside, sizeof aside, "%s.old", wal->path);
    if (has_moved(wal)) return;
    if (rename(wal->path, aside) == 0)
        q_log(Q_LOG_WARNING, "the old database's latest changes are in %s", aside);
    else
        q_log(Q_LOG_ERROR, "cannot move %s; move it before quantd starts again", wal->path);
}

void q_database_files_abandon(sqlite3 *database) {
    if (abandoned_for) return;
    const struct file *moved = first_moved();
    abandoned_for = moved ? moved : &files[DATABASE];
    /* Closing would otherwise remove whatever then has the log's name. */
    sqlite3_db_config(database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    const int status =
        sqlite3_wal_checkpoint_v2(database, "main", SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    if (status == SQLITE_OK)
        remove_if_ours(&files[WAL]);
    else if (has_moved(&files[DATABASE]))
        move_wal_aside();
    remove_if_ours(&files[WAL_INDEX]);
}

static uint64_t size_of(const struct file *file) {
    struct stat status;
    return stat(file->path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

uint64_t q_database_wal_bytes(void) {
    return size_of(&files[WAL]);
}

void q_database_files_describe(struct q_writer *writer) {
    q_put_count(writer, "bytes", size_of(&files[DATABASE]));
    q_put_count(writer, "wal_bytes", size_of(&files[WAL]));
    struct statvfs disk;
    if (statvfs(files[DATABASE].path, &disk) == 0)
        q_put_count(writer, "free_bytes", (uint64_t)disk.f_bavail * disk.f_frsize);
}
