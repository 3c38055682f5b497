#include "client/batch/folders.h"

#include <errno.h>
#include <unistd.h>

#include "common/path.h"

void remove_folders(const struct made_folder *last) {
    for (; last; last = last->before)
        rmdir(last->path);
}

/* A new folder is as open to the group as its parent, or a shared daemon could not write there. */
static bool make_parent(struct client *client, const char *path, const struct made_folder **last) {
    struct q_error *err = &client->err;
    enum q_path_type type;
    struct stat above, status;
    struct made_folder folder = {.path = q_path_parent(&client->arena, path, err)};
    if (!folder.path || !q_path_probe(folder.path, &type, err)) return false;
    if (type != Q_PATH_ABSENT) return true;
    if (!make_parent(client, folder.path, last)) return false;
    if (mkdir(folder.path, 0777) != 0) return q_fail_system(err, errno, "%s", folder.path);
    folder.before = *last;
    *last = must(client, q_arena_copy(&client->arena, &folder, sizeof folder, err));
    if (!q_path_status(client_printf(client, "%s/..", folder.path), &above, err)) return false;
    if (!q_path_status(folder.path, &status, err)) return false;
    /* Some file systems have no modes, and need none. */
    if (above.st_gid == status.st_gid)
        chmod(folder.path, status.st_mode | (above.st_mode & S_IRWXG));
    return q_path_sync_name(folder.path, err);
}

const struct made_folder *make_folders(struct client *client, const struct batch *batch) {
    const struct made_folder *last = NULL;
    bool ok = make_parent(client, batch->report, &last);
    for (size_t i = 0; ok && i < batch->job_count; i++)
        if (batch->jobs[i].kind->writes) ok = make_parent(client, batch->jobs[i].subject, &last);
    if (ok) return last;
    remove_folders(last);
    client_fail(client);
}
