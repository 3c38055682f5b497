#include "kernels/c/reference.h"
#include "kernels/floats.h"

#define DEFINE(type)                                                                               \
    static void widen_##type(const void *values, size_t count, float *out) {                       \
        for (size_t i = 0; i < count; i++)                                                         \
            out[i] = q_float_at(Q_FLOAT_##type, values, i);                                        \
    }                                                                                              \
    static void narrow_##type(const float *values, size_t count, void *out) {                      \
        for (size_t i = 0; i < count; i++)                                                         \
            q_float_put(Q_FLOAT_##type, out, i, values[i]);                                        \
    }
Q_EACH_FLOAT(DEFINE)

void q_install_convert_c(struct q_kernels *kernels) {
#define INSTALL(type)                                                                              \
    kernels->widen[Q_FLOAT_##type] = widen_##type;                                                 \
    kernels->narrow[Q_FLOAT_##type] = narrow_##type;
    Q_EACH_FLOAT(INSTALL)
}
