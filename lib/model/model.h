/* A model is a file or a directory tree, seen as named tensors whatever files they are in.
 *
 * One thread opens it (lib/open.h) and may then arrange it: rename tensors, or replace them with
 * views. All of that takes a model that is not const. From then on it does not change, and any
 * thread may read from it. */
#pragma once

#include "common/file.h"
#include "lib/model/tensor.h"

enum {
    Q_MAX_TENSORS = 2000000, /* in one file */
    Q_MAX_FILES = 200000,
    Q_MAX_FOLDER_DEPTH = 32
};

/* Unfinished outputs have names that start like this, and are never part of a model. */
#define Q_STAGING_PREFIX ".quantd-"

enum q_role {
    Q_ROLE_OTHER,
    Q_ROLE_WEIGHTS,
    Q_ROLE_SPARE_WEIGHTS, /* left out by the index, so not part of the model */
    Q_ROLE_INDEX,
    Q_ROLE_MANIFEST,
    Q_ROLE_DIRECTORY
};

struct q_model_file {
    const char *name;       /* relative to the model */
    const char *plain_name; /* without a wrapper's suffix */
    struct q_file io;
    mode_t mode;
    enum q_role role;
    const struct q_format *format;
    void *format_state; /* one allocation, freed with the model */

    /* If the file, or the one that it wraps, has names and settings of its own. */
    const struct q_conventions *conventions;
    const void *header;          /* for their hooks */
    const struct q_json *config; /* made from that, or revised by a merge */
    bool has_source_dtype;       /* it records the float type that its weights once had */
    enum q_dtype source_dtype;

    /* Files that stand for those of their names beside this one, and then NULL; or NULL. */
    const struct q_model_file *const *companions;

    /* In file order. With the nameless ones, they are the whole uncompressed file. */
    struct q_tensor *tensors;
    size_t tensor_count, tensor_capacity;

    /* Files of one tensor each are written as one, under the plain name that they share. */
    bool is_joined;                         /* to an earlier one */
    const struct q_model_file *last_joined; /* to this one, or NULL */

    const char *base_path; /* if it is a delta: where its base was when it was written */

    bool in_manifest, packed; /* packed: the manifest says that it is a .qz of ours */
    uint64_t manifest_checksum;

    enum q_code fault_code;
    const char *fault; /* tolerant models only: why some or all of it cannot be read */
    const char *flaw;  /* why other programs would refuse it, although it can be read */
};

/* Whether dequantized values are rounded to the model's float type. Some schemes define their
 * values as rounded, and the others do not. */
enum q_rounding { Q_ROUND_AS_DEFINED, Q_ROUND_ALWAYS, Q_ROUND_NEVER };

struct q_model {
    const char *path;
    bool is_directory;
    bool is_dequantized; /* its quantized weights, if it has any, read as floats */
    bool is_rotated;     /* its settings say that rotations were fused into its weights */
    bool tolerant;       /* damaged files are marked with a fault, instead of failing the call */
    struct q_model_file *files; /* by name */
    size_t file_count, file_capacity;
    const struct q_tensor **by_name; /* the model's own tensors, by name and then by file */
    size_t tensor_count;
    struct q_model *base;            /* if it is a delta, once that is open */
    const struct q_model *as_stored; /* if it is a base: only `by_name`, as it was when opened */
    struct q_arena arena;
};

void q_model_close(struct q_model *model);
void q_model_close_base(struct q_model *model);

/* Where the tensors called `name` start in `by_name`, and how many there are. */
size_t q_model_find(const struct q_model *model, const char *name, size_t *count);
/* The one in the same directory as `file`, or NULL. */
const struct q_tensor *q_model_find_beside(const struct q_model *model, const char *name,
                                           const struct q_model_file *file);
/* Only among the files on disk, so `name` can lead nowhere else. */
struct q_model_file *q_model_find_file(const struct q_model *model, const char *name);
/* The first weight file that has conventions of its own, which speaks for all; or NULL. */
const struct q_model_file *q_model_lead(const struct q_model *model);
uint64_t q_model_disk_bytes(const struct q_model *model);
/* Of the files that hold its weights, with their headers. */
uint64_t q_model_weight_bytes(const struct q_model *model);
/* These two cover its bases too. */
size_t q_model_memory(const struct q_model *model);
bool q_model_check_unchanged(const struct q_model *model, struct q_error *err);

/* For arranging. After a name has changed, the names must be sorted again. */

static inline struct q_tensor *q_model_edit(struct q_model *model, const struct q_tensor *tensor) {
    const struct q_model_file *file = &model->files[tensor->file - model->files];
    return &file->tensors[tensor - file->tensors];
}

bool q_model_sort_names(struct q_model *model, struct q_error *err);
/* Makes the scales of activations tensors of the model again. */
bool q_model_list_side_tensors(struct q_model *model, struct q_error *err);
/* In a tolerant model, notes damage on the file and returns true. Otherwise `err` stands. */
bool q_model_tolerate(struct q_model *model, struct q_model_file *file, struct q_error *err);

/* By their names, so the two may be of different models. */
bool q_same_directory(const struct q_model_file *a, const struct q_model_file *b);

static inline const struct q_model_file *q_last_joined(const struct q_model_file *file) {
    return file->last_joined ? file->last_joined : file;
}

static inline bool q_same_output(const struct q_model_file *a, const struct q_model_file *b) {
    return a->plain_name == b->plain_name;
}

static inline bool q_tensor_in_model(const struct q_tensor *tensor) {
    return tensor->name && !tensor->absorbed && tensor->file->role == Q_ROLE_WEIGHTS;
}
