/* Times the GPU kernels beside a bare copy, and prints rows of a Markdown table. It also writes the
 * model that the whole-job benchmark compresses. */
#include "common/bytes.h"
#include "common/file.h"
#include "tests/bench/timing.h"
#include "workers/gpu/steps.h"
#include "workers/pool/pool.h"
#include "workers/selftest/selftest.h"

enum { ROUNDS = 5, COLUMNS = 4096, CHUNK_BYTES = 2 * Q_CHUNK_ELEMENTS };

static uint16_t weights[Q_CHUNK_ELEMENTS];

/* Close to Gaussian: a sum of four uniform numbers. */
static void make_weights(void) {
    for (size_t i = 0; i < Q_CHUNK_ELEMENTS; i++) {
        float sum = -2;
        for (uint64_t bits = q_split_mix(1, i), part = 0; part < 4; part++, bits >>= 16)
            sum += (float)(bits & 0xffff) * 0x1p-16F;
        weights[i] = (uint16_t)q_to_bf16(0.035F * sum);
    }
}

static void write_model(const char *path, size_t chunks) {
    struct q_file file = {.path = path, .writable = true};
    char head[256];
    q_store(head, sizeof head - 8, 8);
    memset(head + 8, ' ', sizeof head - 8);
    const int length = snprintf(head + 8, sizeof head - 8,
                                "{\"layer.weight\": {\"dtype\": \"BF16\", \"shape\": [%zu, %d], "
                                "\"data_offsets\": [0, %zu]}}",
                                chunks * Q_CHUNK_ELEMENTS / COLUMNS, COLUMNS, chunks * CHUNK_BYTES);
    head[8 + length] = ' ';
    require(q_file_create(&file, 0644, &err) && q_file_write(&file, 0, sizeof head, head, &err));
    for (size_t i = 0; i < chunks; i++) {
        weights[i % Q_CHUNK_ELEMENTS] ^= 1; /* so that no chunk repeats */
        require(q_file_write(&file, sizeof head + i * CHUNK_BYTES, CHUNK_BYTES, weights, &err));
    }
}

static void print_row(const struct q_gpu *gpu, const char *what, const char *figures, double value,
                      const char *target, bool met) {
    if (gpu->module->emulated)
        printf("| %s | ran, but an emulated device has no speed to measure | | | |\n", what);
    else
        printf("| %s | %s | %.3g | %s | %s |\n", what, figures, value, target,
               met ? "met" : "MISSED");
}

static bool print_time(void *gpu, const struct q_case *result, struct q_error *unused) {
    (void)unused;
    const bool encoding = strstr(result->name, "encode");
    print_row(gpu, result->name, "tq3, on the device, in ms", result->figure.value,
              encoding ? "<= 1" : "<= 0.5", result->figure.value <= (encoding ? 1 : 0.5));
    return true;
}

/* A job's steps for each chunk: widen, encode, decode, compare. The input is in place already. */
static void stage(struct q_batch *batch, const struct q_coding *coding, size_t chunks) {
    q_batch_clear(batch);
    for (size_t i = 0; i < chunks; i++) {
        struct q_gpu_values values = {
            {q_batch_take(batch, Q_INPUT, CHUNK_BYTES), Q_BF16, Q_CHUNK_ELEMENTS, COLUMNS}};
        struct q_stream streams[Q_MAX_STREAMS];
        struct q_compare_step comparison;
        if (!coding) continue;
        const float *decoded = q_steps_load(batch, &values)
                                   ? coding->codec->code_on_gpu(coding, &values, streams, batch)
                                   : NULL;
        require((decoded && q_steps_compare(batch, values.wide, decoded, Q_CHUNK_ELEMENTS / COLUMNS,
                                            COLUMNS, &comparison)) ||
                q_fail(&err, Q_INTERNAL, "the codec declined the chunk"));
    }
}

/* In bytes a second, at best. With no coding, the input is only copied up. */
static double rate_of(struct q_batch **batches, const struct q_coding *coding) {
    const bool emulated = batches[0]->gpu->module->emulated;
    const size_t runs = emulated ? Q_GPU_STREAMS : 256, chunks = emulated ? 1 : Q_BATCH_CHUNKS;
    double best = 0;
    for (int round = 0; round < (emulated ? 1 : ROUNDS); round++) {
        const double start = q_seconds_now();
        for (size_t run = 0; run < runs + Q_GPU_STREAMS; run++) {
            struct q_batch *batch = batches[run % Q_GPU_STREAMS];
            require(q_batch_wait(batch, &err));
            if (run >= runs) continue;
            stage(batch, coding, chunks);
            const char *input = (char *)batch->pinned + batch->starts[Q_INPUT];
            require(coding ? q_batch_submit(batch, &err)
                           : q_gpu_check(batch->gpu->module->upload(batch->stream,
                                                                    q_batch_on_device(batch, input),
                                                                    input, chunks * CHUNK_BYTES),
                                         "a copy", &err));
        }
        best = fmax(best, (double)(runs * chunks * CHUNK_BYTES) / (q_seconds_now() - start));
    }
    return best;
}

static void time_encoders(struct q_gpu *gpu) {
    const size_t bytes = (size_t)Q_BATCH_CHUNKS * CHUNK_BYTES;
    struct q_batch *batches[Q_GPU_STREAMS];
    for (size_t i = 0; i < Q_GPU_STREAMS; i++) {
        batches[i] = q_batch_open(gpu, (size_t[]){bytes, bytes, 4 * bytes}, &err);
        require(batches[i]);
        for (size_t chunk = 0; chunk < Q_BATCH_CHUNKS; chunk++)
            q_batch_copy_in(batches[i], weights, CHUNK_BYTES);
    }
    const struct q_codec *const codecs[] = {&q_codec_mlx, &q_codec_kgroup, &q_codec_tq3,
                                            &q_codec_tq4};
    for (size_t i = 0; i < Q_COUNT(codecs); i++) {
        struct q_coding coding = {codecs[i], Q_BF16, Q_BF16};
        require(coding.codec->configure(&coding, &err));
        const double copy = rate_of(batches, NULL), coded = rate_of(batches, &coding);
        char what[100], figures[100];
        snprintf(what, sizeof what, "%s, pinned to pinned, over a bare copy", coding.codec->name);
        snprintf(figures, sizeof figures, "%.1f GB/s, copy %.1f GB/s", coded / 1e9, copy / 1e9);
        print_row(gpu, what, figures, coded / copy, ">= 0.7", coded >= 0.7 * copy);
    }
    for (size_t i = 0; i < Q_GPU_STREAMS; i++)
        q_batch_close(batches[i]);
}

int main(int argc, char **argv) {
    require(argc == 3 || argc == 4 ||
            q_fail(&err, Q_INVALID, "usage: gpu-speed MODEL-TO-WRITE MIB [GPU-MODULE]"));
    static struct q_gpus gpus = {.chosen = UINT64_MAX};
    gpus.module_path = argv[3];
    q_gpus_init(&gpus);
    q_gpus_find(&gpus);
    require(gpus.count || q_fail(&err, Q_NO_DEVICE, "no GPU: %.1000s", gpus.why_none));
    struct q_gpu *gpu = gpus.devices;
    printf("%s, through %s\n\n| measure | figures | result | target | |\n|---|---|---|---|---|\n",
           gpu->description.name, gpu->module->platform);
    make_weights();
    struct q_selftest test = {
        .report = print_time, .context = gpu, .batch = q_batch_open(gpu, q_selftest_regions, &err)};
    require(test.batch && q_selftest_turboquant_speed(&test, &err));
    q_batch_close(test.batch);
    time_encoders(gpu);
    write_model(argv[1], number_in(argv[2]) * Q_MIB / CHUNK_BYTES);
    exit(0);
}
