/* compress: each weight file becomes a .qz, and every other file is copied. */
#include "workers/jobs/plan.h"

#include "common/numbers.h"

static bool vet(const struct q_plan *plan, struct q_error *err) {
    static const char *const other_formats[] = {".safetensors", ".gguf", ".hct", ".bin", ".pt",
                                                ".pth",         ".zst",  ".gz",  ".zip"};
    const struct q_request *request = plan->request;
    for (size_t i = 0; i < Q_COUNT(other_formats); i++)
        if (q_has_suffix(request->destination, other_formats[i]))
            return q_fail(err, Q_INVALID, "%s: the %s codec writes .qz, not %s; change the suffix",
                          request->destination, request->codec->name, other_formats[i]);
    return true;
}

static bool add_packed(struct q_plan *plan, const struct q_model_file *file, struct q_error *err) {
    const char *name =
        plan->to_directory ? q_arena_printf(&plan->arena, err, "%s.qz", file->plain_name) : "";
    if (!name || !q_plan_add_output(plan, name, file, err)) return false;
    q_plan_last_output(plan)->packed = true;
    for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++) {
        const struct q_item item = {.reference = t, .coding = {&q_codec_lossless, t->coding.dtype}};
        if (!q_plan_add(plan, item, err)) return false;
    }
    return true;
}

static bool plan_compress(struct q_plan *plan, struct q_error *err) {
    const struct q_model *source = &plan->reference;
    plan->to_directory = plan->with_manifest = source->is_directory;
    bool ok = true;
    for (size_t i = 0; ok && i < source->file_count; i++) {
        const struct q_model_file *file = &source->files[i];
        if (file->role == Q_ROLE_WEIGHTS || file->role == Q_ROLE_SPARE_WEIGHTS)
            ok = add_packed(plan, file, err);
        else if (file->role != Q_ROLE_MANIFEST)
            ok = q_plan_add_copy(plan, file->name, file, err);
    }
    return ok;
}

const struct q_job_kind q_job_compress = {
    .name = "compress",
    .has_reference = true,
    .writes = true,
    .options = (const struct q_field[]){{"codec", Q_FIELD_TEXT}, {0}},
    .vet = vet,
    .plan = plan_compress,
};
