#include "common/text.h"
#include "common/json_write.h"
#include "common/numbers.h"
#include "tests/support/testing.h"

static void bad_bytes_are_replaced_and_controls_spelt_out(void **state) {
    (void)state;
    struct q_buffer out = {0};
    const char raw[] = "a\0\xc3\xa9\xc0\x80\xed\xa0\x80\xe2\x82";
    q_add_clean(&out, raw, sizeof raw - 1);
    assert_string_equal(out.data, "a\u2400\u00e9\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD");
    q_buffer_clear(&out);
    q_add_printable(&out, "\033[2J\n\xc2\x9b\xe2\x80\xa8\xff\u91cd");
    assert_string_equal(out.data, "\\x1b[2J\\x0a\\x9b\\u2028\\xff\u91cd");
    q_buffer_free(&out);
}

static void labels_round_and_carry(void **state) {
    (void)state;
    assert_string_equal(q_size_label(999).text, "999 B");
    assert_string_equal(q_size_label(999999).text, "1.0 MB");
    assert_string_equal(q_size_label(UINT64_MAX).text, "18.4 EB");
    assert_string_equal(q_count_label(1234567).text, "1,234,567");
    assert_string_equal(q_time_label(125).text, "2m 05s");
    assert_string_equal(q_time_label(36000).text, "10h 00m");
}

static void json_survives_a_trip_through_the_tree(void **state) {
    (void)state;
    const char text[] =
        "{\"a\":[1,-2.5e300,true,null,\"\\n\\\"\"],\"\":{},\"n\":18446744073709551615}";
    struct q_arena arena = {0};
    struct q_error err;
    struct q_writer writer;
    q_writer_open(&writer);
    q_put_tree(&writer, NULL, q_json_parse(text, strlen(text), &arena, &err));
    assert_string_equal(writer.text.data, text);
    for (size_t length = 0; length < strlen(text); length++)
        assert_null(q_json_parse(text, length, &arena, &err));
    q_writer_close(&writer);
    q_arena_free(&arena);
}

static void json_that_is_too_deep_or_has_a_tail_is_refused(void **state) {
    (void)state;
    char deep[1000];
    struct q_arena arena = {0};
    struct q_error err;
    memset(deep, '[', sizeof deep);
    assert_null(q_json_parse(deep, sizeof deep, &arena, &err));
    assert_non_null(strstr(err.message, "nested"));
    assert_null(q_json_parse("{} x", 4, &arena, &err));
    assert_non_null(q_json_parse("\xef\xbb\xbf{} \r\n\0", 9, &arena, &err));
    q_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_bytes_are_replaced_and_controls_spelt_out),
        cmocka_unit_test(labels_round_and_carry),
        cmocka_unit_test(json_survives_a_trip_through_the_tree),
        cmocka_unit_test(json_that_is_too_deep_or_has_a_tail_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
