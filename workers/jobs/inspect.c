#include "workers/jobs/inspect.h"

#include <math.h>
#include <string.h>

#include "common/numbers.h"
#include "workers/jobs/pairing.h"
#include "workers/jobs/tally.h"

enum { FIRST_VALUES = 8 };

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

/* A name, or a pattern, or FILE:NAME, that means one tensor. */
static const struct q_tensor *find_one(const struct q_model *model, const char *name,
                                       struct q_error *err) {
    size_t count;
    const size_t first = q_model_find(model, name, &count);
    if (count == 1) return model->by_name[first];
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

struct depth {
    struct q_scratch scratch;
    const atomic_bool *abandoned;
    struct q_item_total total;
};

static bool add_up(struct depth *depth, struct q_item item, struct q_error *err) {
    struct q_plan plan = {0};
    struct q_record record;
    struct q_stream streams[Q_MAX_STREAMS];
    bool ok = q_plan_add(&plan, item, err);
    q_item_total_begin(&depth->total);
    for (uint64_t number = 0; ok && number < plan.chunk_count; number++) {
        const struct q_chunk chunk = q_plan_chunk(&plan, number);
        ok = *depth->abandoned
                 ? q_fail(err, Q_STOPPED, "stopped")
                 : q_chunk_process(chunk, &record, streams, NULL, &depth->scratch, err);
        if (ok) q_item_total_add(&depth->total, chunk, &record);
    }
    q_plan_close(&plan);
    return ok;
}

static bool put_values(struct depth *depth, const struct q_tensor *tensor, struct q_writer *writer,
                       struct q_error *err) {
    const enum q_dtype dtype = tensor->coding.dtype;
    const size_t count = q_min(FIRST_VALUES, tensor->elements);
    uint64_t first_values[FIRST_VALUES];
    if (!add_up(depth, (struct q_item){.reference = tensor}, err) ||
        !q_tensor_read(tensor, 0, count, first_values, &depth->scratch, err))
        return false;
    const struct q_findings *found = &depth->total.measure.findings;
    q_inspect_entry(tensor, writer);
    q_put_real(writer, "min", found->sums.a_min);
    q_put_real(writer, "max", found->sums.a_max);
    q_put_real(writer, "rms", sqrt(found->sums.aa / (double)found->compared));
    q_put_count(writer, "zeros", found->sums.b_zeros);
    q_put_count(writer, "non_finite", found->non_finite);
    q_put_array(writer, "first_values");
    for (size_t i = 0; i < count; i++)
        q_put_real(writer, NULL,
                   (double)q_dtype_value(dtype == Q_C64 ? Q_F32 : dtype, first_values, i));
    q_put_end(writer);
    return true;
}

static bool put_comparison(struct depth *depth, const struct q_tensor *reference,
                           const struct q_tensor *candidate, struct q_writer *writer,
                           struct q_error *err) {
    q_put_object(writer, "against");
    if (!put_values(depth, candidate, writer, err)) return false;
    q_put_end(writer);
    const struct q_item item = q_comparison(reference, candidate);
    if (!add_up(depth, item, err)) return false;
    struct q_result result;
    q_result_of(&result, &item, &depth->total, &(struct q_request){.gates = {NAN, NAN, NAN, NAN}});
    q_put_object(writer, "comparison");
    q_put_text(writer, "verdict", q_verdict_names[result.verdict]);
    q_put_text(writer, "diagnosis", result.diagnosis);
    q_put_text(writer, "detail", result.detail);
#define PUT_METRIC(name) q_put_real(writer, #name, result.metrics.name);
    Q_METRICS(PUT_METRIC)
    q_put_end(writer);
    return true;
}

static const struct q_tensor *find_partner(const struct q_model *model,
                                           const struct q_tensor *tensor,
                                           const struct q_model *against, struct q_error *err) {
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

bool q_inspect_tensor(const struct q_model *model, const char *name, const struct q_model *against,
                      const struct q_kernels *kernels, const atomic_bool *abandoned,
                      struct q_writer *writer, struct q_error *err) {
    const struct q_tensor *tensor = find_one(model, name, err);
    const struct q_tensor *partner =
        tensor && against ? find_partner(model, tensor, against, err) : NULL;
    if (!tensor || (against && !partner)) return false;
    struct depth depth = {.scratch.kernels = kernels, .abandoned = abandoned};
    const bool ok = put_values(&depth, tensor, writer, err) &&
                    (!partner || put_comparison(&depth, tensor, partner, writer, err));
    q_scratch_free(&depth.scratch);
    return ok;
}
