/* Stamps out a file's `compare`, `compare_close` and `survey` bodies for every type, and the
 * function that puts them in the table. */
#pragma once

#include "kernels/floats.h"

#define Q_DEFINE_PAIRED(body, a_type, b_type)                                                      \
    static void body##_##a_type##_##b_type(const void *a, const void *b, size_t rows,              \
                                           size_t columns, struct q_sums *sums,                    \
                                           struct q_row_sums *row_sums) {                          \
        body(Q_FLOAT_##a_type, Q_FLOAT_##b_type, a, b, rows, columns, sums, row_sums);             \
    }
#define Q_DEFINE_COMPARE(a_type, b_type)                                                           \
    Q_DEFINE_PAIRED(compare, a_type, b_type)                                                       \
    Q_DEFINE_PAIRED(compare_close, a_type, b_type)
#define Q_DEFINE_SURVEY(type)                                                                      \
    static void survey_##type(const void *values, size_t count, struct q_sums *sums) {             \
        survey(Q_FLOAT_##type, values, count, sums);                                               \
    }
#define Q_INSTALL_COMPARE(a_type, b_type)                                                          \
    kernels->compare[Q_FLOAT_##a_type][Q_FLOAT_##b_type] = compare_##a_type##_##b_type;            \
    kernels->compare_close[Q_FLOAT_##a_type][Q_FLOAT_##b_type] = compare_close_##a_type##_##b_type;
#define Q_INSTALL_SURVEY(type) kernels->survey[Q_FLOAT_##type] = survey_##type;

#define Q_DEFINE_COMPARE_TABLE(install)                                                            \
    Q_EACH_FLOAT_PAIR(Q_DEFINE_COMPARE)                                                            \
    Q_EACH_FLOAT(Q_DEFINE_SURVEY)                                                                  \
    void install(struct q_kernels *kernels) {                                                      \
        Q_EACH_FLOAT_PAIR(Q_INSTALL_COMPARE)                                                       \
        Q_EACH_FLOAT(Q_INSTALL_SURVEY)                                                             \
    }
