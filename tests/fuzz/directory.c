/* Configs, indexes, manifests, model cards and side files, with the weights that they speak of. */
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_write_files(data, size);
    fuzz_model(fuzz_folder());
    fuzz_compress(fuzz_folder(), "{\"codec\": \"f16\"}", false);
    return 0;
}
