#include "workers/gpu/steps.h"

#include "common/numbers.h"
#include "kernels/sums.h"

static struct q_operand on_device(const struct q_batch *batch, struct q_operand operand) {
    operand.data = q_batch_on_device(batch, operand.data);
    operand.scales = q_batch_on_device(batch, operand.scales);
    operand.offsets = q_batch_on_device(batch, operand.offsets);
    operand.table = q_batch_on_device(batch, operand.table);
    return operand;
}

float *q_steps_expand(struct q_batch *batch, enum q_gpu_stage stage, struct q_operand from,
                      size_t count) {
    if (from.form == Q_FORM_FLOATS && from.type == Q_FLOAT_F32)
        return q_batch_on_device(batch, from.data);
    float *values = q_batch_work(batch, count);
    union q_gpu_step *step = values ? q_batch_add(batch, stage) : NULL;
    if (!step) return NULL;
    step->expand = (struct q_expand_step){on_device(batch, from), values, (unsigned)count};
    return values;
}

bool q_steps_search(struct q_batch *batch, const uint8_t *phases, size_t count,
                    struct q_searched *searched) {
    *searched = (struct q_searched){q_batch_copy_in(batch, phases, count),
                                    q_batch_take(batch, Q_OUTPUT, count)};
    union q_gpu_step *step =
        searched->phases && searched->classes ? q_batch_add(batch, Q_GPU_SEARCH) : NULL;
    if (!step) return false;
    step->search =
        (struct q_search_step){q_batch_on_device(batch, searched->phases),
                               q_batch_on_device(batch, searched->classes), (unsigned)count};
    return true;
}

static bool widen(struct q_batch *batch, struct q_gpu_values *values) {
    if (values->stored.scales) q_dtype_as_float(values->about.dtype, &values->stored.rounding);
    values->wide = q_steps_expand(batch, Q_GPU_WIDEN, values->stored, values->about.count);
    return values->wide != NULL;
}

static bool load_table(struct q_batch *batch, struct q_operand *operand, enum q_dtype dtype) {
    operand->form = Q_FORM_BYTES;
    operand->table = q_batch_copy_in(batch, q_dtype_table(dtype), 256 * sizeof(float));
    return operand->table != NULL;
}

bool q_steps_load(struct q_batch *batch, struct q_gpu_values *values) {
    const struct q_values *about = &values->about;
    struct q_operand *stored = &values->stored;
    *stored = (struct q_operand){
        .data = q_batch_copy_in(batch, about->data, q_dtype_bytes(about->dtype, about->count))};
    return stored->data &&
           (q_dtype_as_float(about->dtype, &stored->type) ||
            load_table(batch, stored, about->dtype)) &&
           widen(batch, values);
}

static bool copy_packed(struct q_batch *batch, const struct q_packed *packed,
                        struct q_operand *operand) {
    const size_t count = packed->rows * packed->columns;
    const size_t per_group = count / packed->group * sizeof(float);
    *operand = (struct q_operand){
        .form = packed->zero_points ? Q_FORM_ZERO_POINT : Q_FORM_AFFINE,
        .bits = packed->bits,
        .group = packed->group,
        .data = q_batch_copy_in(batch, packed->codes, count * packed->bits / 8),
        .scales = q_batch_copy_in(batch, packed->scales, per_group),
        .offsets = packed->offsets ? q_batch_copy_in(batch, packed->offsets, per_group) : NULL};
    return operand->data && operand->scales && !operand->offsets == !packed->offsets;
}

bool q_steps_load_packed(struct q_batch *batch, struct q_gpu_values *values) {
    return copy_packed(batch, values->about.packed, &values->stored) && widen(batch, values);
}

bool q_steps_load_scaled(struct q_batch *batch, struct q_gpu_values *values,
                         const struct q_packed *scaled, enum q_dtype codes) {
    return copy_packed(batch, scaled, &values->stored) &&
           load_table(batch, &values->stored, codes) && widen(batch, values);
}

bool q_steps_compare(struct q_batch *batch, const float *a, const float *b, size_t rows,
                     size_t columns, struct q_compare_step *comparison) {
    *comparison = (struct q_compare_step){a, b, (unsigned)rows, (unsigned)columns};
    const unsigned pieces = q_gpu_pieces(comparison);
    comparison->pieces = q_batch_take(batch, Q_OUTPUT, pieces * sizeof(struct q_row_sums));
    comparison->bundles =
        q_batch_take(batch, Q_OUTPUT, q_gpu_parts(pieces, Q_GPU_BUNDLE) * sizeof(struct q_sums));
    union q_gpu_step *step = q_batch_add(batch, Q_GPU_COMPARE);
    if (!comparison->pieces || !comparison->bundles || !step) return false;
    step->compare = *comparison;
    step->compare.pieces = q_batch_on_device(batch, comparison->pieces);
    step->compare.bundles = q_batch_on_device(batch, comparison->bundles);
    return true;
}

static struct q_row_sums add_pieces(const struct q_row_sums *pieces, size_t count) {
    struct q_row_sums total = {0};
    for (size_t i = 0; i < count; i++) {
        total.aa += pieces[i].aa;
        total.dd += pieces[i].dd;
    }
    return total;
}

struct q_row_sums q_compared_row(const struct q_compare_step *comparison, size_t row) {
    const size_t per_row = q_gpu_parts(comparison->columns, Q_GPU_PIECE);
    return add_pieces(comparison->pieces + row * per_row, per_row);
}

struct q_sums q_compared_bundles(const struct q_compare_step *comparison, size_t *bundle,
                                 size_t least, size_t *count) {
    const size_t pieces = q_gpu_pieces(comparison), per_row = pieces / comparison->rows;
    struct q_sums sums = q_sums_of_nothing();
    for (*count = 0; *count < least && *bundle * Q_GPU_BUNDLE < pieces; ++*bundle) {
        q_sums_add(&sums, &comparison->bundles[*bundle]);
        for (size_t i = *bundle * Q_GPU_BUNDLE; i < q_min(pieces, (*bundle + 1) * Q_GPU_BUNDLE);
             i++) {
            sums.aa += comparison->pieces[i].aa;
            sums.dd += comparison->pieces[i].dd;
            *count += q_min(Q_GPU_PIECE, comparison->columns - i % per_row * Q_GPU_PIECE);
        }
    }
    return sums;
}

struct q_sums q_compared_sums(const struct q_compare_step *comparison) {
    const unsigned pieces = q_gpu_pieces(comparison);
    struct q_sums sums = q_sums_of_nothing();
    for (unsigned i = 0; i < q_gpu_parts(pieces, Q_GPU_BUNDLE); i++)
        q_sums_add(&sums, &comparison->bundles[i]);
    const struct q_row_sums rows = add_pieces(comparison->pieces, pieces);
    sums.aa = rows.aa;
    sums.dd = rows.dd;
    /* The three are summed in different orders, but equal values must have a gain of exactly 1. */
    if (sums.dd == 0) sums.ab = sums.bb = sums.aa;
    return sums;
}

/* The activations have the host's addresses. */
static const float *add_product(struct q_batch *batch, enum q_gpu_stage stage,
                                struct q_matmul_step product) {
    float *out = q_batch_take(batch, Q_OUTPUT, sizeof *out * product.x_rows * product.rows);
    union q_gpu_step *step = out && product.x ? q_batch_add(batch, stage) : NULL;
    if (!step) return NULL;
    product.x = q_batch_on_device(batch, product.x);
    product.x_scales = q_batch_on_device(batch, product.x_scales);
    product.out = q_batch_on_device(batch, out);
    step->matmul = product;
    return out;
}

const float *q_steps_multiply_packed(struct q_batch *batch, const struct q_packed *weights,
                                     const float *x, size_t x_rows) {
    const size_t count = x_rows * weights->columns, groups = count / weights->group;
    struct q_matmul_step product = {.rows = (unsigned)weights->rows,
                                    .columns = (unsigned)weights->columns,
                                    .x_rows = (unsigned)x_rows};
    if (!copy_packed(batch, weights, &product.weights)) return NULL;
    product.weights = on_device(batch, product.weights);
    if (!weights->zero_points) {
        product.x = q_batch_copy_in(batch, x, count * sizeof *x);
        return add_product(batch, Q_GPU_MATMUL, product);
    }
    const struct q_activations rounded = {
        q_batch_take(batch, Q_INPUT, count), q_batch_take(batch, Q_INPUT, groups * sizeof(float)),
        q_batch_take(batch, Q_INPUT, groups * sizeof(int32_t)), x_rows};
    if (!rounded.codes || !rounded.scales || !rounded.sums) return NULL;
    q_quantize_activations(x, weights->columns, weights->group, &rounded);
    product.x = rounded.codes;
    product.x_scales = rounded.scales;
    return add_product(batch, Q_GPU_MATMUL_INT4, product);
}

const float *q_steps_multiply(struct q_batch *batch, const float *weights, size_t rows,
                              size_t columns, const float *x, size_t x_rows) {
    return add_product(
        batch, Q_GPU_MATMUL,
        (struct q_matmul_step){.weights.data = weights,
                               .x = q_batch_copy_in(batch, x, x_rows * columns * sizeof *x),
                               .rows = (unsigned)rows,
                               .columns = (unsigned)columns,
                               .x_rows = (unsigned)x_rows});
}
