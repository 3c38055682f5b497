#include "daemon/methods.h"
#include "workers/selftest/selftest.h"

struct report {
    struct q_call *call;
    uint64_t failed;
};

static bool add_case(void *context, const struct q_case *result, struct q_error *err) {
    struct report *report = context;
    struct q_writer *row = q_call_begin_row(report->call);
    report->failed += !result->passed;
    q_put_text(row, "case", result->name);
    q_put_text(row, "verdict", q_verdict_names[result->passed ? Q_PASS : Q_FAIL]);
    q_put_real(row, "expected", result->expected);
    q_put_real(row, "found", result->found);
    q_put_real(row, "largest_difference", result->largest_difference);
    q_put_real(row, "tolerance", result->tolerance);
    q_put_array(row, "at");
    q_put_count(row, NULL, result->row);
    q_put_count(row, NULL, result->column);
    q_put_end(row);
    q_put_real(row, "weight_scale", result->weight_scale);
    q_put_real(row, "activation_scale", result->activation_scale);
    q_put_text(row, "refusal", result->refusal);
    return q_call_end_row(report->call, err) &&
           (!report->call->caller->gone || q_fail(err, Q_STOPPED, "the client has gone"));
}

bool q_method_selftest(struct q_call *call, struct q_writer *result, struct q_error *err) {
    struct report report = {call, 0};
    struct q_selftest test = {{.kernels = &call->daemon->kernels}, add_case, &report};
    const bool ok = q_selftest_int4(&test, err) && q_selftest_affine(&test, err);
    q_scratch_free(&test.scratch);
    q_put_text(result, "kernels", call->daemon->kernels.name);
    q_put_count(result, "failed", report.failed);
    return ok && q_call_put_rows(call, result, err);
}
