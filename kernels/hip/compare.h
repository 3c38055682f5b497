/* The sums behind the metrics, in f64. A team is 32 threads at any wave size, which fixes the
 * order of the sums. It takes one bundle. */
#pragma once

#include "kernels/hip/platform.h"

struct Compare {
    static constexpr unsigned THREADS = 128, TEAM = 32, TEAMS = THREADS / TEAM;

    static unsigned blocks(const q_gpu_step &step) {
        return q_gpu_parts(q_gpu_pieces(&step.compare), TEAMS * Q_GPU_BUNDLE);
    }

    template <typename T> Q_DEVICE T total(T value) {
        for (int mask = TEAM / 2; mask; mask /= 2)
            value += __shfl_xor(value, mask);
        return value;
    }

    template <typename T> Q_DEVICE T greater(T a, T b) {
        return b > a ? b : a;
    }

    template <typename T> Q_DEVICE T greatest(T value) {
        for (int mask = TEAM / 2; mask; mask /= 2)
            value = greater(value, __shfl_xor(value, mask));
        return value;
    }

    Q_DEVICE void run(const q_gpu_step &any) {
        const q_compare_step step = any.compare;
        const unsigned pieces = q_gpu_pieces(&step), per_row = pieces / step.rows;
        const unsigned bundle = blockIdx.x * TEAMS + threadIdx.x / TEAM, lane = threadIdx.x % TEAM;
        if (blockIdx.x * TEAMS * Q_GPU_BUNDLE >= pieces) return;

        double ab = 0, bb = 0, signed_d = 0, abs_d = 0, max_abs_d = 0;
        float a_below = -INFINITY, a_max = -INFINITY, b_below = -INFINITY, b_max = -INFINITY;
        int zeros = 0;
        /* A team with nothing to do still goes round, as its wave shuffles together. */
        for (unsigned i = 0; i < Q_GPU_BUNDLE; i++) {
            const unsigned piece = bundle * Q_GPU_BUNDLE + i, row = piece / per_row;
            const unsigned start = piece % per_row * Q_GPU_PIECE;
            const unsigned end =
                start + Q_GPU_PIECE < step.columns ? start + Q_GPU_PIECE : step.columns;
            double aa = 0, dd = 0;
            for (unsigned k = start + lane; piece < pieces && k < end; k += TEAM) {
                const float a = step.a[row * step.columns + k], b = step.b[row * step.columns + k];
                const double wide_a = a, wide_b = b, d = fabs(wide_a - wide_b);
                aa += wide_a * wide_a;
                ab += wide_a * wide_b;
                bb += wide_b * wide_b;
                dd += d * d;
                signed_d += wide_a - wide_b;
                abs_d += d;
                max_abs_d = greater(max_abs_d, d);
                a_below = greater(a_below, -a);
                a_max = greater(a_max, a);
                b_below = greater(b_below, -b);
                b_max = greater(b_max, b);
                zeros += b == 0;
            }
            const q_row_sums sums = {total(aa), total(dd)};
            if (piece < pieces && lane == 0) step.pieces[piece] = sums;
        }
        const q_sums sums = {0,
                             total(ab),
                             total(bb),
                             0,
                             total(abs_d),
                             greatest(max_abs_d),
                             -greatest(a_below),
                             greatest(a_max),
                             -greatest(b_below),
                             greatest(b_max),
                             (uint64_t)total(zeros),
                             total(signed_d)};
        if (bundle * Q_GPU_BUNDLE < pieces && lane == 0) step.bundles[bundle] = sums;
    }
};
