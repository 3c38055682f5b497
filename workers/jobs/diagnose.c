#include "workers/jobs/diagnose.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "workers/codecs/hct.h"

/* Relative MSE. Two-bit codecs leave about 0.2, and even one bit leaves only 0.36. */
static const double MORE_THAN_TWO_BITS_LOSE = 0.25, MORE_THAN_ANY_CODEC_LOSES = 0.5;

Q_PRINTF(4)
static void conclude(struct q_result *result, enum q_verdict verdict, const char *diagnosis,
                     const char *format, ...) {
    result->verdict = verdict;
    result->diagnosis = diagnosis;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result->detail, sizeof result->detail, format, arguments);
    va_end(arguments);
}

static void conclude_misshapen(struct q_result *result, const struct q_item *item) {
    struct q_buffer expected = {0}, found = {0};
    q_add_shape(&expected, item->reference);
    q_add_shape(&found, item->candidate);
    conclude(result, Q_FAIL, "shape_mismatch", "the reference is %s %s, but the candidate is %s %s",
             q_dtypes[item->reference->coding.dtype].name, q_buffer_text(&expected),
             q_dtypes[item->candidate->coding.dtype].name, q_buffer_text(&found));
    q_buffer_free(&expected);
    q_buffer_free(&found);
}

static void conclude_foregone(struct q_result *result, const struct q_item *item,
                              const struct q_request *request) {
    const struct q_model_file *file = item->damaged;
    const char *fault = !file         ? "the candidate has no tensor of this name"
                        : file->fault ? file->fault
                                      : file->flaw;
    if (item->foregone == Q_KNOWN_EXTRA)
        conclude(result, Q_WARN, "extra", "the reference has no tensor of this name");
    else if (item->foregone == Q_KNOWN_MISSHAPEN)
        conclude_misshapen(result, item);
    else if (item->foregone == Q_KNOWN_MISSING)
        conclude(result, request->partial && result->tensor ? Q_WARN : Q_FAIL, "missing", "%s",
                 fault);
    else
        conclude(result, Q_FAIL, "corrupt", "%s", fault);
}

static bool breaks_gate(struct q_result *result, const struct q_request *request) {
    const struct q_metrics *metrics = &result->metrics;
    const struct {
        const char *name, *relation;
        double value;
    } gates[Q_GATES] = {{"cosine", "below --min-cosine", metrics->cosine},
                        {"MSE", "above --max-mse", metrics->mse},
                        {"relative MSE", "above --max-relative-mse", metrics->relative_mse},
                        {"the largest error", "above --max-abs-error", metrics->max_abs_error}};
    for (enum q_gate gate = 0; gate < Q_GATES; gate++) {
        const double limit = request->gates[gate], value = gates[gate].value;
        if (isnan(limit) || (gate == Q_MIN_COSINE ? value >= limit : value <= limit)) continue;
        conclude(result, Q_FAIL, "noise", "%s %.9g is %s %.9g", gates[gate].name, value,
                 gates[gate].relation, limit);
        return true;
    }
    return false;
}

/* Dropping coefficients can lose more than any quantizer: at the least retention, the cosine of
 * Gaussian weights is 0.53. */
static bool is_thinned_spectrum(const struct q_item *item, const struct q_metrics *metrics) {
    const struct q_coding *coding = item->candidate ? &item->candidate->coding : &item->coding;
    return coding->codec == &q_codec_hct_spectral && metrics->cosine > 0.45;
}

static bool is_beyond_noise(struct q_result *result, const struct q_item *item,
                            const struct q_sums *sums) {
    const struct q_metrics *metrics = &result->metrics;
    if (sums->b_min == 0 && sums->b_max == 0)
        conclude(result, Q_FAIL, "zeros", "the candidate is all zeros, and the reference is not");
    else if (metrics->relative_mse > MORE_THAN_TWO_BITS_LOSE / 2 && fabs(metrics->cosine) > 0.98)
        conclude(result, Q_FAIL, "scaled", "the candidate is %.6g times the reference",
                 metrics->gain);
    else if (metrics->relative_mse > MORE_THAN_ANY_CODEC_LOSES &&
             !is_thinned_spectrum(item, metrics))
        conclude(result, Q_FAIL, "unrelated",
                 "cosine %.4f and relative MSE %.3g: no quantization loses this much",
                 metrics->cosine, metrics->relative_mse);
    return result->diagnosis != NULL;
}

static bool holds_integers(const struct q_tensor *tensor) {
    return q_dtypes[tensor->coding.dtype].family < Q_REAL;
}

static void conclude_difference(struct q_result *result, const struct q_item *item,
                                const struct q_sums *sums, const struct q_request *request) {
    const struct q_metrics *metrics = &result->metrics;
    if (is_beyond_noise(result, item, sums) || breaks_gate(result, request)) return;
    if (q_item_is_hct(item) && !q_coding_is_lossy(&item->coding))
        conclude(result, Q_WARN, "noise",
                 "HCT holds f32 at most, which changed values by up to %.9g",
                 metrics->max_abs_error);
    else if (holds_integers(item->reference))
        conclude(result, Q_WARN, "noise",
                 "integers differ by up to %.9g, which rounding should not cause",
                 metrics->max_abs_error);
    else if (!(metrics->relative_mse <= MORE_THAN_TWO_BITS_LOSE))
        conclude(result, Q_WARN, "noise", "relative MSE %.3g is more than even 2 bits lose",
                 metrics->relative_mse);
    else
        conclude(result, Q_PASS, "noise", "relative MSE %.3g, %.1f dB", metrics->relative_mse,
                 metrics->snr_db);
}

/* What the plan knows of the item, after what was measured. */
static void add_circumstances(struct q_result *result, const struct q_item *item,
                              const struct q_request *request) {
    if (item->remark == q_unfit_remark && result->verdict == Q_PASS) result->verdict = Q_WARN;
    if (item->tied_head && item->tied_head == item->reference &&
        strcmp(result->diagnosis, "unrelated") == 0)
        conclude(result, request->partial ? Q_WARN : Q_FAIL, "missing",
                 "it is no copy of the embedding, and there is no head%s",
                 request->destination
                     ? " in a tied model; add --keep lm_head.weight, or mend tie_word_embeddings"
                     : " in the candidate");
    if (item->warning && result->verdict == Q_PASS) result->verdict = Q_WARN;
    size_t used = strlen(result->detail);
    if (item->warning)
        snprintf(result->detail + used, sizeof result->detail - used, "; %s", item->warning);
    used = strlen(result->detail);
    if (item->tied_head)
        snprintf(result->detail + used, sizeof result->detail - used,
                 "; compared with the embedding");
    else if (item->remark)
        snprintf(result->detail + used, sizeof result->detail - used, "; %s: %s",
                 q_coding_is_lossy(&item->coding) ? "not coded as asked" : "kept", item->remark);
}

void q_diagnose(struct q_result *result, const struct q_item *item,
                const struct q_item_total *total, const struct q_request *request) {
    const struct q_findings *found = &total->measure.findings;
    if (*total->damage)
        conclude(result, Q_FAIL, "corrupt", "%s", total->damage);
    else if (item->foregone != Q_TO_BE_MEASURED)
        conclude_foregone(result, item, request);
    else if (found->mismatched)
        conclude(result, Q_FAIL, "non_finite", "NaN or infinity on one side only, in %s place%s",
                 q_count_label(found->mismatched).text, q_plural(found->mismatched));
    else if (found->sums.max_abs_d > 0)
        conclude_difference(result, item, &found->sums, request);
    else if (item->reference)
        conclude(result, Q_PASS, "identical", "every value is the same");
    else
        conclude(result, Q_PASS, NULL, "it reads in full");

    if (result->verdict == Q_PASS && found->non_finite)
        conclude(result, Q_WARN, "non_finite", "NaN or infinity in %s place%s%s",
                 q_count_label(found->non_finite).text, q_plural(found->non_finite),
                 item->reference ? ", as in the reference" : "");
    add_circumstances(result, item, request);
}
