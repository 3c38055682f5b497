/* What a job leaves to go on from: its journal and range scan, its parts' files, and its runner's
 * lines and saved answer. The first byte picks the job, which then runs whole on fuzz_small_model.
 * Every checksum is 1 here, so that changed bytes reach the parsers. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/log.h"
#include "common/numbers.h"
#include "common/path_text.h"
#include "tests/fuzz/harness.h"
#include "workers/estimate.h"
#include "workers/execute.h"
#include "workers/gpu/devices.h"
#include "workers/parts/parts.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
uint64_t __wrap_q_checksum(const void *bytes, size_t length);
uint64_t __wrap_q_checksum(const void *bytes, size_t length) {
    (void)bytes, (void)length;
    return 1;
}

uint64_t __wrap_q_checksum_chain(uint64_t so_far, const void *bytes, size_t length);
uint64_t __wrap_q_checksum_chain(uint64_t so_far, const void *bytes, size_t length) {
    (void)so_far, (void)bytes, (void)length;
    return 1;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* In the order of job_seeds.py. */
static const struct choice {
    const char *kind, *second, *options;
} choices[] = {
    {"compress", "out.qz", "\"codec\": \"lossless\""},
    {"compress", "out.qz", "\"codec\": \"tq4\""},
    {"compress", "out", "\"codec\": \"mlx\""},
    {"compress", "out", "\"codec\": \"hct-int8\""},
    {"verify", "source.safetensors", "\"matmul\": true"},
    {"evaluate", "source.safetensors", "\"tokens\": 1024"},
};

static struct q_error err;
static struct q_pool *pool;
static struct q_gpus gpus;
static struct q_budget budget;

static void start(void) {
    static struct q_kernels kernels;
    q_log_set_level(Q_LOG_ERROR);
    kernels = q_kernels_for(q_cpu_features());
    pool = q_pool_start(1, &kernels, &err);
    if (!pool) abort();
    q_gpus_init(&gpus);
    q_gpus_settle(&gpus);
    q_budget_init(&budget);
    q_budget_set_limit(&budget, 64 * Q_MIB);
}

static bool drop_results(void *context, const struct q_result *results, size_t count,
                         struct q_error *failure) {
    (void)context, (void)results, (void)count, (void)failure;
    return true;
}

static bool forget(void *context, struct q_error *failure) {
    (void)context, (void)failure;
    return true;
}

static bool assume_written(void *context, const char *identity, bool *answer,
                           struct q_error *failure) {
    (void)context, (void)identity, (void)failure;
    *answer = true;
    return true;
}

/* In place of Python, a script that prints the input's file "lines". */
static const char *make_runner(struct q_arena *arena) {
    const char *script =
        q_arena_printf(arena, &err, "#!/bin/sh\nexec cat %s/lines\n", fuzz_folder());
    const char *path = q_path_join(arena, fuzz_folder(), "python", &err);
    if (!q_path_remove(path, &err)) abort();
    if (chmod(fuzz_write("python", script, strlen(script)), 0700) != 0) abort();
    return path;
}

static void run_to_summary(struct q_job *job, struct q_arena *arena) {
    struct q_outcome outcome;
    const bool done = q_job_run(job, &outcome, &err);
    if (done && !q_json_parse(outcome.summary.data, outcome.summary.length, arena, &err)) abort();
    q_buffer_free(&outcome.summary);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size) return 0;
    if (!pool) start();
    const struct choice *choice = &choices[data[0] % Q_COUNT(choices)];
    struct q_arena arena = {0};
    fuzz_write_files(data, size);
    const char *source = q_path_join(&arena, fuzz_folder(), "source.safetensors", &err);
    if (!q_path_remove(source, &err)) abort();
    fuzz_small_model();

    const char *parts = q_path_join(&arena, fuzz_folder(), "parts", &err);
    const bool runs_model = strcmp(choice->kind, "evaluate") == 0;
    const bool has_parts = !runs_model && q_parts_find_job(parts, &arena, &err);
    const char *in_parts =
        q_arena_printf(&arena, &err, ", \"parts\": \"%s\", \"part_count\": 2", parts);
    const char *options =
        q_arena_printf(&arena, &err, "{%s%s}", choice->options, has_parts ? in_parts : "");
    const struct q_runner_settings runner = {
        .python = make_runner(&arena), .cache = "", .patience_seconds = 600};
    struct q_job job = {.token = "fuzz",
                        .journal_path = q_path_join(&arena, fuzz_folder(), "journal", &err),
                        .command = "qctl",
                        .checkpoint_seconds = 5,
                        .pool = pool,
                        .gpus = &gpus,
                        .budget = &budget,
                        .runner = &runner,
                        .host = {.record = drop_results,
                                 .revise = drop_results,
                                 .forget = forget,
                                 .wrote = assume_written}};
    const char *second = q_path_join(&arena, fuzz_folder(), choice->second, &err);
    if (!q_request_parse(&job.request, choice->kind, source, second,
                         q_json_parse(options, strlen(options), &arena, &err), &err))
        abort();
    run_to_summary(&job, &arena);
    job.request.force = true;
    for (job.part = 1; has_parts && job.part <= job.request.part_count; job.part++)
        q_job_run_part(&job, q_job_output_bytes, &(struct q_part_outcome){0}, &err);
    q_arena_free(&arena);
    return 0;
}
