#include "tests/fuzz/harness.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/numbers.h"
#include "common/roots.h"
#include "workers/execute.h"
#include "workers/plan/residency.h"
#include "workers/run/chunk.h"

enum { MOST_ITEMS = 12 };

static char folder[] = "/dev/shm/quantd-fuzz-XXXXXX";
static struct q_error err;

static void remove_folder(void) {
    q_path_remove(folder, &err);
}

const char *fuzz_folder(void) {
    static bool made;
    if (!made && (!mkdtemp(folder) || atexit(remove_folder) != 0)) abort();
    made = true;
    return folder;
}

const char *fuzz_write(const char *name, const void *bytes, size_t size) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), name);
    struct q_file file = {.path = path};
    if (!q_file_create(&file, 0600, &err) || !q_file_write(&file, 0, size, bytes, &err)) abort();
    return path;
}

const char *fuzz_small_model(void) {
    static const char header[] =
        "\x48\0\0\0\0\0\0\0{\"w.weight\":{\"dtype\":\"BF16\",\"shape\":[3,64],"
        "\"data_offsets\":[0,384]}}     ";
    uint8_t model[sizeof header - 1 + 384];
    /* Small numbers, of both signs. */
    for (size_t i = 0; i < sizeof model; i++)
        model[i] = (uint8_t)(i % 2 ? 0x3c + i % 3 / 2 * 0x80 : i * 37);
    memcpy(model, header, sizeof header - 1);
    return fuzz_write("source.safetensors", model, sizeof model);
}

static bool remove_entry(void *arena, const char *name, struct q_error *failure) {
    const char *path = q_path_join(arena, folder, name, failure);
    return path && q_path_remove(path, failure);
}

static void confine(void) {
    static bool confined;
    if (confined) return;
    if (!q_roots_set((const char *[]){fuzz_folder(), NULL}, (const char *[]){NULL}, &err)) abort();
    if (atexit(q_roots_clear) != 0) abort();
    confined = true;
}

/* A file that cannot have its name is left out. */
static void write_named(const char *text, size_t size, struct q_arena *arena) {
    enum { LONGEST_NAME = 100 };
    const char *newline = memchr(text, '\n', q_min(size, LONGEST_NAME));
    if (!newline) return;
    const size_t length = (size_t)(newline - text);
    const char *name = q_arena_copy(arena, text, length, &err);
    if (!*name || *name == '/' || strstr(name, "..")) return;
    struct q_file file = {.path = q_path_join(arena, folder, name, &err)};
    if (!q_directory_make(q_path_parent(arena, file.path, &err), 0700, &err)) return;
    if (!q_file_create(&file, 0600, &err)) return;
    q_file_write(&file, 0, size - length - 1, newline + 1, &err);
}

void fuzz_write_files(const uint8_t *data, size_t size) {
    static const char mark[] = "@@@@";
    const size_t mark_size = sizeof mark - 1;
    const char *const end = (const char *)data + size;
    struct q_arena arena = {0};
    confine();
    if (!q_directory_each(folder, remove_entry, &arena, &err)) abort();
    for (const char *file = memmem(data, size, mark, mark_size); file;) {
        const char *start = file + mark_size;
        file = memmem(start, (size_t)(end - start), mark, mark_size);
        write_named(start, (size_t)((file ? file : end) - start), &arena);
    }
    q_arena_free(&arena);
}

static void work_on(const struct q_plan *plan, const struct q_item *item,
                    struct q_residency *residency) {
    struct q_scratch *scratch = residency->team->scratch;
    const uint64_t end =
        item + 1 < plan->items + plan->item_count ? item[1].first_chunk : plan->chunk_count;
    struct q_record record;
    struct q_stream streams[Q_MAX_STREAMS];
    struct q_buffer held = {0};
    if (!q_residency_hold(residency, item, 0, &err)) return;
    for (uint64_t chunk = item->first_chunk; chunk < end; chunk = q_max(chunk + 1, end - 1))
        q_chunk_process(q_plan_chunk(plan, chunk), &record, streams, &held, scratch, &err);
    q_buffer_free(&held);
    if (!item->candidate) return;
    const struct q_view *decoder = q_tensor_decoder(item->candidate);
    if (!decoder->ops->describe) return;
    struct q_writer writer;
    q_writer_open(&writer);
    q_put_object(&writer, NULL);
    decoder->ops->describe(decoder, scratch, &writer);
    q_writer_close(&writer);
}

static void run_job(const char *kind, const char *first, const char *second,
                    const struct q_json *options, bool works) {
    static struct q_kernels kernels;
    static struct q_scratch scratch = {.kernels = &kernels};
    static struct q_budget budget;
    if (!kernels.name) {
        kernels = q_kernels_for(q_cpu_features());
        q_budget_init(&budget);
        q_budget_set_limit(&budget, 16 * Q_MIB);
    }
    struct q_request request;
    struct q_plan plan;
    struct q_residency residency = {&budget, &(struct q_team){&scratch}};
    if (!q_request_parse(&request, kind, first, second, options, &err)) abort();
    const bool planned = q_plan_begin(&plan, &request, &err) && q_plan_complete(&plan, NULL, &err);
    for (size_t item = 0; planned && works && item < q_min(MOST_ITEMS, plan.item_count); item++)
        work_on(&plan, &plan.items[item], &residency);
    q_residency_release(&residency);
    q_plan_close(&plan);
}

void fuzz_model(const char *path) {
    run_job("check", path, NULL, NULL, true);
    run_job("decompress", path, "/never-written", NULL, false);
    run_job("verify", path, path, NULL, false);
}

void fuzz_job(const char *kind, const char *first, const char *second, const char *options,
              bool works) {
    struct q_arena arena = {0};
    run_job(kind, first, second, q_json_parse(options, strlen(options), &arena, &err), works);
    q_arena_free(&arena);
}

void fuzz_compress(const char *source, const char *options, bool works) {
    fuzz_job("compress", source, "/never-written", options, works);
}
