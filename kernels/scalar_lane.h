/* The lane of fit.h as one float: in plain C, and for one GPU thread. */
#pragma once

#include "kernels/floats.h"

typedef float lane;

Q_INLINE lane splat(float value) {
    return value;
}

Q_INLINE lane smaller(lane a, lane b) {
    return a < b ? a : b;
}

Q_INLINE lane larger(lane a, lane b) {
    return a > b ? a : b;
}

Q_INLINE lane if_less(lane a, lane b, lane then, lane otherwise) {
    return a < b ? then : otherwise;
}

#define fused fmaf
#define nearest rintf
#define truncated truncf
#define stored q_float_rounded
#include "kernels/fit.h"

Q_INLINE unsigned code_of(const struct q_grid *grid, float value, float scale, float bias) {
    const float top = (float)((1U << grid->bits) - 1), zero = grid->symmetric ? (top + 1) / 2 : 0;
    float exact = (value - bias) / scale;
    /* compressed-tensors divides in the model's dtype. */
    if (grid->plain && grid->symmetric) exact = stored(grid->storage, exact);
    return (unsigned)clamp(nearest(exact) + zero, 0, top);
}
