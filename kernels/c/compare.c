/* This file sets the order of the sums: element i of a row goes to lane i % LANES, and the lanes
 * are added pairwise. */
#include "kernels/c/reference.h"
#include "kernels/compare_table.h"
#include "kernels/sums.h"

enum { LANES = 4, SURVEY_LANES = 16 };

static double total(const double lanes[LANES]) {
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

Q_SPECIALISED void compare(enum q_float a_type, enum q_float b_type, const void *a_values,
                           const void *b_values, size_t rows, size_t columns, struct q_sums *out,
                           struct q_row_sums *row_sums) {
    struct q_sums sums = q_sums_of_nothing();
    double ab[LANES] = {0}, bb[LANES] = {0}, abs_d[LANES] = {0};
    for (size_t row = 0; row < rows; row++) {
        double aa[LANES] = {0}, dd[LANES] = {0};
        for (size_t i = 0; i < columns; i++) {
            const double a = q_float_at(a_type, a_values, row * columns + i);
            const double b = q_float_at(b_type, b_values, row * columns + i);
            const double d = fabs(a - b);
            aa[i % LANES] += a * a;
            ab[i % LANES] += a * b;
            bb[i % LANES] += b * b;
            dd[i % LANES] += d * d;
            abs_d[i % LANES] += d;
            sums.max_abs_d = q_greater(sums.max_abs_d, d);
            sums.a_min = q_lesser(sums.a_min, a);
            sums.a_max = q_greater(sums.a_max, a);
            sums.b_min = q_lesser(sums.b_min, b);
            sums.b_max = q_greater(sums.b_max, b);
            sums.b_zeros += b == 0;
        }
        row_sums[row] = (struct q_row_sums){total(aa), total(dd)};
        sums.aa += row_sums[row].aa;
        sums.dd += row_sums[row].dd;
    }
    sums.ab = total(ab);
    sums.bb = total(bb);
    sums.abs_d = total(abs_d);
    *out = sums;
}

Q_SPECIALISED void survey(enum q_float type, const void *values, size_t count, struct q_sums *out) {
    double squares[SURVEY_LANES] = {0}, least = INFINITY, most = -INFINITY;
    uint64_t zeros = 0;
    for (size_t i = 0; i < count; i++) {
        const double value = q_float_at(type, values, i);
        squares[i % SURVEY_LANES] += value * value;
        least = q_lesser(least, value);
        most = q_greater(most, value);
        zeros += value == 0;
    }
    for (size_t i = 0; i < LANES; i++)
        squares[i] = (squares[i] + squares[i + 4]) + (squares[i + 8] + squares[i + 12]);
    *out = q_sums_of_equals(total(squares), least, most, zeros);
}

Q_DEFINE_COMPARE_TABLE(q_install_compare_c)
