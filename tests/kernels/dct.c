/* The DCT against its definition, and the vector kernel against the plain one. */
#include <math.h>
#include <stdlib.h>

#include "kernels/floats.h"
#include "tests/support/testing.h"

enum { LINES = Q_DCT_LINES };

static double by_definition(const float *values, size_t stride, size_t length, size_t at,
                            bool back) {
    double sum = 0;
    for (size_t other = 0; other < length; other++) {
        const size_t i = back ? at : other, k = back ? other : at;
        sum += values[other * stride] * sqrt((k ? 2.0 : 1.0) / (double)length) *
               cos(M_PI * (double)((2 * i + 1) * k % (4 * length)) / (2.0 * (double)length));
    }
    return sum;
}

static void check(size_t length, size_t count, bool by_columns, bool back) {
    const size_t size = length * count;
    float *input = calloc(3 * size, sizeof *input), *plain = input + size, *fast = plain + size;
    void *memory = malloc(q_dct_plan_size(length)),
         *room = aligned_alloc(64, q_dct_room_size(length));
    const struct q_dct_plan *plan = q_dct_make_plan(length, memory);
    for (size_t i = 0; i < size; i++)
        input[i] = plain[i] = fast[i] = (float)(q_split_mix(length, i) >> 40) * 0x1p-23F - 1;
    struct q_lines lines = {plain, count, by_columns ? 1 : length, by_columns ? count : 1};
    q_kernels_for(0).dct(plan, &lines, back, room);
    lines.first = fast;
    q_kernels_for(q_cpu_features()).dct(plan, &lines, back, room);
    assert_memory_equal(plain, fast, size * sizeof *fast);
    for (size_t probe = 0; probe < 40; probe++) {
        const size_t line = probe % count * lines.between_lines;
        const size_t at = probe < 2 ? probe * (length - 1) : q_split_mix(7, probe) % length;
        const double expected = by_definition(input + line, lines.between_values, length, at, back);
        if (!(fabs(plain[line + at * lines.between_values] - expected) < 1.5e-6))
            fail_msg("length %zu, %zu lines, value %zu, back %d", length, count, at, back);
    }
    free(input);
    free(memory);
    free(room);
}

static void every_short_length(void **state) {
    (void)state;
    for (size_t length = 2; length < 280; length++)
        for (unsigned way = 0; way < 4; way++)
            check(length, length % 3 ? LINES : 1 + length % LINES, way & 1, way & 2);
}

static void real_lengths_and_large_primes(void **state) {
    (void)state;
    static const size_t lengths[] = {576, 2048, 3599, 4099, 11008, 14336, 50257};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        for (unsigned back = 0; back < 2; back++)
            check(lengths[i], LINES, i % 2, back);
}

static void sifting_matches_the_plain_kernel(void **state) {
    (void)state;
    float values[100], kept[2][100 + Q_KERNEL_SLACK];
    for (size_t count = 0; count < 100; count++) {
        uint8_t bitmaps[2][14] = {0};
        struct q_sifted found[2];
        for (size_t i = 0; i < count; i++)
            values[i] = (float)(q_split_mix(count, i) % 9) - 4;
        for (unsigned fast = 0; fast < 2; fast++)
            found[fast] = q_kernels_for(fast ? q_cpu_features() : 0)
                              .sift(values, count, q_magnitude_bits((float)(count % 3)),
                                    q_magnitude_bits(3), kept[fast], bitmaps[fast]);
        assert_memory_equal(&found[0], &found[1], sizeof *found);
        assert_memory_equal(kept[0], kept[1], found->kept * sizeof **kept);
        assert_memory_equal(bitmaps[0], bitmaps[1], sizeof *bitmaps);
        float back[100];
        assert_int_equal(q_kernels_for(q_cpu_features()).spread(kept[1], bitmaps[1], count, back),
                         found->kept);
        for (size_t i = 0; i < count; i++)
            assert_true(
                back[i] ==
                (fabsf(values[i]) >= (float)(count % 3) && fabsf(values[i]) <= 3 ? values[i] : 0));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_short_length),
                                       cmocka_unit_test(real_lengths_and_large_primes),
                                       cmocka_unit_test(sifting_matches_the_plain_kernel)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
