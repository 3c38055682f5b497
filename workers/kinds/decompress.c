/* decompress: a file comes back byte for byte unless dequantizing, --dtype or --only changes one of
 * its tensors, in which case it gets a new header. */
#include <string.h>

#include "lib/architectures/layouts.h"
#include "lib/checkpoint.h"
#include "lib/formats/pytorch/folder.h"
#include "lib/formats/pytorch/pytorch.h"
#include "lib/formats/table.h"
#include "lib/open.h"
#include "lib/schemes/schemes.h"
#include "workers/kinds/adapter.h"
#include "workers/targets/foreign_files.h"
#include "workers/targets/rewrite.h"

static bool refuse_suffix(const struct q_plan *plan, struct q_error *err) {
    return q_fail(
        err, Q_INVALID,
        "%s: decompress writes safetensors, or restores a .qz as it was; change the suffix, or "
        "use `qctl convert` to write another format",
        plan->request->destination);
}

static bool validate(const struct q_plan *plan, struct q_error *err) {
    if (!q_plan_validate_adapter(plan, err)) return false;
    const struct q_format *named = q_format_by_suffix(plan->request->destination);
    return named && named->is_wrapper ? refuse_suffix(plan, err) : true;
}

static bool is_all_wrapped(const struct q_model *source) {
    for (size_t i = 0; i < source->file_count; i++)
        if (source->files[i].role == Q_ROLE_WEIGHTS && !source->files[i].format->is_wrapper)
            return false;
    return true;
}

static bool holds_pickle(const struct q_model_file *file) {
    return file->role == Q_ROLE_WEIGHTS && q_file_holds(file, &q_format_pytorch);
}

/* A .qz comes back as it was, quantized weights and all, unless its tensors are to change. */
static bool prepare(struct q_plan *plan, struct q_error *err) {
    const struct q_request *request = plan->request;
    struct q_model *source = q_plan_input(plan, Q_INPUT_SOURCE);
    bool restores = !request->has_dtype && !request->only && is_all_wrapped(source);
    if (q_request_has_adapter(request)) restores = false;
    const struct q_format *named = q_format_by_suffix(request->destination);
    if (named && named->conventions) {
        if (!restores || source->is_directory || !q_file_holds(source->files, named))
            return refuse_suffix(plan, err);
    }
    const bool to_one_file = q_has_suffix(request->destination, ".safetensors");
    for (size_t i = 0; restores && to_one_file && i < source->file_count; i++)
        restores =
            !q_format_with_conventions(&source->files[i]) && !holds_pickle(&source->files[i]);
    if (restores) return true;
    if (q_is_named_like_pytorch(request->destination) && holds_pickle(source->files))
        return refuse_suffix(plan, err);
    if (!q_model_dequantize(source, Q_ROUND_AS_DEFINED, err)) return false;
    if (!q_checkpoint_adopt(source, !to_one_file, err)) return false;
    if (!request->only && !q_schemes_require_claimed(source, err)) return false;
    if (!q_plan_merge_adapter(plan, Q_MERGE_UNROUNDED, err)) return false;
    if (!q_plan_find_architecture(plan, err)) return false;
    return q_model_lay_out(source, &plan->architecture, "floats", err);
}

static bool plan_directory(struct q_plan *plan, struct q_error *err) {
    const struct q_model *source = plan->reference;
    if (!source->is_directory)
        return q_plan_add_weights(plan, "model.safetensors", source->files, source->files, err);
    for (size_t i = 0; i < source->file_count; i++) {
        const struct q_model_file *file = &source->files[i];
        const bool unwanted = file->role == Q_ROLE_SPARE_WEIGHTS && plan->request->only;
        if (file->role == Q_ROLE_WEIGHTS) {
            if (!q_plan_add_weights(plan, file->plain_name, file, file, err)) return false;
        } else if (!unwanted) {
            if (!q_plan_carry(plan, file, err)) return false;
        }
    }
    return true;
}

static bool plan_one_file(struct q_plan *plan, struct q_error *err) {
    const struct q_model *source = plan->reference;
    for (size_t i = 1; i < source->tensor_count; i++) {
        const struct q_tensor *a = source->by_name[i - 1], *b = source->by_name[i];
        if (strcmp(a->name, b->name) == 0 && q_is_selected(plan, a))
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
    if (!q_plan_add_weights(plan, "", first, last, err)) return false;
    if (!source->is_directory) return true;
    return q_plan_note(
        plan, err, "one file holds only tensors: the config and other files of %s were left out",
        source->path);
}

static bool plan_decompress(struct q_plan *plan, struct q_error *err) {
    const struct q_model *source = plan->reference;
    const bool stays_one_file = !source->is_directory && source->files->format->is_wrapper &&
                                !source->files->conventions &&
                                !q_pytorch_is_converted(source->files);
    plan->to_directory =
        !stays_one_file && !q_has_suffix(plan->request->destination, ".safetensors");
    const bool planned = plan->to_directory ? plan_directory(plan, err) : plan_one_file(plan, err);
    if (!planned) return false;
    if (!q_plan_add_merge(plan, err)) return false;
    if (!q_plan_note_side_tensors(plan, err)) return false;
    return q_plan_add_foreign_files(plan, err);
}

const struct q_planner q_planner_decompress = {
    .validate = validate,
    .prepare = prepare,
    .plan = plan_decompress,
};
