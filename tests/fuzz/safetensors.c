#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_model(fuzz_write("model.safetensors", data, size));
    return 0;
}
