/* The input as a GGUF, as an importance matrix, and as the settings of a model. */
#include "lib/formats/gguf/settings.h"
#include "tests/fuzz/harness.h"
#include "workers/execute.h"

static struct q_error err;

static void use_as_importance(const char *path) {
    struct q_buffer options = {0};
    q_buffer_printf(&options, "{\"codec\": \"mlx\", \"imatrix\": \"%s\"}", path);
    fuzz_compress(fuzz_small_model(), q_buffer_text(&options), true);
    q_buffer_free(&options);
}

static void use_as_settings(const uint8_t *data, size_t size) {
    struct q_arena arena = {0};
    struct q_gguf_keys keys = {0};
    const struct q_json *config = q_json_parse((const char *)data, size, &arena, &err);
    struct q_architecture architecture;
    struct q_gguf_conversion conversion;
    bool ok = config && config->type == Q_JSON_OBJECT;
    if (ok) ok = q_architecture_of_config(&architecture, config, NULL, &arena, &err);
    if (ok) ok = q_gguf_settle(&architecture, &arena, &err);
    if (ok) q_gguf_put_settings(&keys, &architecture, 1, &conversion, &arena, &err);
    q_buffer_free(&keys.bytes);
    q_arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size && *data == '{') {
        use_as_settings(data, size);
        return 0;
    }
    const char *path = fuzz_write("model.gguf", data, size);
    fuzz_model(path);
    fuzz_compress(path, "{\"codec\": \"q4_k_m\"}", false);
    use_as_importance(path);
    return 0;
}
