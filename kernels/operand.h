/* Values as they are stored, in the forms that a GPU reads. Every pointer is aligned. */
#pragma once

#include "kernels/codes.h"
#include "kernels/floats.h"

enum q_form {
    Q_FORM_FLOATS,
    Q_FORM_BYTES,     /* table[byte], times a scale if there are scales: FP8 and int8 */
    Q_FORM_AFFINE,    /* code * scale + offset */
    Q_FORM_ZERO_POINT /* (code - offset) * scale; with no offsets, the middle code is zero */
};

struct q_operand {
    enum q_form form;
    enum q_float type;     /* of the floats, or of the scales and offsets */
    enum q_float rounding; /* of each value */
    unsigned bits, group;
    const void *data, *scales, *offsets;
    const float *table;
};

Q_INLINE float q_aligned_float_at(enum q_float type, const void *values, unsigned index) {
    if (type == Q_FLOAT_F32) return ((const float *)values)[index];
    const uint32_t bits = ((const uint16_t *)values)[index];
    return type == Q_FLOAT_F16 ? q_from_f16(bits) : q_float_from_bits(bits << 16);
}

Q_INLINE float q_operand_unrounded(const struct q_operand *operand, unsigned index) {
    const uint8_t *bytes = (const uint8_t *)operand->data;
    if (operand->form == Q_FORM_FLOATS) return q_aligned_float_at(operand->type, bytes, index);
    if (!operand->scales) return operand->table[bytes[index]];
    const unsigned group = index / operand->group;
    const float scale = q_aligned_float_at(operand->type, operand->scales, group);
    if (operand->form == Q_FORM_BYTES) return operand->table[bytes[index]] * scale;
    const float code = (float)q_code_at(bytes, index, operand->bits);
    const float offset = operand->offsets
                             ? q_aligned_float_at(operand->type, operand->offsets, group)
                             : (float)(1U << (operand->bits - 1));
    return operand->form == Q_FORM_AFFINE ? code * scale + offset : (code - offset) * scale;
}

Q_INLINE float q_operand_at(const struct q_operand *operand, unsigned index) {
    return q_float_rounded(operand->rounding, q_operand_unrounded(operand, index));
}
