/* Any stored form to f32: half floats, FP8, and the codes of mlx and kgroup. */
#pragma once

#include "kernels/hip/platform.h"

struct Expand {
    static constexpr unsigned THREADS = 256, TILE = 8 * THREADS;

    static unsigned blocks(const q_gpu_step &step) {
        return q_gpu_parts(step.expand.count, TILE);
    }

    Q_DEVICE void run(const q_gpu_step &any) {
        const q_expand_step step = any.expand;
        for (unsigned i = 0; i < TILE; i += THREADS) {
            const unsigned index = blockIdx.x * TILE + i + threadIdx.x;
            if (index < step.count) step.values[index] = q_operand_at(&step.from, index);
        }
    }
};
