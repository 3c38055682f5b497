/* Times the lossless codec alone: one thread, memory to memory, with no checksums or files.
 * Usage: codec-speed DTYPE FILE, where FILE is bare values. Prints one line of JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/numbers.h"
#include "common/path.h"
#include "common/threads.h"
#include "workers/codecs/codec.h"

static struct q_error err;

static void require(bool ok) {
    if (ok) return;
    fprintf(stderr, "codec-speed: %s\n", err.message);
    exit(2);
}

/* Touched, so that page faults are not counted as coding. */
static uint8_t *touched(size_t size) {
    uint8_t *bytes = q_alloc(size, 1, &err);
    require(bytes);
    return memset(bytes, 1, size);
}

int main(int argc, char **argv) {
    struct q_coding coding = {.codec = &q_codec_lossless};
    struct stat status;
    require((argc == 3 && q_dtype_named(argv[1], &coding.dtype)) ||
            q_fail(&err, Q_INVALID, "usage: codec-speed DTYPE FILE"));
    require(q_path_status(argv[2], &status, &err));
    const size_t size = (size_t)status.st_size, width = q_dtype_bytes(coding.dtype, 1);
    const size_t chunks = q_divide_up(size / width, Q_CHUNK_ELEMENTS);
    uint8_t *input = touched(size), *output = touched(size);
    uint8_t *stored = touched(chunks * q_coding_stream_size(&coding, 0, Q_CHUNK_ELEMENTS));
    struct q_stream *streams = q_alloc(chunks, sizeof *streams, &err);
    require(streams && q_file_read(&(struct q_file){.path = argv[2]}, 0, size, input, &err));
    const struct q_kernels kernels = q_kernels_for(q_cpu_features());
    struct q_scratch scratch = {.kernels = &kernels};

    size_t total = 0;
    const double start = q_seconds_now();
    for (size_t i = 0, first = 0; i < chunks; i++, first += Q_CHUNK_ELEMENTS) {
        const size_t count = q_min(Q_CHUNK_ELEMENTS, size / width - first);
        const struct q_values values = {input + first * width, coding.dtype, count, count};
        streams[i].bytes = stored + total;
        require(coding.codec->encode(&coding, &values, &streams[i], &scratch, &err));
        total += streams[i].length;
    }
    const double encoded = q_seconds_now();
    for (size_t i = 0, first = 0; i < chunks; i++, first += Q_CHUNK_ELEMENTS)
        require(coding.codec->decode(&coding, &streams[i],
                                     q_min(Q_CHUNK_ELEMENTS, size / width - first),
                                     output + first * width, &scratch, &err));
    const double decoded = q_seconds_now();

    require(memcmp(input, output, size) == 0 || q_fail(&err, Q_INTERNAL, "the round trip differs"));
    printf("{\"compress\": %f, \"decompress\": %f, \"bytes\": %zu}\n", encoded - start,
           decoded - encoded, total);
    q_scratch_free(&scratch);
    q_free(streams);
    q_free(stored);
    q_free(output);
    q_free(input);
    return 0;
}
