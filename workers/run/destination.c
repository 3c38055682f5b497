#include "workers/run/destination.h"

#include "common/mounts.h"
#include "common/path.h"
#include "common/roots.h"
#include "common/stamp.h"
#include "lib/model/manifest.h"
#include "workers/plan/shards.h"
#include "workers/run/delta_bases.h"
#include "workers/run/overlap.h"

const char *q_destination_resolve(struct q_arena *arena, const char *path, struct q_error *err) {
    enum q_path_type type;
    if (!q_roots_admit(path, err)) return NULL;
    if (!q_path_probe(path, &type, err)) return NULL;
    if (type == Q_PATH_DIRECTORY) return q_path_resolve(arena, path, err);
    const char *tidy = q_path_absolute(arena, path, err);
    if (!tidy) return NULL;
    const char *parent = q_path_parent(arena, tidy, err);
    if (!parent) return NULL;
    if (!q_path_probe(parent, &type, err)) return NULL;
    if (type != Q_PATH_DIRECTORY) {
        q_error_set(err, Q_NOT_FOUND, "%s: there is no directory %s; create it first", path,
                    parent);
        return NULL;
    }
    parent = q_path_resolve(arena, parent, err);
    return parent ? q_path_join(arena, parent, q_path_name(tidy), err) : NULL;
}

static bool keep_apart(const char *destination, const char *source, bool source_is_directory,
                       struct q_error *err) {
    struct q_arena arena = {0};
    bool replaces = false, enters = false;
    bool ok = q_would_replace(destination, source, &arena, &replaces, err);
    if (ok && source_is_directory) ok = q_is_or_lies_in(destination, source, &arena, &enters, err);
    q_arena_free(&arena);
    if (!ok || !(replaces || enters)) return ok;
    return q_fail(err, Q_OUTPUT_CONFLICT,
                  "%s %s the source %s, and a source is never changed; name an output elsewhere",
                  destination, replaces ? "is or holds" : "lies inside", source);
}

static bool keep_apart_from_model(const char *destination, const struct q_model *input,
                                  struct q_error *err) {
    if (!keep_apart(destination, input->path, input->is_directory, err)) return false;
    const bool has_several = input->is_directory || input->file_count > 1;
    for (size_t i = 0; has_several && i < input->file_count; i++)
        if (!keep_apart(destination, input->files[i].io.path,
                        input->files[i].role == Q_ROLE_DIRECTORY, err))
            return false;
    return input->base ? keep_apart_from_model(destination, input->base, err) : true;
}

/* A database may know a directory by its inode, on any mount. */
static bool was_written(const char *path, const struct q_job_host *host, bool *answer,
                        struct q_error *err) {
    struct q_identity identity;
    if (!q_path_identity(path, &identity, err)) return false;
    if (!host->wrote(host->context, identity.text, answer, err)) return false;
    if (*answer || q_mount_keeps_inodes(path)) return true;
    if (!q_directory_identity(path, &identity, err)) return false;
    return host->wrote(host->context, identity.text, answer, err);
}

static bool check_replaceable(const char *path, const struct q_job_host *host,
                              struct q_arena *arena, struct q_error *err) {
    bool empty, written_by_job;
    enum q_path_type manifest;
    const char *manifest_path = q_path_join(arena, path, Q_MANIFEST_NAME, err);
    if (!manifest_path) return false;
    if (!q_directory_is_empty(path, &empty, err)) return false;
    if (!q_path_probe(manifest_path, &manifest, err)) return false;
    if (empty || manifest) return true;
    if (!was_written(path, host, &written_by_job, err)) return false;
    return written_by_job ||
           q_fail(err, Q_OUTPUT_EXISTS,
                  "%s is a directory that no job wrote, so not even --force replaces it; name "
                  "the output itself, such as %s/NAME",
                  path, path);
}

struct removal {
    const struct q_user *user;
    const char *directory;
    struct stat status;
};

static bool check_removable(void *context, const char *name, struct q_error *err);

static bool check_entry(const struct removal *from, struct removal *entry, struct q_error *err) {
    if (!q_path_link_status(entry->directory, &entry->status, err)) return false;
    if (!entry->status.st_mode) return true;
    if (!q_user_may_remove(from->user, &from->status, &entry->status))
        return q_fail(
            err, Q_DENIED,
            "%s is not yours to remove, so --force does not replace it; ask its owner, or "
            "name another output",
            entry->directory);
    if (!S_ISDIR(entry->status.st_mode)) return true;
    return q_directory_each(entry->directory, check_removable, entry, err);
}

static bool check_removable(void *context, const char *name, struct q_error *err) {
    const struct removal *from = context;
    struct q_arena arena = {0};
    struct removal entry = {.user = from->user};
    entry.directory = q_path_join(&arena, from->directory, name, err);
    if (!entry.directory) return false;
    const bool ok = check_entry(from, &entry, err);
    q_arena_free(&arena);
    return ok;
}

static bool validate_existing(const char *path, const char *parent, const struct q_job *job,
                              struct q_arena *arena, struct q_error *err) {
    struct stat status;
    if (!q_path_link_status(path, &status, err)) return false;
    if (!status.st_mode) return true;
    const bool directory = S_ISDIR(status.st_mode);
    if (!directory && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
        return q_fail(err, Q_OUTPUT_EXISTS, "%s is a device, pipe or socket; name a file", path);
    if (job->request.force && !q_spare_bases(path, &job->host, arena, err)) return false;
    if (directory && !check_replaceable(path, &job->host, arena, err)) return false;
    if (!job->request.force)
        return q_fail(err, Q_OUTPUT_EXISTS,
                      "%s already exists; add --force to replace it, or name another output", path);
    if (q_user_is_trusted(&job->owner)) return true;
    struct removal removal = {.user = &job->owner, .directory = parent};
    if (!q_path_status(parent, &removal.status, err)) return false;
    return check_removable(&removal, q_path_name(path), err);
}

static bool validate_place(const char *destination, const struct q_job *job, struct q_arena *arena,
                           struct q_error *err) {
    const char *parent = q_path_parent(arena, destination, err);
    if (!parent) return false;
    if (!q_roots_admit(parent, err)) return false;
    if (!validate_existing(destination, parent, job, arena, err)) return false;
    return q_path_check_writable(parent, err);
}

static bool validate_all(const struct q_plan *plan, const struct q_job *job, struct q_arena *arena,
                         struct q_error *err) {
    const struct q_path_list *replaced = q_request_replaces(plan->request, arena, err);
    if (!replaced) return false;
    for (const struct q_path_list *place = replaced; place; place = place->next)
        for (size_t i = 0; i < plan->input_count; i++)
            if (!plan->request->inputs[i].is_pending &&
                !keep_apart_from_model(place->path, &plan->inputs[i], err))
                return false;
    for (const struct q_path_list *place = replaced; place; place = place->next)
        if (!validate_place(place->path, job, arena, err)) return false;
    return true;
}

bool q_destination_validate(const struct q_plan *plan, const struct q_job *job,
                            struct q_error *err) {
    if (!plan->request->destination) return true;
    struct q_arena arena = {0};
    const bool ok = validate_all(plan, job, &arena, err);
    q_arena_free(&arena);
    return ok;
}
