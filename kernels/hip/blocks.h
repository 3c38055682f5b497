/* ggml's blocks. As for groups, one thread searches one sub-block, in a tile with an odd stride. */
#pragma once

#include "kernels/hip/platform.h"
#include "kernels/scalar_lane.h"

#include "kernels/block_fit.h"

struct BlocksEncode {
    static constexpr unsigned THREADS = 128, TILE = 32 * THREADS, MOST_SUBS = TILE / 16;

    static unsigned blocks(const q_gpu_step &step) {
        return q_gpu_parts(step.blocks.count, TILE);
    }

    struct Shared {
        float values[TILE + MOST_SUBS], weights[TILE + MOST_SUBS];
        float scales[MOST_SUBS], minima[MOST_SUBS];
        float whole_scales[MOST_SUBS], whole_minima[MOST_SUBS], d[TILE / 32], m[TILE / 32];
    };

    template <q_block_type TYPE> Q_DEVICE void encode(const q_blocks_step &step, Shared &tile) {
        const unsigned length = sub_block_length(TYPE), per_block = q_block_length(TYPE) / length;
        const unsigned first = blockIdx.x * TILE,
                       count = step.count - first < TILE ? step.count - first : TILE;
        const unsigned subs = count / length, size = q_block_size(TYPE);
        for (unsigned i = threadIdx.x; i < count; i += THREADS)
            tile.values[i + i / length] = step.values[first + i];
        __syncthreads();

        for (unsigned j = threadIdx.x; j < subs; j += THREADS) {
            sub_block sub = {tile.values + size_t(j) * (length + 1),
                             tile.weights + size_t(j) * (length + 1)};
            const grid found = first_grid(TYPE, step.plain, &sub, nullptr);
            tile.scales[j] = found.scale;
            tile.minima[j] = found.minimum;
        }
        __syncthreads();

        for (unsigned b = threadIdx.x; b < subs / per_block; b += THREADS) {
            float d = 0, m = 0;
            for (unsigned j = b * per_block; j < (b + 1) * per_block; j++) {
                d = larger(absolute(tile.scales[j]), d);
                m = larger(tile.minima[j], m);
            }
            tile.d[b] = per_block > 1 ? block_unit(TYPE, d) : tile.scales[b];
            tile.m[b] = per_block > 1 ? block_unit(TYPE, m) : -tile.minima[b];
        }
        __syncthreads();

        for (unsigned j = threadIdx.x; j < subs; j += THREADS) {
            float *values = tile.values + size_t(j) * (length + 1);
            const sub_block sub = {values, tile.weights + size_t(j) * (length + 1)};
            grid found = grid_of(tile.scales[j], tile.minima[j]);
            if (per_block > 1)
                found = whole_grid(TYPE, step.plain, &sub, found, tile.d[j / per_block],
                                   tile.m[j / per_block]);
            tile.whole_scales[j] = found.whole_scale;
            tile.whole_minima[j] = found.whole_minimum;
            for (unsigned i = 0; i < length; i++)
                values[i] =
                    code_for(TYPE, step.plain, values[i], inverse_of(found.scale), found.minimum);
        }
        __syncthreads();

        /* The weights are done with, so the blocks are put together there, and leave coalesced. */
        uint8_t *bytes = (uint8_t *)tile.weights;
        for (unsigned b = threadIdx.x; b < subs / per_block; b += THREADS) {
            uint8_t *block = bytes + size_t(b) * size;
            for (unsigned i = 0; i < size; i++)
                block[i] = 0;
            for (unsigned i = 0, at = b * q_block_length(TYPE); i < q_block_length(TYPE); i++, at++)
                q_put_code(TYPE, block, i, (int)tile.values[at + at / length]);
            q_put_scales(TYPE, tile.d[b], tile.m[b], tile.whole_scales + size_t(b) * per_block,
                         tile.whole_minima + size_t(b) * per_block, block);
        }
        __syncthreads();

        for (unsigned i = threadIdx.x; i < subs / per_block * size; i += THREADS)
            step.blocks[first / q_block_length(TYPE) * size + i] = bytes[i];
    }

    Q_DEVICE void run(const q_gpu_step &any) {
        __shared__ Shared tile;
        const q_blocks_step step = any.blocks;
        if (blockIdx.x * TILE >= step.count) return;
#define Q_ENCODE_AS(name)                                                                          \
    if (step.type == Q_BLOCK_##name) encode<Q_BLOCK_##name>(step, tile);
        Q_EACH_WRITTEN_BLOCK(Q_ENCODE_AS)
    }
};

struct BlocksDecode {
    static constexpr unsigned THREADS = 256, TILE = 8 * THREADS;

    static unsigned blocks(const q_gpu_step &step) {
        return q_gpu_parts(step.blocks.count, TILE);
    }

    template <q_block_type TYPE> Q_DEVICE void decode(const q_blocks_step &step) {
        const unsigned length = q_block_length(TYPE), end = (blockIdx.x + 1) * TILE;
        for (unsigned i = blockIdx.x * TILE + threadIdx.x; i < end && i < step.count; i += THREADS)
            step.values[i] = q_block_value(
                TYPE, step.blocks + size_t(i / length) * q_block_size(TYPE), i % length);
    }

    Q_DEVICE void run(const q_gpu_step &any) {
        const q_blocks_step step = any.blocks;
#define Q_DECODE_AS(name)                                                                          \
    if (step.type == Q_BLOCK_##name) decode<Q_BLOCK_##name>(step);
        Q_EACH_WRITTEN_BLOCK(Q_DECODE_AS)
    }
};
