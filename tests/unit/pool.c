#include <stdatomic.h>
#include <unistd.h>

#include "common/threads.h"
#include "tests/support/testing.h"
#include "workers/pool/pool.h"

enum { CHUNKS = 300 };

struct trace {
    uint64_t fail_from, next_commit;
    bool out_of_order;
    atomic_int in_flight, most_in_flight;
    atomic_bool *gate; /* work waits until it is set */
    char letter;
    struct q_buffer *letters;
};

static bool work(void *context, uint64_t chunk, struct q_buffer *held, struct q_scratch *scratch,
                 struct q_error *err) {
    (void)held, (void)scratch;
    struct trace *trace = context;
    const int now = ++trace->in_flight;
    if (now > trace->most_in_flight) trace->most_in_flight = now;
    while (trace->gate && !*trace->gate)
        usleep(100);
    if (chunk % 7 == 0) usleep(300);
    return chunk < trace->fail_from || q_fail(err, Q_IO, "chunk %d", (int)chunk);
}

static bool commit(void *context, uint64_t chunk, struct q_error *err) {
    (void)err;
    struct trace *trace = context;
    trace->out_of_order |= chunk != trace->next_commit++;
    trace->in_flight--;
    if (trace->letters) q_buffer_add(trace->letters, &trace->letter, 1);
    return true;
}

static struct q_pass *begin(struct q_pool *pool, struct trace *trace, uint64_t end, int priority) {
    struct q_error err;
    return q_pass_begin(pool, &(struct q_pass_plan){0, end, priority, trace, work, commit}, &err);
}

static bool finish(struct q_pass *pass, uint64_t *committed, struct q_error *err) {
    const bool ok =
        q_pass_advance(pass, UINT64_MAX, UINT64_MAX, q_seconds_now() + 60, committed, err);
    q_pass_end(pass);
    return ok;
}

static void chunks_commit_in_order_within_the_ring(void **state) {
    (void)state;
    struct q_error err;
    struct q_pool *pool = q_pool_start(5, NULL, &err);
    struct trace trace = {.fail_from = CHUNKS};
    uint64_t committed;
    assert_true(finish(begin(pool, &trace, CHUNKS, 0), &committed, &err));
    assert_int_equal(committed, CHUNKS);
    assert_false(trace.out_of_order);
    assert_in_range(trace.most_in_flight, 2, q_pool_ring_size(pool));
    q_pool_stop(pool);
}

static void the_lowest_failure_is_the_one_reported(void **state) {
    (void)state;
    struct q_error err;
    struct q_pool *pool = q_pool_start(5, NULL, &err);
    struct trace trace = {.fail_from = 70}; /* a slow chunk, so later ones fail first */
    uint64_t committed;
    assert_false(finish(begin(pool, &trace, CHUNKS, 0), &committed, &err));
    assert_string_equal(err.message, "chunk 70");
    assert_true(committed <= 70);
    q_pool_stop(pool);
}

static void an_urgent_pass_goes_first_and_equal_ones_take_turns(void **state) {
    (void)state;
    struct q_error err;
    struct q_pool *pool = q_pool_start(1, NULL, &err);
    struct q_buffer letters = {0};
    atomic_bool gate = false;
    struct trace traces[3];
    struct q_pass *passes[3];
    uint64_t committed;
    for (int i = 0; i < 3; i++) {
        traces[i] =
            (struct trace){.fail_from = 9, .gate = &gate, .letter = "abU"[i], .letters = &letters};
        passes[i] = begin(pool, &traces[i], 3, i == 2);
        assert_true(q_pass_advance(passes[i], 3, 3, 0, &committed, &err));
        while (!traces[0].in_flight)
            usleep(100);
    }
    gate = true;
    for (int i = 0; i < 3; i++)
        assert_true(finish(passes[i], &committed, &err));
    assert_string_equal(letters.data, "aUUUbabab");
    q_buffer_free(&letters);
    q_pool_stop(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_commit_in_order_within_the_ring),
        cmocka_unit_test(the_lowest_failure_is_the_one_reported),
        cmocka_unit_test(an_urgent_pass_goes_first_and_equal_ones_take_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
