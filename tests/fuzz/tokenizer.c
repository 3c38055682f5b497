/* A folder's tokenizer, made into a GGUF's keys and saved again. */
#include <limits.h>
#include <stdio.h>

#include "common/numbers.h"
#include "lib/formats/gguf/tokenizer.h"
#include "lib/model/tokenizer_folder.h"
#include "lib/model/tokenizer_save.h"
#include "tests/fuzz/harness.h"

static struct q_error err;

static void make_keys(const struct q_model_file *beside, const char *splitter,
                      struct q_arena *arena) {
    const struct q_gguf_tokenizer_source source = {
        .beside = beside, .rows = 320, .splitter = splitter};
    struct q_gguf_keys keys = {0};
    struct q_gguf_notes notes = {.arena = arena};
    q_gguf_put_tokenizer(&keys, &source, &notes, &err);
    q_buffer_free(&keys.bytes);
}

static void save_again(const struct q_model_file *beside, struct q_arena *arena) {
    struct q_tokenizer tokenizer;
    if (!q_tokenizer_beside(&tokenizer, beside, NULL, arena, &err)) return;
    if (q_tokenizer_save_obstacle(&tokenizer)) return;
    if (!q_tokenizer_prepare_saving(&tokenizer, arena, &err)) return;
    struct q_buffer files[] = {q_tokenizer_json(&tokenizer), q_tokenizer_settings_json(&tokenizer),
                               q_generation_json(&tokenizer)};
    for (size_t i = 0; i < Q_COUNT(files); i++)
        q_buffer_free(&files[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char weights[PATH_MAX];
    fuzz_write_files(data, size);
    snprintf(weights, sizeof weights, "%s/model.safetensors", fuzz_folder());
    const struct q_model_file beside = {.io.path = weights};
    struct q_arena arena = {0};
    make_keys(&beside, NULL, &arena);
    make_keys(&beside, "qwen2", &arena);
    save_again(&beside, &arena);
    q_arena_free(&arena);
    return 0;
}
