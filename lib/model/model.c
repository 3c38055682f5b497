#include "lib/model/model.h"

#include <stdlib.h>
#include <string.h>

#include "common/numbers.h"
#include "common/path.h"
#include "common/stamp.h"

static int by_name_then_file(const void *left, const void *right) {
    const struct q_tensor *a = *(const struct q_tensor *const *)left;
    const struct q_tensor *b = *(const struct q_tensor *const *)right;
    const int order = strcmp(a->name, b->name);
    return order ? order : q_order((uintptr_t)a->file, (uintptr_t)b->file);
}

bool q_model_sort_names(struct q_model *model, struct q_error *err) {
    model->tensor_count = 0;
    size_t most = 0;
    for (size_t f = 0; f < model->file_count; f++)
        most += model->files[f].tensor_count;
    model->by_name = q_arena_alloc(&model->arena, most, sizeof(struct q_tensor *), err);
    if (!model->by_name) return false;
    for (size_t f = 0; f < model->file_count; f++)
        for (size_t t = 0; t < model->files[f].tensor_count; t++)
            if (q_tensor_in_model(&model->files[f].tensors[t]))
                model->by_name[model->tensor_count++] = &model->files[f].tensors[t];
    qsort(model->by_name, model->tensor_count, sizeof(struct q_tensor *), by_name_then_file);

    for (size_t i = 1; i < model->tensor_count; i++) {
        if (by_name_then_file(&model->by_name[i - 1], &model->by_name[i]) != 0) continue;
        struct q_model_file *file = &model->files[model->by_name[i]->file - model->files];
        q_error_set(err, Q_CORRUPT,
                    "%s: tensor \"%.300s\": duplicate name; export or download the file again",
                    file->io.path, model->by_name[i]->name);
        if (!q_model_tolerate(model, file, err)) return false;
    }
    return true;
}

bool q_model_list_side_tensors(struct q_model *model, struct q_error *err) {
    bool any = false;
    for (struct q_model_file *file = model->files; file < model->files + model->file_count; file++)
        for (struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++) {
            if (t->is_side) t->absorbed = false;
            any |= t->is_side;
        }
    return any ? q_model_sort_names(model, err) : true;
}

void q_model_close_base(struct q_model *model) {
    if (model->base) q_model_close(model->base);
    q_free(model->base);
    model->base = NULL;
}

void q_model_close(struct q_model *model) {
    q_model_close_base(model);
    for (size_t i = 0; i < model->file_count; i++) {
        q_file_release(&model->files[i].io);
        q_free(model->files[i].format_state);
        q_free(model->files[i].tensors);
    }
    q_free(model->files);
    q_arena_free(&model->arena);
    *model = (struct q_model){0};
}

size_t q_model_find(const struct q_model *model, const char *name, size_t *count) {
    size_t low = 0, high = model->tensor_count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (strcmp(model->by_name[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    while (high < model->tensor_count && strcmp(model->by_name[high]->name, name) == 0)
        high++;
    *count = high - low;
    return low;
}

const struct q_tensor *q_model_find_beside(const struct q_model *model, const char *name,
                                           const struct q_model_file *file) {
    size_t count;
    for (size_t at = q_model_find(model, name, &count); count; at++, count--)
        if (q_same_directory(model->by_name[at]->file, file)) return model->by_name[at];
    return NULL;
}

static int by_file_name(const void *name, const void *file) {
    return strcmp(name, ((const struct q_model_file *)file)->name);
}

struct q_model_file *q_model_find_file(const struct q_model *model, const char *name) {
    if (!model->file_count) return NULL;
    return bsearch(name, model->files, model->file_count, sizeof *model->files, by_file_name);
}

const struct q_model_file *q_model_lead(const struct q_model *model) {
    for (size_t i = 0; i < model->file_count; i++)
        if (model->files[i].conventions && model->files[i].role == Q_ROLE_WEIGHTS)
            return &model->files[i];
    return NULL;
}

uint64_t q_model_disk_bytes(const struct q_model *model) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->file_count; i++)
        if (model->files[i].role != Q_ROLE_DIRECTORY) bytes += model->files[i].io.stamp.size;
    return bytes;
}

uint64_t q_model_weight_bytes(const struct q_model *model) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->file_count; i++)
        if (model->files[i].role == Q_ROLE_WEIGHTS) bytes += model->files[i].io.stamp.size;
    return bytes;
}

size_t q_model_memory(const struct q_model *model) {
    size_t bytes = model->arena.bytes + model->file_count * sizeof *model->files;
    for (size_t i = 0; i < model->file_count; i++)
        bytes += model->files[i].tensor_count * sizeof(struct q_tensor);
    return bytes + (model->base ? q_model_memory(model->base) : 0);
}

bool q_model_check_unchanged(const struct q_model *model, struct q_error *err) {
    for (size_t i = 0; i < model->file_count; i++) {
        if (!model->files[i].tensor_count) continue;
        if (!q_file_check_unchanged(&model->files[i].io, err)) return false;
    }
    return model->base ? q_model_check_unchanged(model->base, err) : true;
}

bool q_same_directory(const struct q_model_file *a, const struct q_model_file *b) {
    const size_t length = (size_t)(q_path_name(a->name) - a->name);
    return strncmp(a->name, b->name, length) == 0 && q_path_name(b->name) == b->name + length;
}

bool q_model_tolerate(struct q_model *model, struct q_model_file *file, struct q_error *err) {
    if (!model->tolerant || !q_code_is_damage(err->code)) return false;
    if (file->fault) return true;
    file->fault_code = err->code;
    file->fault = q_arena_copy(&model->arena, err->message, strlen(err->message), err);
    return file->fault != NULL;
}
