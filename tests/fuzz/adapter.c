/* The input's folder "adapter", alone and merged into the model in its folder "base". */
#include "common/path.h"
#include "common/path_text.h"
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct q_error err;
    struct q_arena arena = {0};
    fuzz_write_files(data, size);
    const char *base = q_path_join(&arena, fuzz_folder(), "base", &err);
    const char *adapter = q_path_join(&arena, fuzz_folder(), "adapter", &err);
    const char *options = q_arena_printf(&arena, &err, "{\"adapter\": \"%s\"}", adapter);
    fuzz_job("check", adapter, NULL, "{}", false);
    fuzz_job("decompress", base, "/never-written", options, true);
    q_arena_free(&arena);
    return 0;
}
