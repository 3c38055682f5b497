#include "workers/judge/assess.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "workers/gpu/devices.h"
#include "workers/judge/diagnose.h"

static void set_sizes(struct q_result *result, const struct q_item *item, uint64_t encoded_bytes) {
    struct q_metrics *metrics = &result->metrics;
    metrics->elements = (double)result->tensor->elements;
    metrics->source_bytes = (double)q_tensor_plain_bytes(result->tensor);
    if (!item->candidate && !q_item_has_data(item)) return;
    const struct q_tensor *holder = item->candidate ? item->candidate : item->reference;
    result->codec = q_coding_label(item->coding.codec ? &item->coding : &holder->coding);
    metrics->stored_bytes = (double)(item->coding.codec ? encoded_bytes : holder->stored_bytes);
    if (item->tied_head && item->tied_head != holder) metrics->stored_bytes = 0;
    metrics->bits_per_weight = 8 * metrics->stored_bytes / (double)holder->elements;
}

double q_cosine_of(const struct q_sums *sums) {
    if (sums->max_abs_d == 0) return 1;
    if (sums->aa == 0 || sums->bb == 0) return 0;
    const double cosine = sums->ab / (sqrt(sums->aa) * sqrt(sums->bb));
    return cosine > 1 ? 1 : cosine < -1 ? -1 : cosine;
}

static void set_differences(struct q_metrics *metrics, const struct q_findings *found) {
    const struct q_sums *sums = &found->sums;
    if (found->compared || !found->mismatched) metrics->cosine = q_cosine_of(sums);
    if (!found->compared) return;
    metrics->mse = sums->dd / (double)found->compared;
    metrics->relative_mse = sums->dd / sums->aa;
    metrics->snr_db = -10 * log10(metrics->relative_mse);
    metrics->max_abs_error = sums->max_abs_d;
    metrics->mean_abs_error = sums->abs_d / (double)found->compared;
    metrics->matmul_relative_error = sqrt(found->products.dd / found->products.aa);
    metrics->gain = sums->ab / sums->aa;
    metrics->worst_row = (double)found->worst.row;
    if (sums->aa > 0) metrics->worst_row_relative_mse = found->worst.relative_mse;
    metrics->reference_min = sums->a_min;
    metrics->reference_max = sums->a_max;
}

static struct q_label device_label(unsigned device) {
    if (device == Q_ON_CPU) return (struct q_label){.text = "cpu"};
    return device == Q_ON_SEVERAL ? (struct q_label){.text = "mixed"}
                                  : q_gpu_label(device - Q_ON_GPU);
}

static void apply_gates(struct q_result *result, const struct q_request *request) {
    char detail[sizeof result->detail];
    result->own_verdict = result->verdict;
    if (result->verdict != Q_FAIL &&
        q_breaks_gate(&result->metrics, request, detail, sizeof detail)) {
        result->own_detail_at = strlen(detail);
        strncat(detail, result->detail, sizeof detail - result->own_detail_at - 1);
        memcpy(result->detail, detail, sizeof detail);
        result->verdict = Q_FAIL;
    }
    if (request->strict && result->verdict == Q_WARN) result->verdict = Q_FAIL;
}

void q_result_of(struct q_result *result, const struct q_item *item,
                 const struct q_item_total *total, const struct q_opinion *opinion,
                 const struct q_request *request) {
    const struct q_tensor *subject = item->tied_head ? item->tied_head : q_item_subject(item);
#define Q_METRIC_UNDEFINED(name) .name = NAN,
    *result = (struct q_result){.file = subject         ? subject->file->name
                                        : item->damaged ? item->damaged->name
                                                        : item->objection->file,
                                .tensor = subject && subject->name ? subject : NULL,
                                .device = device_label(total->device),
                                .metrics = {Q_METRICS(Q_METRIC_UNDEFINED)}};
    if (result->tensor) set_sizes(result, item, total->stored_bytes);
    if (result->tensor && q_item_has_data(item) && !*total->damage) {
        const struct q_findings *found = &total->measure.findings;
        result->metrics.candidate_min = found->sums.b_min;
        result->metrics.candidate_max = found->sums.b_max;
        result->metrics.non_finite = (double)found->non_finite;
        result->metrics.zeros = (double)found->sums.b_zeros;
        if (item->reference) set_differences(&result->metrics, found);
        result->bands =
            q_measure_profile(&total->measure, q_tensor_geometry(result->tensor), result->profile);
    }
    q_diagnose(result, item, total, opinion, request);
    apply_gates(result, request);
}
