#include "workers/runner/links.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/checksum.h"
#include "common/path.h"
#include "common/roots.h"
#include "common/stamp.h"
#include "lib/model/config.h"
#include "lib/model/tokenizer_folder.h"

static const char *make_link(struct q_links *links, const char *name, const char *target,
                             struct q_error *err) {
    const char *link = q_path_join(&links->arena, links->directory, name, err);
    const char *parent = link ? q_path_parent(&links->arena, link, err) : NULL;
    if (!parent || !q_directory_make(parent, 0700, err)) return NULL;
    if (symlink(target, link) == 0 || errno == EEXIST) return link;
    q_error_set_system(err, errno, "%s", link);
    return NULL;
}

static bool pin(struct q_links *links, const char *path, struct stat *status, struct q_error *err) {
    int *all = q_grow(links->descriptors, &links->capacity, links->count + 1, sizeof *all, err);
    if (!all) return false;
    links->descriptors = all;
    const int pinned = q_open(path, O_PATH);
    if (pinned < 0) return q_fail_system(err, errno, "%s", path);
    all[links->count++] = pinned;
    if (fstat(pinned, status) != 0) return q_fail_system(err, errno, "%s", path);
    return S_ISREG(status->st_mode) || q_fail(err, Q_INVALID, "%s is not a file; name one", path);
}

const char *q_links_add_file(struct q_links *links, const char *name, const char *path,
                             struct q_error *err) {
    struct stat status;
    if (!pin(links, path, &status, err)) return NULL;
    struct q_stamp stamp;
    if (!q_stamp_take(path, &status, &stamp, err)) return NULL;
    links->stamps = q_checksum_chain(links->stamps, name, strlen(name));
    links->stamps = q_checksum_chain(links->stamps, &stamp, sizeof stamp);
    char target[32];
    snprintf(target, sizeof target, "/proc/self/fd/%d", links->descriptors[links->count - 1]);
    return make_link(links, name, target, err);
}

static const char *add_under(struct q_links *links, const char *role, const char *name,
                             const char *path, struct q_error *err) {
    const char *relative = q_path_join(&links->arena, role, name, err);
    return relative ? q_links_add_file(links, relative, path, err) : NULL;
}

static bool add_if_beside(struct q_links *links, const char *role, const struct q_model_file *file,
                          const char *name, struct q_error *err) {
    enum q_path_type type;
    const char *path = q_path_beside(file, name, &links->arena, err);
    if (!path || !q_path_probe(path, &type, err)) return false;
    return type != Q_PATH_OTHER || add_under(links, role, name, path, err);
}

static bool add_companions(struct q_links *links, const char *role, const struct q_model_file *file,
                           struct q_error *err) {
    for (const char *const *name = q_tokenizer_files; *name; name++)
        if (!add_if_beside(links, role, file, *name, err)) return false;
    return add_if_beside(links, role, file, Q_CONFIG_NAME, err);
}

const char *q_links_add_model(struct q_links *links, const char *role, const struct q_model *model,
                              const char *known_as, struct q_writer *real_names,
                              struct q_error *err) {
    enum q_path_type type;
    if (!q_path_probe(model->path, &type, err)) return NULL;
    /* An output that is not yet published has a passing name, and its neighbours are not its own.
     */
    const bool is_folder = type == Q_PATH_DIRECTORY, is_staged = known_as != model->path;
    const char *folder = q_path_join(&links->arena, links->directory, role, err);
    const char *real = is_folder ? known_as : q_path_parent(&links->arena, known_as, err);
    if (!folder || !real) return NULL;
    q_put_text(real_names, folder, real);
    for (size_t i = 0; i < model->file_count; i++) {
        const struct q_model_file *file = &model->files[i];
        const char *name = is_staged && !is_folder ? q_path_name(known_as) : file->name;
        if (file->role == Q_ROLE_DIRECTORY || file->fault_code == Q_MISSING_FILE) continue;
        if (!add_under(links, role, name, file->io.path, err)) return NULL;
    }
    /* The parts of a split file are alone in it. */
    if (model->is_directory) return folder;
    if (!is_staged && !q_model_lead(model) && !add_companions(links, role, model->files, err))
        return NULL;
    return q_path_join(&links->arena, folder, q_path_name(known_as), err);
}

bool q_links_add_package(struct q_links *links, const char *package, struct q_error *err) {
    return make_link(links, "quantd", package, err) != NULL;
}

void q_links_close(struct q_links *links) {
    for (size_t i = 0; i < links->count; i++)
        close(links->descriptors[i]);
    q_free(links->descriptors);
    q_arena_free(&links->arena);
}
