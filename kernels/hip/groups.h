/* The encoder of mlx and kgroup. The CPU's bits need each group's sums in order, so one thread
 * searches one group. A tile is loaded coalesced, with an odd stride so that the groups that
 * neighbouring threads walk lie in different banks. */
#pragma once

#include "kernels/hip/platform.h"
#include "kernels/scalar_lane.h"

struct GroupsEncode {
    static constexpr unsigned THREADS = 128, TILE = 4096, MOST_GROUPS = TILE / 8;

    static unsigned blocks(const q_gpu_step &step) {
        return q_gpu_parts(step.groups.groups, TILE / step.groups.grid.group);
    }

    Q_DEVICE void store(q_float type, void *values, unsigned index, float value) {
        if (type == Q_FLOAT_F32)
            ((float *)values)[index] = value;
        else
            ((uint16_t *)values)[index] =
                (uint16_t)(type == Q_FLOAT_F16 ? q_to_f16(value) : q_to_bf16(value));
    }

    Q_DEVICE void run(const q_gpu_step &any) {
        __shared__ float values[TILE + MOST_GROUPS], weights[TILE + MOST_GROUPS];
        __shared__ float scales[MOST_GROUPS], biases[MOST_GROUPS];
        const q_groups_step step = any.groups;
        const q_grid grid = step.grid;
        const unsigned per_tile = TILE / grid.group, first = blockIdx.x * per_tile;
        if (first >= step.groups) return;
        const unsigned groups = step.groups - first < per_tile ? step.groups - first : per_tile;

        for (unsigned i = threadIdx.x; i < groups * grid.group; i += THREADS)
            values[i + i / grid.group] = step.values[first * grid.group + i];
        __syncthreads();

        for (unsigned g = threadIdx.x; g < groups; g += THREADS) {
            const unsigned start = g * (grid.group + 1);
            const fit found = fit_group(&grid, values + start, nullptr, weights + start);
            store(grid.storage, step.scales, first + g, scales[g] = found.scale);
            biases[g] = found.bias;
            if (!grid.symmetric) store(grid.storage, step.biases, first + g, found.bias);
        }
        __syncthreads();

        for (unsigned octet = threadIdx.x; octet < groups * grid.group / 8; octet += THREADS) {
            const unsigned g = 8 * octet / grid.group;
            uint64_t packed = 0;
            for (unsigned i = 0; i < 8; i++)
                packed |= (uint64_t)code_of(&grid, values[8 * octet + g + i], scales[g], biases[g])
                          << i * grid.bits;
            store_octet(step.codes, first * grid.group / 8 + octet, grid.bits, packed);
        }
    }
};
