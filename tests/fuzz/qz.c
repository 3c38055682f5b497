/* The input is a whole file, or else the length of an index in two bytes, the index, and blocks.
 * Every checksum is 0 here, so that changed bytes reach the parser and the codecs. */
#include <stdlib.h>
#include <zstd.h>

#include "common/bytes.h"
#include "common/numbers.h"
#include "common/roots.h"
#include "lib/formats/qz/qz.h"
#include "tests/fuzz/harness.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's name. */
uint64_t __wrap_q_checksum(const void *bytes, size_t length);
uint64_t __wrap_q_checksum(const void *bytes, size_t length) {
    (void)bytes, (void)length;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* A delta finds this beside itself. The roots keep any other path that it names from being read. */
static void make_base(void) {
    static const char header[] =
        "{\"w\":{\"dtype\":\"BF16\",\"shape\":[600],\"data_offsets\":[0,1200]},"
        "\"counts\":{\"dtype\":\"U8\",\"shape\":[200],\"data_offsets\":[1200,1400]}}";
    uint8_t base[8 + sizeof header - 1 + 1400] = {sizeof header - 1};
    struct q_error err;
    for (size_t i = 8; i < sizeof base; i++)
        base[i] = i - 8 < sizeof header - 1 ? (uint8_t)header[i - 8] : (uint8_t)(i * 37 % 61);
    fuzz_write("base.safetensors", base, sizeof base);
    if (!q_roots_set((const char *[]){fuzz_folder(), NULL}, (const char *[]){NULL}, &err)) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static uint8_t file[1 << 20];
    static bool has_base;
    if (!has_base) make_base();
    has_base = true;
    if (size < 2 || size > sizeof file / 4 || data[0] == (uint8_t)*Q_QZ_MAGIC) {
        fuzz_model(fuzz_write("model.qz", data, size));
        return 0;
    }
    const size_t index = q_min(q_load(data, 2), size - 2), blocks = size - 2 - index;
    struct q_qz_header header = {Q_QZ_MAGIC, Q_QZ_VERSION, Q_QZ_HAS_BASE,
                                 .index_offset = sizeof header + blocks};
    header.index_length =
        ZSTD_compress(file + header.index_offset, sizeof file / 2, data + 2, index, 1);
    memcpy(file, &header, sizeof header);
    memcpy(file + sizeof header, data + 2 + index, blocks);
    fuzz_model(fuzz_write("model.qz", file, header.index_offset + header.index_length));
    return 0;
}
