#include "workers/inspect/inspect.h"

#include <string.h>

#include "lib/deltas/chain.h"
#include "lib/model/format.h"
#include "workers/pairing/pairing.h"
#include "workers/plan/patterns.h"
#include "workers/plan/request.h"

void q_inspect_model(const struct q_model *model, struct q_writer *writer) {
    uint64_t elements = 0, source_bytes = 0, stored_bytes = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        elements += model->by_name[i]->elements;
        source_bytes += q_tensor_plain_bytes(model->by_name[i]);
        stored_bytes += model->by_name[i]->stored_bytes;
    }
    const char *format = NULL;
    uint64_t weight_files = 0, other_files = 0;
    for (const struct q_model_file *file = model->files; file < model->files + model->file_count;
         file++) {
        weight_files += file->role == Q_ROLE_WEIGHTS;
        other_files += file->role != Q_ROLE_WEIGHTS && file->role != Q_ROLE_DIRECTORY;
        if (file->role == Q_ROLE_WEIGHTS)
            format = !format || format == file->format->name ? file->format->name : "mixed";
    }
    q_put_text(writer, "path", model->path);
    q_put_text(writer, "format", format);
    if (q_model_base_path(model)) {
        q_put_text(writer, "base", q_model_base_path(model));
        q_put_array(writer, "bases_found");
        for (const struct q_model *base = model->base; base; base = base->base)
            q_put_text(writer, NULL, base->path);
        q_put_end(writer);
    }
    q_put_count(writer, "weight_files", weight_files);
    q_put_count(writer, "other_files", other_files);
    q_put_count(writer, "disk_bytes", q_model_disk_bytes(model));
    q_put_count(writer, "elements", elements);
    q_put_count(writer, "source_bytes", source_bytes);
    q_put_count(writer, "stored_bytes", stored_bytes);
    q_put_real(writer, "bits_per_weight", 8 * (double)stored_bytes / (double)elements);
}

void q_inspect_entry(const struct q_tensor *tensor, struct q_writer *writer) {
    q_put_text(writer, "tensor", tensor->name);
    q_put_text(writer, "file", tensor->file->name);
    q_put_text(writer, "dtype", q_dtypes[q_coding_plain_dtype(&tensor->coding)].name);
    q_put_shape(writer, "shape", tensor);
    q_put_text(writer, "codec", q_coding_label(&tensor->coding).text);
    q_put_count(writer, "elements", tensor->elements);
    q_put_count(writer, "source_bytes", q_tensor_plain_bytes(tensor));
    q_put_count(writer, "stored_bytes", tensor->stored_bytes);
    q_put_real(writer, "bits_per_weight",
               8 * (double)tensor->stored_bytes / (double)tensor->elements);
}

const struct q_tensor *q_inspect_find(const struct q_model *model, const char *name,
                                      struct q_error *err) {
    size_t count;
    const size_t first = q_model_find(model, name, &count);
    if (count == 1) return model->by_name[first];
    for (size_t i = 0; !count && i < model->tensor_count; i++) {
        const struct q_view_ops *ops = q_tensor_decoder(model->by_name[i])->ops;
        if (ops->answers_to && ops->answers_to(model->by_name[i], name)) return model->by_name[i];
    }
    const struct q_tensor *found = NULL;
    struct q_nearest nearest = {.typed = name};
    count = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const struct q_tensor *tensor = model->by_name[i];
        const size_t prefix = strlen(tensor->file->name);
        const bool in_file = q_starts_with(name, tensor->file->name) && name[prefix] == ':';
        q_nearest_offer(&nearest, tensor->name);
        if (!q_glob_matches(in_file ? name + prefix + 1 : name, tensor->name)) continue;
        found = tensor;
        count++;
    }
    if (count == 1) return found;
    if (found)
        q_error_set(err, Q_INVALID,
                    "%s: \"%.300s\" means %zu tensors; name one, such as \"%s:%.300s\"",
                    model->path, name, count, found->file->name, found->name);
    else
        q_error_set(err, Q_NO_MATCH, "%s has no tensor \"%.300s\"", model->path, name);
    if (!found && nearest.best) q_error_suffix(err, "did you mean \"%.300s\"?", nearest.best);
    return NULL;
}

const struct q_tensor *q_inspect_partner(const struct q_model *model, const struct q_tensor *tensor,
                                         const struct q_model *against, struct q_error *err) {
    if (against->tensor_count == 1 && !against->is_directory) return against->by_name[0];
    struct q_arena arena = {0};
    struct q_pairing pairing;
    const bool paired = q_pair_models(model, against, &pairing, &arena, err);
    const struct q_tensor *partner = paired ? q_partner(model, pairing.of_reference, tensor) : NULL;
    if (paired && !partner)
        q_error_set(err, Q_NO_MATCH, "%s has no tensor \"%.300s\"; `qctl inspect` lists its names",
                    against->path, tensor->name);
    q_arena_free(&arena);
    return partner;
}
