#include "workers/jobs/products.h"

#include "kernels/floats.h"
#include "workers/formats/quantized.h"

enum { ACTIVATION_ROWS = 4, INT4_STEP = 32 };

bool q_multiply_packed(const struct q_packed *weights, const float *x, size_t x_rows, float *out,
                       struct q_scratch *scratch, struct q_error *err) {
    const unsigned bits = weights->bits, group = weights->group;
    if (!x_rows || !weights->rows || !weights->columns)
        return q_fail(err, Q_INVALID, "a matrix has no rows or columns");
    if (bits < 2 || bits > 8 || (weights->zero_points && bits != 4))
        return q_fail(err, Q_INVALID, "no kernel takes %u bits", bits);
    if (!group || group % (weights->zero_points ? INT4_STEP : 8) || weights->columns % group)
        return q_fail(err, Q_INVALID, "no kernel takes groups of %u in rows of %zu", group,
                      weights->columns);
    if (!weights->zero_points) {
        scratch->kernels->matmul_affine(weights, x, x_rows, out);
        return true;
    }
    const size_t count = x_rows * weights->columns, groups = count / group,
                 panel = q_matmul_int4_room(weights);
    char *room = q_scratch_room(scratch, Q_ROOM_THIRD,
                                panel + count + groups * (sizeof(float) + sizeof(int32_t)), err);
    if (!room) return false;
    float *scales = (float *)(room + panel + count);
    const struct q_activations activations = {(int8_t *)room + panel, scales,
                                              (int32_t *)(scales + groups), x_rows};
    q_quantize_activations(x, weights->columns, group, &activations);
    scratch->kernels->matmul_int4(weights, &activations, room, out);
    return true;
}

/* Zero points that the int4 kernel cannot take become biases. */
static void suit_kernels(struct q_packed *packed) {
    const size_t groups = packed->rows * packed->columns / packed->group;
    bool int4 = packed->bits == 4 && packed->group % INT4_STEP == 0;
    for (size_t g = 0; g < groups; g++)
        int4 = int4 && packed->offsets[g] == 8;
    if (!packed->zero_points || int4) return;
    for (size_t g = 0; g < groups; g++)
        ((float *)packed->offsets)[g] *= -packed->scales[g];
    packed->zero_points = false;
}

static bool multiply_values(const struct q_values *values, const float *x, float *out,
                            struct q_scratch *scratch, struct q_error *err) {
    float *wide = q_scratch_room(scratch, Q_ROOM_FIRST, values->count * sizeof *wide, err);
    if (!wide) return false;
    q_dtype_widen(scratch->kernels, values->dtype, values->data, values->count, wide);
    scratch->kernels->matmul_f32(wide, values->count / values->columns, values->columns, x,
                                 ACTIVATION_ROWS, out);
    return true;
}

bool q_measure_products(struct q_chunk chunk, const struct q_values *a, const struct q_values *b,
                        struct q_row_sums *products, struct q_scratch *scratch,
                        struct q_error *err) {
    const struct q_item *item = chunk.item;
    const uint64_t columns = q_tensor_columns(item->reference);
    if (item->reference->rank < 2 || q_dtypes[a->dtype].family != Q_REAL || item->step % columns)
        return true;
    struct q_packed packed;
    if (!q_tensor_read_packed(item->candidate, chunk.first, chunk.count, &packed, scratch, err))
        return false;
    const size_t inputs = ACTIVATION_ROWS * columns,
                 outputs = ACTIVATION_ROWS * (chunk.count / columns);
    float *x = q_scratch_room(scratch, Q_ROOM_SECOND, (inputs + 2 * outputs) * sizeof *x, err);
    if (!x) return false;
    float *expected = x + inputs, *found = expected + outputs;
    for (size_t i = 0; i < inputs; i++)
        x[i] = (float)(q_split_mix(0, i) >> 40) * 0x1p-23F - 1;
    if (packed.codes) suit_kernels(&packed);
    if (!multiply_values(a, x, expected, scratch, err) ||
        !(packed.codes ? q_multiply_packed(&packed, x, ACTIVATION_ROWS, found, scratch, err)
                       : multiply_values(b, x, found, scratch, err)))
        return false;
    for (size_t i = 0; i < outputs; i++) {
        const double reference = expected[i], difference = reference - found[i];
        products->aa += reference * reference;
        products->dd += difference * difference;
    }
    return true;
}
