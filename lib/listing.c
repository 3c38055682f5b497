/* Finds a model's files and decides what each is for. */
#include <stdlib.h>
#include <string.h>

#include "common/numbers.h"
#include "common/path.h"
#include "common/roots.h"
#include "common/stamp.h"
#include "lib/formats/pytorch/folder.h"
#include "lib/formats/safetensors/shard_index.h"
#include "lib/formats/table.h"
#include "lib/model/absentees.h"
#include "lib/model/manifest.h"
#include "lib/model/split.h"
#include "lib/open.h"

struct folder {
    struct q_model *model;
    const struct folder *parent;
    const char *name;
    struct stat status;
    int depth;
};

static struct q_model_file *add_file(struct q_model *model, const char *name, const char *path,
                                     struct q_error *err) {
    if (model->file_count >= Q_MAX_FILES) {
        q_error_set(err, Q_LIMIT, "%s holds more than %d files; name the model's own directory",
                    model->path, Q_MAX_FILES);
        return NULL;
    }
    struct q_model_file *files =
        q_grow(model->files, &model->file_capacity, model->file_count + 1, sizeof *files, err);
    if (!files) return NULL;
    model->files = files;
    files[model->file_count] =
        (struct q_model_file){.name = name, .plain_name = name, .io.path = path};
    return &files[model->file_count++];
}

static bool describe(struct q_model_file *file, const struct stat *status, struct q_error *err) {
    if (!q_stamp_take(file->io.path, status, &file->io.stamp, err)) return false;
    file->mode = status->st_mode & 0777;
    if (S_ISDIR(status->st_mode)) file->role = Q_ROLE_DIRECTORY;
    return S_ISDIR(status->st_mode) || S_ISREG(status->st_mode) ||
           q_fail(err, Q_UNSUPPORTED,
                  "%s is a pipe, socket or device; a model holds only files and directories",
                  file->io.path);
}

static bool add_entry(void *context, const char *entry, struct q_error *err) {
    const struct folder *folder = context;
    struct q_model *model = folder->model;
    if (q_starts_with(entry, Q_STAGING_PREFIX)) return true;
    struct folder child = {.model = model, .parent = folder, .depth = folder->depth + 1};
    child.name = q_path_join(&model->arena, folder->name, entry, err);
    if (!child.name) return false;
    const char *path = q_path_join(&model->arena, model->path, child.name, err);
    if (!path) return false;
    struct q_model_file *file = add_file(model, child.name, path, err);
    if (!file) return false;
    if (!q_is_utf8(entry))
        return q_fail(err, Q_UNSUPPORTED, "%s: the name is not UTF-8; rename the file", path);
    if (!q_path_status(path, &child.status, err)) return q_model_tolerate(model, file, err);
    if (!describe(file, &child.status, err)) return false;
    if (file->role != Q_ROLE_DIRECTORY) return true;

    for (; folder; folder = folder->parent)
        if (folder->status.st_ino == child.status.st_ino &&
            folder->status.st_dev == child.status.st_dev)
            return q_fail(err, Q_UNSUPPORTED,
                          "%s links back to a directory that holds it; remove the link", path);
    if (child.depth > Q_MAX_FOLDER_DEPTH)
        return q_fail(err, Q_LIMIT, "%s: directories are nested more than %d deep", path,
                      Q_MAX_FOLDER_DEPTH);
    return q_directory_each(path, add_entry, &child, err);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct q_model_file *)a)->name, ((const struct q_model_file *)b)->name);
}

static void sort_files(struct q_model *model) {
    if (model->file_count) qsort(model->files, model->file_count, sizeof *model->files, by_name);
}

static int by_absent_name(const void *a, const void *b) {
    return strcmp(((const struct q_absentee *)a)->name, ((const struct q_absentee *)b)->name);
}

/* Hidden files are never weights: macOS leaves a ._model.safetensors beside each real one. */
static bool is_named_like(const struct q_model_file *file, const char *suffix) {
    return file->role == Q_ROLE_OTHER && q_has_suffix(file->name, suffix) && *file->name != '.' &&
           !strstr(file->name, "/.");
}

/* The format that a file with no role yet would have as weights, or NULL. */
static const struct q_format *format_by_name(const struct q_model_file *file) {
    const struct q_format *format = q_format_by_suffix(file->name);
    return format && is_named_like(file, format->suffix) ? format : NULL;
}

static bool mark_weights(struct q_model *model, struct q_model_file *file, struct q_error *err) {
    const struct q_format *format = q_format_by_suffix(file->name);
    file->role = Q_ROLE_WEIGHTS;
    if (!format || !format->is_wrapper) return true;
    const size_t length = strlen(file->name) - strlen(format->suffix);
    file->plain_name = q_arena_copy(&model->arena, file->name, length, err);
    return file->plain_name != NULL;
}

static bool parse_split(const char *name, struct q_split_name *split) {
    const struct q_format *format = q_format_by_suffix(name);
    if (!format || !format->may_be_split) return false;
    return q_split_name_parse(name, format->suffix, split);
}

/* Each becomes a file with a fault. */
static bool add_absentees(struct q_model *model, struct q_absentees *absent, struct q_error *err) {
    if (!absent->count) return true;
    qsort(absent->items, absent->count, sizeof *absent->items, by_absent_name);
    for (size_t i = 0; i < absent->count; i++) {
        const struct q_absentee absentee = absent->items[i];
        if (i && by_absent_name(&absent->items[i - 1], &absentee) == 0) continue;
        struct q_model_file *file = add_file(model, absentee.name, absentee.name, err);
        if (!file) return false;
        const struct q_format *format = format_by_name(file);
        if (format && !format->is_one_tensor) {
            if (!mark_weights(model, file, err)) return false;
        }
        q_fail_absent(model, absentee, err);
        if (!q_model_tolerate(model, file, err)) return false;
    }
    absent->count = 0;
    sort_files(model);
    return true;
}

/* Makes weights of a secondary format's files if there are no other weights, or if it alone has
 * files at the top of the directory. */
static void mark_if_alone(struct q_model *model, const char *suffix) {
    bool others = false, others_at_top = false, at_top = false;
    for (const struct q_model_file *file = model->files; file < model->files + model->file_count;
         file++) {
        others |= file->role == Q_ROLE_WEIGHTS;
        others_at_top |= file->role == Q_ROLE_WEIGHTS && !strchr(file->name, '/');
        at_top |= is_named_like(file, suffix) && !strchr(file->name, '/');
    }
    if (others && (!at_top || others_at_top)) return;
    for (size_t i = 0; i < model->file_count; i++)
        if (is_named_like(&model->files[i], suffix) && !model->files[i].in_manifest)
            model->files[i].role = Q_ROLE_WEIGHTS;
}

static bool holds_one_tensor(const struct q_model_file *file) {
    const struct q_format *format = q_format_by_suffix(file->plain_name);
    return file->role == Q_ROLE_WEIGHTS && format && format->is_one_tensor;
}

/* An index that was copied along with the config speaks of files that are not there. */
static void disregard_stale_indexes(struct q_model *model) {
    for (struct q_model_file *index = model->files; index < model->files + model->file_count;
         index++)
        for (size_t i = 0; index->role == Q_ROLE_INDEX && i < model->file_count; i++)
            if (holds_one_tensor(&model->files[i]) && q_same_directory(index, &model->files[i]))
                index->role = Q_ROLE_OTHER;
}

static bool is_plain(const struct q_format *format) {
    return format && !format->is_wrapper && !format->is_secondary;
}

static bool assign_roles(struct q_model *model, struct q_error *err) {
    /* Beside plain weights, a wrapper that no manifest speaks for is just another file. */
    bool wrappers_are_weights = true;
    for (size_t i = 0; i < model->file_count; i++)
        if (is_plain(format_by_name(&model->files[i])) || model->files[i].in_manifest)
            wrappers_are_weights = false;
    for (size_t i = 0; i < model->file_count; i++) {
        struct q_model_file *file = &model->files[i];
        const struct q_format *format = format_by_name(file);
        if (is_named_like(file, ".safetensors.index.json")) {
            file->role = Q_ROLE_INDEX;
        } else if (file->packed || (is_plain(format) && !file->in_manifest) ||
                   (wrappers_are_weights && format && format->is_wrapper)) {
            if (!mark_weights(model, file, err)) return false;
        }
    }
    /* Many files of one tensor each are more likely the model than one file beside them. */
    for (int one_tensor = 1; one_tensor >= 0; one_tensor--)
        for (const struct q_format *const *format = q_formats; *format; format++)
            if ((*format)->is_secondary && (*format)->is_one_tensor == one_tensor)
                mark_if_alone(model, (*format)->suffix);
    disregard_stale_indexes(model);
    return q_pytorch_assign_roles(model, err);
}

/* The name of each part of a split model tells those of the others. */
static bool find_absent_parts(struct q_model *model, struct q_absentees *absent,
                              struct q_error *err) {
    const char *done = NULL;
    for (const struct q_model_file *file = model->files; file < model->files + model->file_count;
         file++) {
        struct q_split_name part;
        if (file->role != Q_ROLE_WEIGHTS) continue;
        if (!parse_split(file->name, &part)) continue;
        if (done && strncmp(done, file->name, (size_t)part.stem_length + 1) == 0) continue;
        done = file->name;
        for (part.number = 1; part.number <= part.count; part.number++) {
            const char *name = q_split_name_make(file->name, part, &model->arena, err);
            if (!name) return false;
            if (q_model_find_file(model, name)) continue;
            if (!q_absentees_add(absent, model, name, file, err)) return false;
        }
    }
    return true;
}

static bool require_weights(const struct q_model *model, struct q_error *err) {
    for (size_t i = 0; i < model->file_count; i++)
        if (model->files[i].role == Q_ROLE_WEIGHTS || model->files[i].fault) return true;
    return q_fail(err, Q_NOT_A_MODEL, "%s holds no %s files; name the directory with the weights",
                  model->path, q_format_suffixes().text);
}

static bool find_roles(struct q_model *model, struct q_absentees *absent, struct q_error *err) {
    if (!q_manifest_apply(model, absent, err)) return false;
    if (!add_absentees(model, absent, err)) return false;
    if (!assign_roles(model, err)) return false;
    if (!q_shard_indexes_apply(model, absent, err)) return false;
    if (!find_absent_parts(model, absent, err)) return false;
    return add_absentees(model, absent, err);
}

static bool list_directory(struct folder *root, struct q_error *err) {
    struct q_model *model = root->model;
    if (!q_directory_each(model->path, add_entry, root, err)) return false;
    sort_files(model);
    struct q_absentees absent = {0};
    const bool ok = find_roles(model, &absent, err);
    q_free(absent.items);
    if (!ok) return false;
    if (require_weights(model, err)) return true;
    if (!model->tolerant) return false;
    /* The directory itself carries the fault. */
    struct q_model_file *whole = add_file(model, ".", model->path, err);
    if (!whole) return false;
    whole->role = Q_ROLE_WEIGHTS;
    return q_model_tolerate(model, whole, err);
}

static bool describe_path(struct q_model_file *file, struct q_error *err) {
    struct stat status;
    if (!q_path_status(file->io.path, &status, err)) return false;
    return describe(file, &status, err);
}

/* Any one part stands for them all, as if they were alone in a directory. */
static bool list_parts(struct q_model *model, struct q_split_name part, struct q_error *err) {
    model->is_directory = true;
    for (part.number = 1; part.number <= part.count; part.number++) {
        const char *path = q_split_name_make(model->path, part, &model->arena, err);
        if (!path) return false;
        struct q_model_file *file = add_file(model, q_path_name(path), path, err);
        if (!file) return false;
        file->role = Q_ROLE_WEIGHTS;
        if (describe_path(file, err)) continue;
        if (err->code == Q_NOT_FOUND)
            q_error_set(
                err, Q_MISSING_FILE,
                "%s is absent, and is part %u of %u of this model; download or copy that file",
                path, part.number, part.count);
        if (!q_model_tolerate(model, file, err)) return false;
    }
    return true;
}

bool q_model_list_own(struct q_model *model, const char *path, bool tolerant, struct q_error *err) {
    *model = (struct q_model){.path = path, .tolerant = tolerant};
    struct folder root = {.model = model, .name = ""};
    if (!q_path_status(path, &root.status, err)) return false;
    model->is_directory = S_ISDIR(root.status.st_mode);
    if (model->is_directory) return list_directory(&root, err);
    struct q_split_name part;
    const bool is_split = parse_split(path, &part);
    if (is_split && part.count > 1) return list_parts(model, part, err);
    struct q_model_file *file = add_file(model, q_path_name(path), path, err);
    if (!file) return false;
    if (!describe(file, &root.status, err)) return false;
    return mark_weights(model, file, err);
}

bool q_model_list(struct q_model *model, const char *path, bool tolerant, struct q_error *err) {
    *model = (struct q_model){.path = path};
    return q_roots_admit(path, err) && q_model_list_own(model, path, tolerant, err);
}
