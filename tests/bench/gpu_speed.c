/* Times the GPU kernels beside a bare copy, and prints Markdown tables. */
#include "lib/codecs/codecs.h"
#include "lib/codecs/ggml.h"
#include "tests/bench/gpu_weights.h"
#include "tests/bench/timing.h"
#include "workers/gpu/codecs.h"
#include "workers/gpu/driver.h"
#include "workers/gpu/find.h"
#include "workers/gpu/steps.h"
#include "workers/pool/pool.h"
#include "workers/selftest/selftest.h"

enum { ROUNDS = 5, BATCHES_IN_ROUND = 256, LAUNCHES = 100 };

static const struct q_codec *const CODECS[] = {&q_codec_mlx,
                                               &q_codec_kgroup,
                                               &q_codec_tq3,
                                               &q_codec_tq4,
                                               &q_ggml_types[Q_BLOCK_Q4_0].codec,
                                               &q_ggml_types[Q_BLOCK_Q5_0].codec,
                                               &q_ggml_types[Q_BLOCK_Q5_1].codec,
                                               &q_ggml_types[Q_BLOCK_Q8_0].codec,
                                               &q_ggml_types[Q_BLOCK_Q4_1].codec,
                                               &q_ggml_types[Q_BLOCK_IQ4_NL].codec,
                                               &q_ggml_types[Q_BLOCK_IQ4_XS].codec,
                                               &q_ggml_types[Q_BLOCK_Q2_K].codec,
                                               &q_ggml_types[Q_BLOCK_Q3_K].codec,
                                               &q_ggml_types[Q_BLOCK_Q4_K].codec,
                                               &q_ggml_types[Q_BLOCK_Q5_K].codec,
                                               &q_ggml_types[Q_BLOCK_Q6_K].codec};

static void print_row(const struct q_gpu *gpu, const char *what, const char *figures,
                      double value) {
    if (gpu->card.emulated)
        printf("| %s | ran, but an emulated device has no speed to measure | |\n", what);
    else
        printf("| %s | %s | %.3g |\n", what, figures, value);
}

static bool print_time(void *gpu, const struct q_case *result, struct q_error *unused) {
    (void)unused;
    print_row(gpu, result->name, "tq3, on the device, in ms", result->figure.value);
    return true;
}

static void time_turboquant(struct q_gpu *gpu) {
    struct q_selftest test = {.report = print_time, .context = gpu};
    test.batch = q_batch_open(gpu, q_selftest_regions, &err);
    require(test.batch);
    require(q_selftest_turboquant_speed(&test, &err));
    q_batch_close(test.batch);
}

/* A job's steps for one chunk: widen, encode, decode, compare. The input is in place already. */
static bool add_chunk(struct q_batch *batch, const struct q_coding *coding) {
    struct q_gpu_values values = {
        .about = {.dtype = Q_BF16, .count = Q_CHUNK_ELEMENTS, .columns = COLUMNS}};
    values.about.data = q_batch_take(batch, Q_INPUT, CHUNK_BYTES);
    if (!q_steps_load(batch, &values)) return false;
    struct q_stream streams[Q_MAX_STREAMS];
    const float *decoded = q_gpu_codec_for(coding->codec).code(coding, &values, streams, batch);
    if (!decoded) return false;
    struct q_compare_step comparison;
    return q_steps_compare(batch, values.wide, decoded, Q_CHUNK_ELEMENTS / COLUMNS, COLUMNS,
                           &comparison);
}

static size_t chunks_in(const struct q_batch *batch) {
    return batch->gpu->card.emulated ? 1 : Q_BATCH_CHUNKS;
}

static void submit_coding(struct q_batch *batch, const struct q_coding *coding) {
    q_batch_clear(batch);
    for (size_t i = 0; i < chunks_in(batch); i++)
        if (!add_chunk(batch, coding))
            require(q_fail(&err, Q_INTERNAL, "%s declined a chunk", coding->codec->name));
    require(q_batch_submit(batch, &err));
}

static void submit_copy(struct q_batch *batch) {
    const char *input = (char *)batch->pinned + batch->starts[Q_INPUT];
    require(q_batch_upload(batch, input, chunks_in(batch) * CHUNK_BYTES, &err));
}

/* In bytes a second, at best. With no coding, the input is only copied up. */
static double rate_of(struct q_batch **batches, const struct q_coding *coding) {
    const bool emulated = batches[0]->gpu->card.emulated;
    const size_t runs = emulated ? 1 : BATCHES_IN_ROUND;
    const size_t bytes = runs * chunks_in(batches[0]) * CHUNK_BYTES;
    double best = 0;
    for (int round = 0; round < (emulated ? 1 : ROUNDS); round++) {
        const double start = q_seconds_now();
        for (size_t run = 0; run < runs + Q_GPU_STREAMS; run++) {
            struct q_batch *batch = batches[run % Q_GPU_STREAMS];
            require(q_batch_wait(batch, &err));
            if (run >= runs) continue;
            if (coding)
                submit_coding(batch, coding);
            else
                submit_copy(batch);
        }
        best = fmax(best, (double)bytes / (q_seconds_now() - start));
    }
    return best;
}

static struct q_coding default_coding(const struct q_codec *codec) {
    struct q_coding coding = {.codec = codec, .dtype = Q_BF16, .float_dtype = Q_BF16};
    require(codec->configure(&coding, &err));
    return coding;
}

static void time_codec(struct q_batch **batches, const struct q_codec *codec) {
    const struct q_coding coding = default_coding(codec);
    const double copy = rate_of(batches, NULL);
    const double coded = rate_of(batches, &coding);
    char what[100], figures[100];
    snprintf(what, sizeof what, "%s, pinned to pinned, over a bare copy", codec->name);
    snprintf(figures, sizeof figures, "%.1f GB/s, copy %.1f GB/s", coded / 1e9, copy / 1e9);
    print_row(batches[0]->gpu, what, figures, coded / copy);
}

/* Each kernel alone, in the order in which a batch runs them. */
static void time_kernels(struct q_batch *batch, const struct q_codec *codec) {
    const struct q_coding coding = default_coding(codec);
    submit_coding(batch, &coding);
    require(q_batch_wait(batch, &err));
    printf("| %s |", codec->name);
    for (enum q_gpu_stage stage = 0; stage < Q_GPU_STAGES; stage++) {
        if (!batch->fill.steps[stage]) continue;
        const double start = q_seconds_now();
        for (int i = 0; i < LAUNCHES; i++)
            require(q_batch_launch(batch, stage, &err));
        require(q_batch_wait(batch, &err));
        printf(" %.1f |", 1e6 * (q_seconds_now() - start) / LAUNCHES);
    }
    printf("\n");
}

static void time_codecs(struct q_gpu *gpu) {
    const size_t bytes = (size_t)Q_BATCH_CHUNKS * CHUNK_BYTES;
    const size_t sizes[Q_REGIONS] = {[Q_INPUT] = bytes, [Q_OUTPUT] = bytes, [Q_WORK] = 4 * bytes};
    struct q_batch *batches[Q_GPU_STREAMS];
    for (size_t i = 0; i < Q_GPU_STREAMS; i++) {
        batches[i] = q_batch_open(gpu, sizes, &err);
        require(batches[i]);
        for (size_t chunk = 0; chunk < Q_BATCH_CHUNKS; chunk++)
            q_batch_copy_in(batches[i], weights_of_chunk(chunk), CHUNK_BYTES);
    }
    for (size_t i = 0; i < Q_COUNT(CODECS); i++)
        time_codec(batches, CODECS[i]);
    if (!gpu->card.emulated) {
        printf("\n| microseconds for %zu MiB of bf16 | widen | encode | decode | compare |\n"
               "|---|---|---|---|---|\n",
               bytes / Q_MIB);
        for (size_t i = 0; i < Q_COUNT(CODECS); i++)
            time_kernels(batches[0], CODECS[i]);
    }
    for (size_t i = 0; i < Q_GPU_STREAMS; i++)
        q_batch_close(batches[i]);
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], Q_GPU_PROCESS_FLAG) == 0) q_gpu_process_main(argv[2]);
    if (argc > 2) require(q_fail(&err, Q_INVALID, "usage: gpu-speed [GPU-MODULE]"));
    static struct q_gpus gpus = {.chosen = 1, .limits.patience_seconds = 600};
    gpus.module_path = argv[1];
    require(q_visibility_of_process(&gpus.visibility, &err));
    q_gpus_init(&gpus);
    q_gpus_find(&gpus);
    if (!gpus.count) require(q_fail(&err, Q_NO_DEVICE, "no GPU: %.1000s", gpus.why_none));
    struct q_gpu *gpu = gpus.devices;
    if (gpu->state == Q_GPU_FAILED) require(q_fail(&err, Q_NO_DEVICE, "%s", gpu->trouble));
    printf("%s, through %s\n\n| measure | figures | result |\n|---|---|---|\n",
           gpu->card.description.name, gpu->card.platform);
    time_turboquant(gpu);
    time_codecs(gpu);
    exit(0);
}
