#include "kernels/c/reference.h"
#include "kernels/codes.h"
#include "kernels/floats.h"

enum { N = Q_TQ_VECTOR };

void q_tq_encode_c(const float *values, size_t vectors, unsigned bits, uint8_t *blocks) {
    const struct q_tq_tables *tables = q_tq_tables();
    for (; vectors; vectors--, values += N, blocks += q_tq_block_size(bits)) {
        float squares = 0;
        for (size_t j = 0; j < N; j++)
            squares += values[j] * values[j];
        const float length = sqrtf(squares), inverse = 1 / length;
        memset(blocks, 0, q_tq_block_size(bits));
        if (length < Q_TQ_SHORTEST) continue;
        memcpy(blocks, &length, sizeof length);
        for (size_t i = 0; i < N; i++) {
            float turned = 0;
            for (size_t j = 0; j < N; j++)
                turned += tables->rotation[i][j] * values[j] * inverse;
            unsigned code = 0;
            for (unsigned k = 0; k + 1 < 1U << bits; k++)
                code += turned > tables->borders[bits][k];
            q_code_put(blocks + sizeof length, i, bits, code);
        }
    }
}

void q_tq_decode_c(const uint8_t *blocks, size_t vectors, unsigned bits, float *values) {
    const struct q_tq_tables *tables = q_tq_tables();
    for (; vectors; vectors--, values += N, blocks += q_tq_block_size(bits)) {
        const float length = q_float_at(Q_FLOAT_F32, blocks, 0);
        float levels[N];
        for (size_t j = 0; j < N; j++)
            levels[j] = tables->levels[bits][q_code_at(blocks + sizeof length, j, bits)];
        for (size_t i = 0; i < N; i++) {
            float sum = 0;
            for (size_t j = 0; j < N; j++)
                sum += tables->transposed[i][j] * levels[j];
            values[i] = fabsf(length) < Q_TQ_SHORTEST ? 0 : sum * length;
        }
    }
}

void q_install_turboquant_c(struct q_kernels *kernels) {
    kernels->tq_encode = q_tq_encode_c;
    kernels->tq_decode = q_tq_decode_c;
}
