#include "workers/targets/rewrite.h"

#include <string.h>

#include "common/path.h"
#include "lib/checkpoint.h"
#include "lib/formats/pytorch/pytorch.h"
#include "lib/formats/safetensors/safetensors.h"
#include "lib/formats/safetensors/shard_index.h"
#include "lib/model/config.h"
#include "lib/schemes/settings.h"
#include "workers/targets/recipe.h"

enum q_dtype q_written_dtype(const struct q_plan *plan, const struct q_tensor *tensor) {
    const enum q_dtype own = q_checkpoint_dtype(tensor);
    return plan->request->has_dtype && q_dtypes[own].family == Q_REAL ? plan->request->dtype : own;
}

bool q_is_selected(const struct q_plan *plan, const struct q_tensor *tensor) {
    return q_tensor_in_model(tensor) && q_plan_selects(plan, tensor);
}

void q_selection_add(struct q_selection *selection, const struct q_plan *plan,
                     const struct q_model_file *file) {
    selection->changed |= q_pytorch_is_converted(file);
    for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++) {
        selection->dequantized |= t->absorbed;
        selection->changed |= t->absorbed;
        if (!q_tensor_in_model(t)) continue;
        const bool selected = q_is_selected(plan, t);
        const enum q_dtype dtype = q_written_dtype(plan, t);
        selection->changed |= !selected || t->view || t->stored_name || dtype != t->coding.dtype;
        selection->count += selected;
        if (selected) selection->bytes += q_dtype_bytes(dtype, t->elements);
    }
}

static struct q_selection selection_beside(const struct q_plan *plan,
                                           const struct q_model_file *file) {
    struct q_selection selection = {0};
    for (size_t i = 0; i < plan->reference->file_count; i++)
        if (q_same_directory(file, &plan->reference->files[i]))
            q_selection_add(&selection, plan, &plan->reference->files[i]);
    return selection;
}

bool q_lay_out_items(struct q_plan *plan, size_t first_item, const struct q_model_file *origin,
                     struct q_buffer *head, struct q_error *err) {
    const size_t count = plan->item_count - first_item;
    struct q_safetensors_entry *entries = q_alloc(count, sizeof *entries, err);
    if (!entries) return false;
    bool is_remade = q_pytorch_is_converted(origin);
    for (size_t i = 0; i < count; i++) {
        struct q_item *item = &plan->items[first_item + i];
        entries[i] =
            (struct q_safetensors_entry){.tensor = *item->reference, .offset = &item->offsets[0]};
        entries[i].tensor.coding.dtype = item->coding.dtype;
        is_remade |= item->reference->view != NULL;
    }
    const bool ok =
        q_safetensors_lay_out(entries, count, origin, is_remade ? "pt" : NULL, head, err);
    q_free(entries);
    return ok;
}

static bool add_plain_tensors(struct q_plan *plan, const struct q_model_file *file,
                              struct q_error *err) {
    for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++) {
        if (!q_is_selected(plan, t)) continue;
        const struct q_item item = {.reference = t,
                                    .coding = q_plain_coding(t, q_written_dtype(plan, t))};
        if (!q_plan_add(plan, item, err)) return false;
    }
    return true;
}

bool q_plan_add_weights(struct q_plan *plan, const char *name, const struct q_model_file *first,
                        const struct q_model_file *last, struct q_error *err) {
    if (*name && first->is_joined) return true;
    if (*name) last = q_last_joined(first);
    struct q_selection selection = {0};
    for (const struct q_model_file *file = first; file <= last; file++)
        if (!*name || q_same_output(file, first)) q_selection_add(&selection, plan, file);
    if (first == last && !selection.changed) return q_plan_add_copy(plan, name, first, err);
    if (!selection.count && *name) return true;

    const size_t first_item = plan->item_count;
    if (!q_plan_add_output(plan, name, first, err)) return false;
    for (const struct q_model_file *file = first; file <= last; file++) {
        if (*name && !q_same_output(file, first)) continue;
        if (!add_plain_tensors(plan, file, err)) return false;
    }
    return q_lay_out_items(plan, first_item, first, &q_plan_last_output(plan)->head, err);
}

static bool add_index(struct q_plan *plan, const struct q_model_file *index, uint64_t bytes,
                      struct q_error *err) {
    const struct q_model *source = plan->reference;
    struct q_writer writer;
    q_shard_index_begin(&writer, bytes);
    for (size_t i = 0; i < source->tensor_count; i++) {
        const struct q_tensor *tensor = source->by_name[i];
        if (q_same_directory(index, tensor->file) && q_is_selected(plan, tensor))
            q_put_text(&writer, tensor->name, q_path_name(tensor->file->plain_name));
    }
    return q_plan_add_text(plan, index->plain_name, index->mode, q_shard_index_end(&writer), err);
}

static bool add_plain_config(struct q_plan *plan, const struct q_model_file *file,
                             struct q_error *err) {
    const struct q_json *config;
    if (!q_config_beside(file, &plan->arena, &config, err)) return false;
    struct q_writer writer;
    q_config_begin_plain(&writer, config);
    q_put_end(&writer);
    return q_plan_add_text(plan, file->name, file->mode, q_writer_finish(&writer), err);
}

/* A config may also promise quantized weights where every one was kept in float. */
static bool promises_quantized(struct q_plan *plan, const struct q_model_file *file) {
    const struct q_json *config;
    struct q_error unreadable;
    if (selection_beside(plan, file).dequantized) return true;
    if (!plan->reference->is_dequantized ||
        !q_config_beside(file, &plan->arena, &config, &unreadable))
        return false;
    const struct q_json *settings = q_config_setting(config, "quantization_config");
    const char *format = q_json_text(settings, "format", "");
    return q_config_setting(config, "quantization") || q_has_suffix(format, "pack-quantized") ||
           strcmp(format, "float-quantized") == 0 || strcmp(format, "mixed-precision") == 0;
}

bool q_plan_carry(struct q_plan *plan, const struct q_model_file *file, struct q_error *err) {
    /* An index that is not in use is left over from the model that the tensors came from. */
    const bool stale_index = file->role == Q_ROLE_OTHER && plan->reference->is_dequantized &&
                             q_has_suffix(file->name, ".safetensors.index.json");
    if (file->role == Q_ROLE_MANIFEST || stale_index) return true;
    if (q_is_quantization_file(q_path_name(file->name)) && selection_beside(plan, file).dequantized)
        return true;
    if (file->role == Q_ROLE_INDEX) {
        const struct q_selection selection = selection_beside(plan, file);
        if (selection.changed)
            return selection.count ? add_index(plan, file, selection.bytes, err) : true;
    }
    if (strcmp(q_path_name(file->name), Q_CONFIG_NAME) == 0 && promises_quantized(plan, file))
        return add_plain_config(plan, file, err);
    return q_plan_add_copy(plan, file->plain_name, file, err);
}

bool q_plan_note_side_tensors(struct q_plan *plan, struct q_error *err) {
    const struct q_model *source = plan->reference;
    const struct q_tensor *first = NULL;
    uint64_t count = 0;
    for (const struct q_model_file *file = source->files; file < source->files + source->file_count;
         file++)
        for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count;
             t++) {
            if (t->is_side && !first) first = t;
            count += t->is_side;
        }
    if (!first) return true;
    return q_plan_note(plan, err,
                       "left out %s scale%s of activations or the cache, such as %.300s, as the "
                       "weights no longer go with them",
                       q_count_label(count).text, q_plural(count), first->name);
}
