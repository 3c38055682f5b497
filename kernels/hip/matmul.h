/* Matrix products from packed weights. A block takes 32 weight rows and 8 activation rows, and
 * walks their columns in shared tiles, so each weight is unpacked once. */
#pragma once

#include "kernels/hip/platform.h"

struct MatmulTile {
    static constexpr unsigned ROWS = 32, X_ROWS = 8, COLUMNS = 128, THREADS = ROWS * X_ROWS;

    static unsigned blocks(const q_gpu_step &step) {
        return q_gpu_parts(step.matmul.rows, ROWS) * q_gpu_parts(step.matmul.x_rows, X_ROWS);
    }

    Q_DEVICE unsigned first_row(const q_matmul_step &step) {
        return blockIdx.x % q_gpu_parts(step.rows, ROWS) * ROWS;
    }

    Q_DEVICE unsigned first_x_row(const q_matmul_step &step) {
        return blockIdx.x / q_gpu_parts(step.rows, ROWS) * X_ROWS;
    }
};

/* Eight threads share a weight row, as the CPU's eight lanes do. */
struct Matmul : MatmulTile {
    static constexpr unsigned LANES = 8;
    using Tile = float[ROWS][COLUMNS + LANES];

    Q_DEVICE void load_floats(const float *from, unsigned first, unsigned end, unsigned columns,
                              unsigned column, unsigned rows, float (*tile)[COLUMNS + LANES]) {
        for (unsigned i = threadIdx.x; i < rows * COLUMNS; i += THREADS) {
            const unsigned row = first + i / COLUMNS, k = column + i % COLUMNS;
            tile[i / COLUMNS][i % COLUMNS] = row < end && k < columns ? from[row * columns + k] : 0;
        }
    }

    Q_DEVICE void load_affine(const q_matmul_step &step, unsigned column, Tile &tile) {
        const q_operand &weights = step.weights;
        for (unsigned i = 8 * threadIdx.x; i < ROWS * COLUMNS; i += 8 * THREADS) {
            const unsigned row = first_row(step) + i / COLUMNS, k = column + i % COLUMNS;
            uint64_t packed = 0;
            float scale = 0, bias = 0;
            if (row < step.rows && k < step.columns) {
                const unsigned index = row * step.columns + k;
                packed = load_octet((const uint8_t *)weights.data, index / 8, weights.bits);
                scale = ((const float *)weights.scales)[index / weights.group];
                bias = ((const float *)weights.offsets)[index / weights.group];
            }
            for (unsigned j = 0; j < 8; j++)
                tile[i / COLUMNS][i % COLUMNS + j] =
                    fmaf((float)code_in(packed, j, weights.bits), scale, bias);
        }
    }

    Q_DEVICE void run(const q_gpu_step &any) {
        __shared__ Tile weights;
        __shared__ float x[X_ROWS][COLUMNS + LANES];
        const q_matmul_step step = any.matmul;
        const unsigned first = first_row(step), x_first = first_x_row(step);
        const unsigned row = threadIdx.x / LANES, lane = threadIdx.x % LANES;
        if (x_first >= step.x_rows) return;

        float sums[X_ROWS] = {};
        for (unsigned column = 0; column < step.columns; column += COLUMNS) {
            if (step.weights.form == Q_FORM_FLOATS)
                load_floats((const float *)step.weights.data, first, step.rows, step.columns,
                            column, ROWS, weights);
            else
                load_affine(step, column, weights);
            load_floats((const float *)step.x, x_first, step.x_rows, step.columns, column, X_ROWS,
                        x);
            __syncthreads();
#pragma unroll
            for (unsigned m = 0; m < X_ROWS; m++)
                for (unsigned k = 0; x_first + m < step.x_rows && k < COLUMNS; k += LANES)
                    sums[m] = fmaf(weights[row][k + lane], x[m][k + lane], sums[m]);
            __syncthreads();
        }
#pragma unroll
        for (unsigned m = 0; m < X_ROWS; m++) {
            for (int mask = LANES / 2; mask; mask /= 2)
                sums[m] += __shfl_xor(sums[m], mask);
            if (lane == 0 && first + row < step.rows && x_first + m < step.x_rows)
                step.out[(x_first + m) * step.rows + first + row] = sums[m];
        }
    }
};

/* One thread for each output. Tiles hold four int8 to a word. */
struct MatmulInt4 : MatmulTile {
    static constexpr unsigned WORDS = COLUMNS / 4, STEP = 32;

    /* Four codes, each less 8. */
    Q_DEVICE int spread(unsigned nibbles) {
        const unsigned pairs = (nibbles | nibbles << 8) & 0x00ff00ff;
        return (int)((((pairs | pairs << 4) & 0x0f0f0f0f) + 0x78787878) ^ 0x80808080);
    }

    Q_DEVICE int add_dot(int sum, int a, int b) {
#if defined(__CUDA_ARCH__)
        return __dp4a(a, b, sum);
#else
        for (int shift = 0; shift < 32; shift += 8)
            sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
        return sum;
#endif
    }

    Q_DEVICE void run(const q_gpu_step &any) {
        __shared__ int weights[ROWS][WORDS + 1], x[X_ROWS][WORDS];
        const q_matmul_step step = any.matmul;
        const unsigned first = first_row(step), x_first = first_x_row(step);
        if (x_first >= step.x_rows) return;
        const unsigned n = threadIdx.x % ROWS, m = threadIdx.x / ROWS, words = step.columns / 4;
        const unsigned group = step.weights.group, groups = step.columns / group;
        const bool wanted = first + n < step.rows && x_first + m < step.x_rows;

        float sum = 0;
        int dot = 0;
        for (unsigned column = 0; column < step.columns; column += COLUMNS) {
            const unsigned word = column / 4 + threadIdx.x % WORDS;
            for (unsigned row = threadIdx.x / WORDS; row < ROWS; row += THREADS / WORDS) {
                if (word < words && first + row < step.rows)
                    weights[row][threadIdx.x % WORDS] =
                        spread(((const uint16_t *)step.weights.data)[(first + row) * words + word]);
                if (word < words && row < X_ROWS && x_first + row < step.x_rows)
                    x[row][threadIdx.x % WORDS] =
                        ((const int *)step.x)[(x_first + row) * words + word];
            }
            __syncthreads();
            for (unsigned k = 0; wanted && k < COLUMNS && column + k < step.columns; k += STEP) {
                for (unsigned i = 0; i < STEP / 4; i++)
                    dot = add_dot(dot, weights[n][k / 4 + i], x[m][k / 4 + i]);
                if ((column + k + STEP) % group) continue;
                const unsigned g = (column + k) / group;
                sum += step.x_scales[(x_first + m) * groups + g] *
                       ((const float *)step.weights.scales)[(first + n) * groups + g] * (float)dot;
                dot = 0;
            }
            __syncthreads();
        }
        if (wanted) step.out[(x_first + m) * step.rows + first + n] = sum;
    }
};
