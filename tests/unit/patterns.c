/* A name is tried against a few patterns, however many there are. */
#include "workers/plan/patterns.h"

#include "tests/support/testing.h"

enum { COUNT = 10000 };

struct tally {
    size_t sharers[3 * COUNT]; /* the patterns of each key */
    size_t tried;
};

static void add_tried(void *context, size_t key) {
    struct tally *tally = context;
    tally->tried += tally->sharers[key];
}

static void try_numbered(const char *before, const char *after) {
    struct q_error err;
    struct q_arena arena = {0};
    struct q_json *entries = q_arena_alloc(&arena, COUNT, sizeof *entries, &err);
    for (size_t i = 0; i < COUNT; i++) {
        entries[i].text = q_arena_printf(&arena, &err, "%s%zu%s", before, i, after);
        if (i) entries[i - 1].next = &entries[i];
    }
    const struct q_json list = {.first = entries, .count = COUNT};
    struct q_patterns patterns;
    assert_true(q_patterns_index(&patterns, &list, NULL, &arena, &err));
    struct tally *tally = q_arena_alloc(&arena, 1, sizeof *tally, &err);
    for (size_t i = 0; i < COUNT; i++)
        tally->sharers[patterns.all[i].key]++;
    for (size_t i = 0; i < COUNT; i++) {
        const struct q_tensor tensor = {
            .name = q_arena_printf(&arena, &err, "model.layers.%zu.weight", i)};
        assert_ptr_equal(q_patterns_find(&patterns, &tensor), &entries[i]);
        q_patterns_visit_keys(&patterns, tensor.name, add_tried, tally);
    }
    assert_in_range(tally->tried, COUNT, 2 * COUNT);
    q_arena_free(&arena);
}

static void a_pattern_for_each_name(void **state) {
    (void)state;
    try_numbered("model.layers.", ".weight");
    try_numbered("model.layers.", ".*");
    try_numbered("*.", ".weight");
    try_numbered("model.layer?.", ".*weight");
    try_numbered("[a-z]odel\\.layers.", ".weight");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_pattern_for_each_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
