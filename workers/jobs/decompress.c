/* decompress: a file comes back byte for byte unless --dtype or --only changes one of its tensors,
 * in which case it gets a new header. */
#include <string.h>

#include "common/path.h"
#include "workers/formats/safetensors.h"
#include "workers/formats/shard_index.h"
#include "workers/jobs/plan.h"

static bool vet(const struct q_plan *plan, struct q_error *err) {
    const char *destination = plan->request->destination;
    if (!q_has_suffix(destination, ".qz") && !q_has_suffix(destination, ".gguf")) return true;
    return q_fail(err, Q_INVALID, "%s: decompress writes safetensors; change the suffix",
                  destination);
}

static bool is_selected(const struct q_plan *plan, const struct q_tensor *tensor) {
    return q_tensor_in_model(tensor) && q_request_selects(plan->request, tensor->name);
}

static struct q_coding coding_for(const struct q_plan *plan, const struct q_tensor *tensor) {
    const struct q_request *request = plan->request;
    const enum q_dtype dtype = tensor->coding.dtype;
    if (request->has_dtype && request->dtype != dtype && q_dtypes[dtype].family == Q_REAL)
        return (struct q_coding){&q_codec_cast, request->dtype};
    return (struct q_coding){.dtype = dtype};
}

struct selection {
    size_t count;
    uint64_t bytes;
    bool changed;
};

static void count_selection(const struct q_plan *plan, const struct q_model_file *file,
                            struct selection *selection) {
    for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++) {
        if (!q_tensor_in_model(t)) continue;
        const bool selected = is_selected(plan, t);
        const struct q_coding coding = coding_for(plan, t);
        selection->changed |= !selected || coding.codec;
        selection->count += selected;
        if (selected) selection->bytes += q_dtype_bytes(coding.dtype, t->elements);
    }
}

static bool lay_out(struct q_plan *plan, size_t first_item, const struct q_model_file *origin,
                    struct q_error *err) {
    const size_t count = plan->item_count - first_item;
    struct q_safetensors_entry *entries = q_alloc(count, sizeof *entries, err);
    if (!entries) return false;
    for (size_t i = 0; i < count; i++) {
        struct q_item *item = &plan->items[first_item + i];
        entries[i] = (struct q_safetensors_entry){*item->reference, &item->offsets[0]};
        entries[i].tensor.coding = item->coding;
    }
    const bool ok =
        q_safetensors_lay_out(entries, count, origin, &q_plan_last_output(plan)->head, err);
    q_free(entries);
    return ok;
}

/* One output with the selected tensors of the files from `first` to `last`. */
static bool add_weights(struct q_plan *plan, const char *name, const struct q_model_file *first,
                        const struct q_model_file *last, struct q_error *err) {
    struct selection selection = {0};
    for (const struct q_model_file *file = first; file <= last; file++)
        count_selection(plan, file, &selection);
    if (first == last && !selection.changed) return q_plan_add_copy(plan, name, first, err);
    if (!selection.count && *name) return true;

    const size_t first_item = plan->item_count;
    if (!q_plan_add_output(plan, name, first, err)) return false;
    for (const struct q_model_file *file = first; file <= last; file++)
        for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++)
            if (is_selected(plan, t) &&
                !q_plan_add(plan, (struct q_item){.reference = t, .coding = coding_for(plan, t)},
                            err))
                return false;
    return lay_out(plan, first_item, first, err);
}

static bool add_index(struct q_plan *plan, const struct q_model_file *index, struct q_error *err) {
    const struct q_model *source = &plan->reference;
    struct selection selection = {0};
    for (size_t i = 0; i < source->file_count; i++)
        if (q_same_directory(index, &source->files[i]))
            count_selection(plan, &source->files[i], &selection);
    if (!selection.changed) return q_plan_add_copy(plan, index->name, index, err);
    if (!selection.count) return true;
    if (!q_plan_add_output(plan, index->name, index, err)) return false;

    struct q_writer writer;
    q_shard_index_begin(&writer, selection.bytes);
    for (size_t i = 0; i < source->tensor_count; i++) {
        const struct q_tensor *tensor = source->by_name[i];
        if (q_same_directory(index, tensor->file) && is_selected(plan, tensor))
            q_put_text(&writer, tensor->name, q_path_name(tensor->file->plain_name));
    }
    q_plan_last_output(plan)->head = q_shard_index_end(&writer);
    return q_buffer_ok(&q_plan_last_output(plan)->head, err);
}

static bool plan_directory(struct q_plan *plan, struct q_error *err) {
    const struct q_model *source = &plan->reference;
    if (!source->is_directory)
        return add_weights(plan, "model.safetensors", source->files, source->files, err);
    bool ok = true;
    for (size_t i = 0; ok && i < source->file_count; i++) {
        const struct q_model_file *file = &source->files[i];
        const bool unwanted = file->role == Q_ROLE_SPARE_WEIGHTS && plan->request->only;
        if (file->role == Q_ROLE_WEIGHTS)
            ok = add_weights(plan, file->plain_name, file, file, err);
        else if (file->role == Q_ROLE_INDEX)
            ok = add_index(plan, file, err);
        else if (file->role != Q_ROLE_MANIFEST && !unwanted)
            ok = q_plan_add_copy(plan, file->plain_name, file, err);
    }
    return ok;
}

static bool plan_one_file(struct q_plan *plan, struct q_error *err) {
    const struct q_model *source = &plan->reference;
    for (size_t i = 1; i < source->tensor_count; i++) {
        const struct q_tensor *a = source->by_name[i - 1], *b = source->by_name[i];
        if (strcmp(a->name, b->name) == 0 && is_selected(plan, a))
            return q_fail(err, Q_INVALID,
                          "tensor \"%.300s\" is in both %s and %s, so one file cannot hold them; "
                          "name a directory as the destination",
                          a->name, a->file->io.path, b->file->io.path);
    }
    const struct q_model_file *first = source->files, *last = first + source->file_count - 1;
    while (first->role != Q_ROLE_WEIGHTS)
        first++;
    while (last->role != Q_ROLE_WEIGHTS)
        last--;
    return add_weights(plan, "", first, last, err) &&
           (!source->is_directory ||
            q_plan_note(plan, err,
                        "one file holds only tensors: the config and other files of %s "
                        "were left out",
                        source->path));
}

static bool plan_decompress(struct q_plan *plan, struct q_error *err) {
    const struct q_model *source = &plan->reference;
    const bool one_qz = !source->is_directory && source->files->format == &q_format_qz;
    plan->to_directory = !one_qz && !q_has_suffix(plan->request->destination, ".safetensors");
    return plan->to_directory ? plan_directory(plan, err) : plan_one_file(plan, err);
}

const struct q_job_kind q_job_decompress = {
    .name = "decompress",
    .has_reference = true,
    .writes = true,
    .options = (const struct q_field[]){{"dtype", Q_FIELD_TEXT}, {"only", Q_FIELD_TEXTS}, {0}},
    .vet = vet,
    .plan = plan_decompress,
};
