/* tq3 and tq4. A block holds 32 vectors in shared memory, and a thread turns eight coordinates of
 * four of them in registers. Eight codes are whole bytes, so threads pack alone. */
#pragma once

#include "kernels/hip/platform.h"

struct TurboQuant {
    static constexpr unsigned N = Q_TQ_VECTOR, THREADS = 128, VECTORS = 32, OCTETS = N / 8;
    static constexpr unsigned EACH = VECTORS * OCTETS / THREADS;
    using Tile = float[VECTORS][N + 1];

    static unsigned blocks(const q_gpu_step &step) {
        return q_gpu_parts(step.tq.count, VECTORS * N);
    }

    Q_DEVICE unsigned my_vector(unsigned v) {
        return threadIdx.x / OCTETS * EACH + v;
    }

    /* NULL past the last vector. */
    Q_DEVICE uint8_t *block_of(const q_tq_step &step, unsigned vector) {
        const unsigned index = blockIdx.x * VECTORS + vector;
        return index * N < step.count ? step.blocks + index * q_tq_block_size(step.bits) : nullptr;
    }

    /* The format's running sums: term j is matrix[j][i] * x[j], then times the factor. */
    Q_DEVICE void turn(const float (&matrix)[N][N], const Tile &x, const float *factors,
                       float (&sums)[EACH][8]) {
        for (unsigned j = 0; j < N; j++) {
            const unsigned first = threadIdx.x % OCTETS * 8;
            const Four *row = (const Four *)&matrix[j][first];
            const Four halves[2] = {row[0], row[1]};
            for (unsigned v = 0; v < EACH; v++)
                for (unsigned i = 0; i < 8; i++) {
                    const float term = halves[i / 4].at[i % 4] * x[my_vector(v)][j];
                    sums[v][i] += factors ? term * factors[v] : term;
                }
        }
    }
};

struct TqEncode : TurboQuant {
    Q_DEVICE void run(const q_gpu_step &any) {
        __shared__ Tile x;
        __shared__ float lengths[VECTORS], borders[16];
        const q_tq_step step = any.tq;
        const unsigned first = blockIdx.x * VECTORS * N;
        if (first >= step.count) return;
        for (unsigned i = threadIdx.x; i < VECTORS * N; i += THREADS)
            x[i / N][i % N] = first + i < step.count ? step.values[first + i] : 0;
        if (threadIdx.x < 16) borders[threadIdx.x] = step.tables->borders[step.bits][threadIdx.x];
        __syncthreads();

        if (threadIdx.x < VECTORS) {
            float squares = 0;
            for (unsigned j = 0; j < N; j++)
                squares += x[threadIdx.x][j] * x[threadIdx.x][j];
            const float length = sqrtf(squares);
            lengths[threadIdx.x] = length < Q_TQ_SHORTEST ? 0 : length;
            if (uint8_t *block = block_of(step, threadIdx.x))
                *(float *)block = lengths[threadIdx.x];
        }
        __syncthreads();

        float inverses[EACH], turned[EACH][8] = {};
        for (unsigned v = 0; v < EACH; v++)
            inverses[v] = 1 / lengths[my_vector(v)];
        turn(step.tables->transposed, x, inverses, turned);
#pragma unroll
        for (unsigned v = 0; v < EACH; v++) {
            uint64_t packed = 0;
#pragma unroll
            for (unsigned i = 0; i < 8; i++) {
                unsigned code = 0;
                for (unsigned half = 1U << (step.bits - 1); half; half /= 2)
                    code += turned[v][i] > borders[code + half - 1] ? half : 0;
                packed |= code << i * step.bits;
            }
            if (uint8_t *block = block_of(step, my_vector(v)))
                store_octet(block + sizeof(float), threadIdx.x % OCTETS, step.bits,
                            lengths[my_vector(v)] == 0 ? 0 : packed);
        }
    }
};

struct TqDecode : TurboQuant {
    Q_DEVICE void run(const q_gpu_step &any) {
        __shared__ Tile levels;
        const q_tq_step step = any.tq;
        if (!block_of(step, 0)) return;
        const unsigned octet = threadIdx.x % OCTETS;
        for (unsigned v = 0; v < EACH; v++) {
            const uint8_t *block = block_of(step, my_vector(v));
            const uint64_t packed = block ? load_octet(block + sizeof(float), octet, step.bits) : 0;
            for (unsigned i = 0; i < 8; i++)
                levels[my_vector(v)][8 * octet + i] =
                    step.tables->levels[step.bits][code_in(packed, i, step.bits)];
        }
        __syncthreads();

        float sums[EACH][8] = {};
        turn(step.tables->rotation, levels, nullptr, sums);
#pragma unroll
        for (unsigned v = 0; v < EACH; v++) {
            const uint8_t *block = block_of(step, my_vector(v));
            if (!block) continue;
            const float length = *(const float *)block;
            Four halves[2];
#pragma unroll
            for (unsigned i = 0; i < 8; i++)
                halves[i / 4].at[i % 4] = fabsf(length) < Q_TQ_SHORTEST
                                              ? 0
                                              : q_float_rounded(step.rounding, sums[v][i] * length);
            Four *out = (Four *)&step.values[(blockIdx.x * VECTORS + my_vector(v)) * N + 8 * octet];
            out[0] = halves[0];
            out[1] = halves[1];
        }
    }
};
