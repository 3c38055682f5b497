#include "workers/formats/experts.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "workers/formats/format.h"

#define EXPERTS ".experts."
#define MLX_EXPERTS ".switch_mlp."

enum { MOST_EXPERTS = 1 << 16 };

bool q_parse_expert_name(const char *name, struct q_expert_name *parts) {
    const char *marker = strstr(name, EXPERTS);
    if (!marker || !isdigit((unsigned char)marker[strlen(EXPERTS)])) return false;
    char *end;
    parts->prefix_length = (int)(marker - name);
    parts->number = strtoull(marker + strlen(EXPERTS), &end, 10);
    parts->rest = end + 1;
    return *end == '.';
}

bool q_is_mlx_stack(const void *context, const struct q_tensor *tensor) {
    (void)context;
    return strstr(tensor->name, MLX_EXPERTS) != NULL;
}

static bool read_slice(const struct q_tensor *slice, uint64_t first, size_t count, void *values,
                       struct q_scratch *scratch, struct q_error *err) {
    return q_tensor_read(slice->view->whole, slice->place + first, count, values, scratch, err);
}

struct stack {
    int prefix_length, name_length;
    const char *name;
    bool halves; /* gate_proj, and then up_proj */
};

static bool parse_stack(const struct q_tensor *tensor, struct stack *stack) {
    if (!q_tensor_in_model(tensor) || tensor->rank != 3 || !tensor->elements ||
        tensor->shape[0] > MOST_EXPERTS || q_dtypes[tensor->coding.dtype].family != Q_REAL ||
        q_dtypes[tensor->coding.dtype].bits < 8)
        return false;
    const char *marker = strstr(tensor->name, EXPERTS);
    if (!marker) marker = strstr(tensor->name, MLX_EXPERTS);
    if (!marker) return false;
    const char *name = strchr(marker + 1, '.') + 1;
    *stack = (struct stack){(int)(marker - tensor->name), (int)strcspn(name, "."), name};
    return !name[stack->name_length] || strcmp(name + stack->name_length, ".weight") == 0;
}

/* Some models store these transposed or interleaved. Only down_proj's shape tells. */
static bool has_halves(const struct q_model *model, const struct q_tensor *tensor,
                       const struct stack *stack) {
    if (!q_starts_with(stack->name, "gate_up_proj")) return false;
    struct q_buffer name = {0};
    q_buffer_printf(&name, "%.*sdown_proj%s", (int)(stack->name - tensor->name), tensor->name,
                    stack->name + stack->name_length);
    const struct q_tensor *down = q_model_find_beside(model, q_buffer_text(&name), tensor->file);
    q_buffer_free(&name);
    return down && down->rank == 3 && down->shape[1] == tensor->shape[2] &&
           2 * down->shape[2] == tensor->shape[1];
}

static bool add_slices(struct q_model *model, struct q_model_file *into,
                       const struct q_tensor *tensor, const struct stack *stack,
                       struct q_error *err) {
    struct q_arena *arena = &model->arena;
    const uint64_t pieces = stack->halves ? 2 : 1, count = tensor->shape[0] * pieces;
    const struct q_view view = {read_slice,
                                .whole = q_arena_copy(arena, tensor, sizeof *tensor, err),
                                .fault = tensor->view ? tensor->view->fault : NULL};
    struct q_tensor slice = *tensor;
    slice.view = q_arena_copy(arena, &view, sizeof view, err);
    slice.stored_bytes /= count;
    if (!view.whole || !slice.view ||
        !q_tensor_set_shape(&slice, (const uint64_t[]){tensor->shape[1] / pieces, tensor->shape[2]},
                            2, arena, err))
        return false;
    for (uint64_t i = 0; i < count; i++) {
        const char *half = i % 2 ? "up_proj" : "gate_proj";
        slice.place = i * slice.elements;
        slice.name = q_arena_printf(arena, err, "%.*s" EXPERTS "%" PRIu64 ".%.*s.weight",
                                    stack->prefix_length, tensor->name, i / pieces,
                                    stack->halves ? (int)strlen(half) : stack->name_length,
                                    stack->halves ? half : stack->name);
        if (!slice.name || !q_file_add_tensor(into, slice, err)) return false;
    }
    return true;
}

/* `cut` gets the file's new list of tensors, if it has a stack. */
static bool cut_stacks(struct q_model *model, const struct q_model_file *file,
                       q_tensor_filter *wanted, const void *context, struct q_model_file *cut,
                       struct q_error *err) {
    for (size_t i = 0, copied = 0; i <= file->tensor_count; i++) {
        struct stack stack;
        const bool is_stack = i < file->tensor_count && parse_stack(&file->tensors[i], &stack) &&
                              (!wanted || wanted(context, &file->tensors[i]));
        if (!is_stack && (i < file->tensor_count || !copied)) continue;
        for (; copied < i; copied++)
            if (!q_file_add_tensor(cut, file->tensors[copied], err)) return false;
        if (!is_stack) break;
        stack.halves = has_halves(model, &file->tensors[i], &stack);
        if (!add_slices(model, cut, &file->tensors[copied++], &stack, err)) return false;
    }
    return true;
}

bool q_model_unstack(struct q_model *model, q_tensor_filter *wanted, const void *context,
                     struct q_error *err) {
    /* Names are looked up meanwhile, so the old lists stay until all the new ones are made. */
    struct q_model_file *cut = q_alloc(model->file_count, sizeof *cut, err);
    bool ok = cut != NULL, any = false;
    for (size_t i = 0; ok && i < model->file_count; i++)
        ok = cut_stacks(model, &model->files[i], wanted, context, &cut[i], err);
    for (size_t i = 0; cut && i < model->file_count; i++) {
        struct q_model_file *file = &model->files[i];
        if (!cut[i].tensors) continue;
        q_free(file->tensors);
        file->tensors = cut[i].tensors;
        file->tensor_count = file->tensor_capacity = cut[i].tensor_count;
        for (size_t t = 0; t < file->tensor_count; t++)
            file->tensors[t].file = file;
        any = true;
    }
    q_free(cut);
    return ok && (!any || q_model_sort_names(model, err));
}
