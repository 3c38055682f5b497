/* Another version of zstd may refuse an experimental parameter, and would then write other bytes.
 * The linker sends every call that sets one through this file. */
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

#include "lib/codecs/plane.h"
#include "tests/support/testing.h"

static ZSTD_cParameter unknown;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
size_t __real_ZSTD_CCtx_setParameter(ZSTD_CCtx *coder, ZSTD_cParameter parameter, int value);
size_t __wrap_ZSTD_CCtx_setParameter(ZSTD_CCtx *coder, ZSTD_cParameter parameter, int value);

size_t __wrap_ZSTD_CCtx_setParameter(ZSTD_CCtx *coder, ZSTD_cParameter parameter, int value) {
    return __real_ZSTD_CCtx_setParameter(coder, parameter == unknown ? 0 : parameter, value);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void a_refused_parameter_stops_the_coding(void **state) {
    (void)state;
    const uint8_t bytes[256] = {1};
    uint8_t coded[2 * sizeof bytes], *end = coded;
    struct q_scratch scratch = {0};
    struct q_error err;
    assert_true(q_plane_encode(bytes, sizeof bytes, Q_PLANE_MATCHES, &end, &scratch, &err));
    unknown = ZSTD_c_literalCompressionMode;
    end = coded;
    assert_false(q_plane_encode(bytes, sizeof bytes, Q_PLANE_MATCHES, &end, &scratch, &err));
    assert_int_equal(err.code, Q_UNSUPPORTED);
    q_scratch_free(&scratch);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_refused_parameter_stops_the_coding)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
