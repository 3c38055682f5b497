#include "kernels/c/reference.h"
#include "kernels/floats.h"

struct q_sifted q_sift_c(const float *values, size_t count, uint32_t least, uint32_t most,
                         float *kept, uint8_t *bitmap) {
    struct q_sifted sifted = {0};
    memset(bitmap, 0, (count + 7) / 8);
    for (size_t i = 0; i < count; i++) {
        const uint32_t magnitude = q_magnitude_bits(values[i]);
        sifted.above += magnitude > most;
        if (magnitude < least || magnitude > most) continue;
        kept[sifted.kept++] = values[i];
        bitmap[i / 8] |= (uint8_t)(1U << i % 8);
    }
    return sifted;
}

size_t q_spread_c(const float *kept, const uint8_t *bitmap, size_t count, float *values) {
    size_t taken = 0;
    for (size_t i = 0; i < count; i++)
        values[i] = bitmap[i / 8] >> i % 8 & 1 ? kept[taken++] : 0;
    return taken;
}

void q_install_sift_c(struct q_kernels *kernels) {
    kernels->sift = q_sift_c;
    kernels->spread = q_spread_c;
}
