/* The input as a model, and as a calibration. */
#include "common/memory.h"
#include "tests/fuzz/harness.h"

static void use_as_calibration(const char *path) {
    struct q_buffer options = {0};
    q_buffer_printf(&options, "{\"codec\": \"mlx\", \"bits\": 40.5, \"calibration\": \"%s\"}",
                    path);
    fuzz_compress(fuzz_small_model(), q_buffer_text(&options), true);
    q_buffer_free(&options);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = fuzz_write("model.safetensors", data, size);
    fuzz_model(path);
    use_as_calibration(path);
    return 0;
}
