#include "workers/estimate.h"

#include <math.h>

#include "common/numbers.h"
#include "lib/model/file_codec.h"
#include "workers/plan/residency.h"
#include "workers/pool/pool.h"
#include "workers/run/chunk.h"
#include "workers/runner/cost.h"

enum { SAMPLES = 64, DAEMON_BYTES = 12 << 20 };

struct sizes {
    uint64_t tensors, elements, tensor_bytes;
    uint64_t stored;         /* bytes of the model's tensors whose coded size is known */
    uint64_t headers;        /* of the outputs that hold those */
    uint64_t planned;        /* bytes of output whose size is known */
    uint64_t packed;         /* bytes of input whose coded size depends on the values */
    uint64_t packed_tensors; /* the part of `packed` that is the model's tensors */
    uint64_t at_most;        /* what `packed` takes if nothing shrinks */
    uint64_t whole;          /* the most memory that one item reserves */
    uint64_t in_chunk;       /* bytes of the largest chunk */
};

static bool needs_sampling(const struct q_item *item) {
    return q_item_file_codec(item) ||
           (item->is_appended && (!q_coding_is_lossy(&item->coding) || item->coding.target_kind));
}

static uint64_t coded_bytes(const struct q_item *item) {
    if (q_item_file_codec(item))
        return q_item_file_codec(item)->size_bound(item->reference, &item->coding);
    return item->output == Q_NO_OUTPUT ? 0
                                       : q_coding_size(&item->coding, item->reference->elements);
}

static void put_remarks(const struct q_plan *plan, struct q_writer *writer) {
    q_put_array(writer, "remarks");
    for (const struct q_item *item = plan->items; item < plan->items + plan->item_count; item++) {
        if (!item->remark) continue;
        const bool lossy = q_coding_is_lossy(&item->coding);
        const bool is_cast = item->coding.codec && item->coding.codec->is_cast;
        const uint64_t bytes =
            lossy || is_cast ? coded_bytes(item) : q_tensor_plain_bytes(item->reference);
        q_put_object(writer, NULL);
        q_put_text(writer, "tensor", item->reference->name);
        q_put_flag(writer, "kept", !lossy);
        q_put_text(writer, "codec", q_coding_label(&item->coding).text);
        q_put_real(writer, "bits", lossy && item->coding.bits ? (double)item->coding.bits : NAN);
        q_put_real(writer, "group", lossy ? (double)item->coding.block : NAN);
        q_put_count(writer, "stored_bytes", bytes);
        q_put_real(writer, "bits_per_weight",
                   8 * (double)bytes / (double)item->reference->elements);
        q_put_text(writer, "reason", item->remark);
        q_put_end(writer);
    }
    q_put_end(writer);
}

static void count_tensor(struct sizes *sizes, const struct q_tensor *tensor) {
    sizes->tensors++;
    sizes->elements += tensor->elements;
    sizes->tensor_bytes += q_tensor_plain_bytes(tensor);
}

static struct sizes add_up(const struct q_plan *plan) {
    struct sizes sizes = {.planned = plan->foreseen_bytes};
    for (size_t i = 0; plan->request->kind->runs_model && i < plan->reference->tensor_count; i++)
        count_tensor(&sizes, plan->reference->by_name[i]);
    uint64_t spare = 0; /* weights that are not the model's, and so under no promise */
    for (size_t i = 0; i < plan->output_count; i++)
        sizes.planned += plan->outputs[i].head.length + plan->outputs[i].gap_bytes;
    int32_t counted = Q_NO_OUTPUT;
    for (const struct q_item *item = plan->items; item < plan->items + plan->item_count; item++) {
        const struct q_tensor *tensor = q_item_subject(item);
        if (!tensor) continue;
        const uint64_t bytes = q_tensor_bytes(tensor);
        if (q_tensor_in_model(tensor)) {
            count_tensor(&sizes, tensor);
            if (item->output > counted) {
                counted = item->output;
                sizes.headers += plan->outputs[counted].head.length;
            }
        }
        sizes.in_chunk =
            q_max(sizes.in_chunk, q_min(bytes, q_dtype_bytes(tensor->coding.dtype, item->step)));
        sizes.whole = q_max(sizes.whole, q_item_whole_memory(item));
        const uint64_t coded = coded_bytes(item);
        if (tensor->file->role == Q_ROLE_SPARE_WEIGHTS) spare += coded + 256;
        if (needs_sampling(item)) {
            if (q_tensor_in_model(tensor)) sizes.packed_tensors += bytes;
            sizes.packed += bytes;
            /* An index entry for the tensor, and one with the codec's overhead for each chunk. */
            sizes.at_most +=
                coded + 256 +
                (32 + item->coding.codec->overhead) * q_divide_up(tensor->elements, item->step);
        } else {
            sizes.planned += coded;
            if (q_tensor_in_model(tensor)) sizes.stored += coded;
            if (item->is_appended)
                sizes.at_most += 256 + 32 * q_divide_up(tensor->elements, item->step);
        }
    }
    if (plan->promised_bytes) sizes.at_most = q_min(sizes.at_most, plan->promised_bytes + spare);
    return sizes;
}

/* Means over the sampled chunks. Only lossy ones have an error, so it is NaN without any. */
struct sample {
    double ratio, error;
};

/* Codes the tensor's first rows as if they were all of it. */
static bool sample_whole(const struct q_item *item, double *ratio, struct q_scratch *scratch,
                         struct q_error *err) {
    const struct q_tensor *tensor = item->reference;
    if (q_tensor_whole_memory(tensor)) {
        *ratio = (double)coded_bytes(item) / (double)q_tensor_bytes(tensor);
        return true;
    }
    struct q_tensor sample = *tensor;
    const uint64_t columns = q_min(q_tensor_columns(tensor), item->step),
                   shape[] = {item->step / columns, columns};
    if (tensor->elements > item->step) {
        sample.shape = shape;
        sample.rank = 2;
        sample.elements = shape[0] * shape[1];
    }
    const struct q_team alone = {.scratch = scratch};
    struct q_file_job job = {.source = &sample, .coding = &item->coding, .team = &alone};
    if (!q_item_file_codec(item)->write(&job, err)) return false;
    *ratio = (double)job.size / (double)q_tensor_bytes(&sample);
    return true;
}

struct sampling {
    const struct q_plan *plan;
    struct q_scratch scratch;
    struct q_buffer held;
    double ratio, errors, lossy_chunks;
};

/* Codes the chunk that holds the byte `offset` of the item's tensor. */
static bool sample_at(struct sampling *sampling, const struct q_item *item, uint64_t offset,
                      struct q_error *err) {
    if (q_item_file_codec(item) || q_item_whole_memory(item)) {
        double ratio = 1;
        if (q_item_file_codec(item) && !sample_whole(item, &ratio, &sampling->scratch, err))
            return false;
        sampling->ratio += ratio / SAMPLES;
        return true;
    }
    const enum q_dtype dtype = item->reference->coding.dtype;
    const struct q_chunk chunk =
        q_plan_chunk(sampling->plan, item->first_chunk + offset / q_dtype_bytes(dtype, item->step));
    struct q_record record;
    struct q_stream streams[Q_MAX_STREAMS];
    if (!q_chunk_process(chunk, &record, streams, &sampling->held, &sampling->scratch, err)) {
        sampling->ratio += 1.0 / SAMPLES;
        return err->code == Q_OUT_OF_RANGE;
    }
    sampling->ratio += record.stored.length / (double)q_dtype_bytes(dtype, chunk.count) / SAMPLES;
    if (!q_coding_is_lossy(&item->coding)) return true;
    const struct q_sums *sums = &record.measure.findings.sums;
    sampling->errors += sums->dd > 0 ? sums->dd / sums->aa : 0;
    sampling->lossy_chunks++;
    return true;
}

/* The samples lie at even steps through the `packed` bytes. */
static bool take_samples(struct sampling *sampling, uint64_t packed, struct q_error *err) {
    const struct q_item *item = sampling->plan->items;
    uint64_t passed = 0;
    for (size_t sample = 0; sample < SAMPLES; sample++) {
        const uint64_t wanted = (uint64_t)(((double)sample + 0.5) / SAMPLES * (double)packed);
        for (; !needs_sampling(item) || passed + q_tensor_bytes(item->reference) <= wanted; item++)
            if (needs_sampling(item)) passed += q_tensor_bytes(item->reference);
        if (!sample_at(sampling, item, wanted - passed, err)) return false;
    }
    return true;
}

static uint64_t memory_for(const struct q_job *job, const struct q_plan *plan, uint64_t in_chunk) {
    enum { CHUNKS_PER_WORKER = 8, PER_ITEM_WRITTEN = 64 };
    const uint64_t chunks =
        q_pool_ring_size(job->pool) + (uint64_t)q_pool_threads(job->pool) * CHUNKS_PER_WORKER;
    size_t per_chunk = 0;
    for (size_t i = 0; i < plan->output_count; i++)
        if (plan->outputs[i].appender) per_chunk = plan->outputs[i].appender->memory_per_chunk;
    return DAEMON_BYTES + q_model_memory(plan->reference) + q_model_memory(plan->candidate) +
           plan->item_count * (sizeof(struct q_item) + PER_ITEM_WRITTEN) +
           plan->chunk_count * per_chunk + chunks * in_chunk;
}

static bool estimate(const struct q_job *job, const struct q_plan *plan, const struct sizes *sizes,
                     struct sample *found, struct q_error *err) {
    *found = (struct sample){.ratio = 0, .error = NAN};
    if (!sizes->packed) return true;
    struct sampling sampling = {.plan = plan, .scratch.kernels = q_pool_kernels(job->pool)};
    const bool ok = take_samples(&sampling, sizes->packed, err);
    q_buffer_free(&sampling.held);
    q_scratch_free(&sampling.scratch);
    *found =
        (struct sample){.ratio = sampling.ratio, .error = sampling.errors / sampling.lossy_chunks};
    if (plan->promised_bytes)
        found->ratio =
            ((double)plan->promised_bytes - (double)sizes->stored) / (double)sizes->packed;
    return ok;
}

bool q_job_check_space(const struct q_job *job, struct q_plan *plan, struct q_error *err) {
    if (!job->request.destination) return true;
    const char *directory = q_path_parent(&plan->arena, job->request.destination, err);
    if (!directory) return false;
    const uint64_t available = q_path_free_bytes(directory);
    uint64_t needed;
    if (!q_job_output_bytes(job, plan, available, &needed, err)) return false;
    return needed <= available ||
           q_fail(err, Q_NO_SPACE,
                  "%s needs %s%s, and %s has %s free; free some space and retry, or name an output "
                  "elsewhere",
                  job->request.destination, add_up(plan).packed ? "about " : "",
                  q_size_label(needed).text, directory, q_size_label(available).text);
}

bool q_job_output_bytes(const struct q_job *job, const struct q_plan *plan, uint64_t available,
                        uint64_t *bytes, struct q_error *err) {
    const struct sizes sizes = add_up(plan);
    struct sample sample;
    *bytes = sizes.planned + sizes.at_most;
    if (*bytes <= available) return true;
    if (!estimate(job, plan, &sizes, &sample, err)) return false;
    *bytes = sizes.planned + (uint64_t)(sample.ratio * (double)sizes.packed);
    return true;
}

static bool price(const struct q_job *job, struct q_plan *plan, struct q_writer *writer,
                  struct q_error *err) {
    const struct sizes sizes = add_up(plan);
    struct sample sample;
    if (!estimate(job, plan, &sizes, &sample, err)) return false;
    const double ratio = sample.ratio;

    q_put_count(writer, "tensors", sizes.tensors);
    q_put_count(writer, "elements", sizes.elements);
    q_put_count(writer, "source_bytes", sizes.tensor_bytes);
    if (job->request.destination) {
        const char *directory = q_path_parent(&plan->arena, job->request.destination, err);
        if (!directory) return false;
        const uint64_t output_bytes = sizes.planned + (uint64_t)(ratio * (double)sizes.packed);
        q_put_count(writer, "output_bytes", output_bytes);
        q_put_flag(writer, "output_is_estimate", sizes.packed || plan->foreseen_bytes);
        const double stored = (double)sizes.stored + ratio * (double)sizes.packed_tensors;
        q_put_real(writer, "bits_per_weight",
                   plan->foreseen_bytes ? NAN : 8 * stored / (double)sizes.elements);
        q_put_real(writer, "true_bits_per_weight",
                   plan->foreseen_bytes
                       ? NAN
                       : 8 * (stored + (double)sizes.headers) / (double)sizes.elements);
        if (plan->moments_block) q_put_count(writer, "block", plan->moments_block);
        q_put_real(writer, "relative_mse", sample.error);
        q_plan_describe_shards(plan, writer);
        put_remarks(plan, writer);
        Q_JSON_EACH (member, plan->choices)
            q_put_tree(writer, member->key, member);
        q_put_count(writer, "disk_bytes", sizes.planned + sizes.at_most);
        q_put_count(writer, "disk_free_bytes", q_path_free_bytes(directory));
    }
    const uint64_t for_model = job->request.runner_task ? q_runner_memory(plan) : 0;
    q_put_count(writer, "memory_bytes",
                memory_for(job, plan, sizes.in_chunk) + q_max(sizes.whole, for_model));
    q_plan_describe(plan, writer);
    return true;
}

static bool plan_and_price(const struct q_job *job, struct q_plan *plan, struct q_writer *writer,
                           struct q_error *err) {
    if (!q_plan_begin(plan, &job->request, err)) return false;
    if (!q_plan_complete(plan, NULL, err)) return false;
    if (!q_residency_validate(plan, job->budget, err)) return false;
    return price(job, plan, writer, err);
}

bool q_job_estimate(const struct q_job *job, struct q_writer *writer, struct q_error *err) {
    struct q_plan plan;
    const bool ok = plan_and_price(job, &plan, writer, err);
    q_plan_close(&plan);
    return ok;
}
