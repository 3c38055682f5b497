#include "workers/judge/diagnose.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "workers/judge/expectations.h"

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

Q_PRINTF(2) static void add_to_detail(struct q_result *result, const char *format, ...) {
    const size_t used = strlen(result->detail);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result->detail + used, sizeof result->detail - used, format, arguments);
    va_end(arguments);
}

static void add_form(struct q_result *result, const struct q_tensor *tensor) {
    add_to_detail(result, "%s [", q_dtypes[tensor->coding.dtype].name);
    for (size_t i = 0; i < tensor->rank; i++)
        add_to_detail(result, "%s%" PRIu64, i ? "," : "", tensor->shape[i]);
    add_to_detail(result, "]");
}

static void conclude_misshapen(struct q_result *result, const struct q_item *item) {
    conclude(result, Q_FAIL, "shape_mismatch", "the reference is ");
    add_form(result, item->reference);
    add_to_detail(result, ", but the candidate is ");
    add_form(result, item->candidate);
}

static void conclude_known_outcome(struct q_result *result, const struct q_item *item,
                                   const struct q_request *request) {
    const struct q_model_file *file = item->damaged;
    const char *fault = !file         ? "the candidate has no tensor of this name"
                        : file->fault ? file->fault
                                      : file->flaw;
    if (item->known_outcome == Q_KNOWN_EXTRA)
        conclude(result, Q_WARN, "extra", "the reference has no tensor of this name");
    else if (item->known_outcome == Q_KNOWN_MISSHAPEN)
        conclude_misshapen(result, item);
    else if (item->known_outcome == Q_KNOWN_OPAQUE && item->candidate->unclaimed)
        conclude(result, Q_FAIL, "unchecked", "%s", item->candidate->unclaimed);
    else if (item->known_outcome == Q_KNOWN_OPAQUE)
        conclude(result, Q_FAIL, "unchecked", "quantd cannot decode the type %s",
                 item->candidate->coding.codec->name);
    else if (item->known_outcome == Q_KNOWN_MISSING)
        conclude(result, request->partial && result->tensor ? Q_WARN : Q_FAIL, "missing", "%s",
                 fault);
    else
        conclude(result, Q_FAIL, "corrupt", "%s", fault);
}

static struct q_noise noise_of(const struct q_item *item) {
    return item->candidate ? q_noise_of_tensor(item->candidate) : q_noise_of_coding(&item->coding);
}

/* Goes by the sums alone, which is all that a compress job has. Dropping coefficients can lose more
 * than any quantizer: at the least retention, the cosine of Gaussian weights is 0.53. */
static bool is_beyond_noise(struct q_result *result, const struct q_item *item,
                            const struct q_sums *sums) {
    const struct q_metrics *metrics = &result->metrics;
    const bool is_thinned = noise_of(item).kind == Q_NOISE_WHITE && metrics->cosine > 0.45;
    if (sums->b_min == 0 && sums->b_max == 0)
        conclude(result, Q_FAIL, "zeros", "the candidate is all zeros, and the reference is not");
    else if (metrics->relative_mse > Q_MORE_THAN_TWO_BITS_LOSE / 2 && fabs(metrics->cosine) > 0.98)
        conclude(result, Q_FAIL, "scaled", "the candidate is %.6g times the reference",
                 metrics->gain);
    else if (metrics->relative_mse > Q_MORE_THAN_ANY_CODEC_LOSES && !is_thinned)
        conclude(result, Q_FAIL, "unrelated",
                 "cosine %.4f and relative MSE %.3g: no quantization loses this much",
                 metrics->cosine, metrics->relative_mse);
    return result->diagnosis != NULL;
}

static void conclude_noisy(struct q_result *result, const struct q_noise *noise, double limit) {
    conclude(result, Q_WARN, "noise", "relative MSE %.3g is ", result->metrics.relative_mse);
    if (noise->bits)
        add_to_detail(result, "more than %u bits should lose, which is %.2g at most", noise->bits,
                      limit);
    else if (q_noise_is_known(noise))
        add_to_detail(result, "more than %s should lose, which is %.2g at most",
                      q_dtypes[noise->dtype].name, limit);
    else if (result->metrics.relative_mse > Q_MORE_THAN_TWO_BITS_LOSE)
        add_to_detail(result, "more than even 2 bits lose");
    else
        add_to_detail(result, "far more than the model's other tensors have");
}

static void conclude_difference(struct q_result *result, const struct q_item *item,
                                const struct q_findings *found, const struct q_opinion *opinion) {
    const struct q_metrics *metrics = &result->metrics;
    const struct q_noise noise = noise_of(item);
    const double limit =
        opinion ? opinion->limit : q_noise_limit(&noise, &found->sums, found->compared);
    if (is_beyond_noise(result, item, &found->sums)) return;
    if (q_item_file_codec(item) && !q_coding_is_lossy(&item->coding))
        conclude(result, Q_WARN, "noise",
                 "%s holds f32 at most, which changed values by up to %.9g",
                 item->coding.codec->name, metrics->max_abs_error);
    else if (q_dtypes[item->reference->coding.dtype].family < Q_REAL)
        conclude(result, Q_WARN, "noise",
                 "integers differ by up to %.9g, which rounding should not cause",
                 metrics->max_abs_error);
    else if (!(metrics->relative_mse <= limit))
        conclude_noisy(result, &noise, limit);
    else
        conclude(result, Q_PASS, "noise", "relative MSE %.3g, %.1f dB", metrics->relative_mse,
                 metrics->snr_db);
}

/* For a tensor with no reference. Some families subtract one from the weights of a norm, so a
 * vector of zeros may be right. */
static void conclude_health(struct q_result *result, const struct q_tensor *tensor,
                            const struct q_findings *found) {
    if (found->non_finite)
        conclude(result, q_may_be_infinite(tensor) ? Q_WARN : Q_FAIL, "non_finite",
                 "NaN or infinity in %s place%s", q_count_label(found->non_finite).text,
                 q_plural(found->non_finite));
    else if (found->compared && found->sums.b_zeros == found->compared && !q_may_be_zeros(tensor))
        conclude(result, tensor->rank < 2 ? Q_WARN : Q_FAIL, "zeros", "every weight is zero");
    else
        conclude(result, Q_PASS, NULL, "it reads in full");
}

static void add_pairing(struct q_result *result, const char *side, const struct q_tensor *tensor) {
    if (!tensor || !tensor->stored_name) return;
    add_to_detail(result, "; %s the %s's %.300s%s",
                  q_tensor_is_part(tensor) ? "cut from" : "paired with", side, tensor->stored_name,
                  tensor->view && tensor->view->how ? tensor->view->how : "");
}

/* What the plan knows of the item, after what was measured. */
static void add_circumstances(struct q_result *result, const struct q_item *item,
                              const struct q_request *request) {
    if (item->remark == q_out_of_range_remark && result->verdict == Q_PASS)
        result->verdict = Q_WARN;
    if (item->tied_head && item->tied_head == item->reference &&
        strcmp(result->diagnosis, "unrelated") == 0)
        conclude(result, request->partial ? Q_WARN : Q_FAIL, "missing",
                 "it is no copy of the embedding, and there is no head%s",
                 request->destination
                     ? " in a tied model; add --keep lm_head.weight, or mend tie_word_embeddings"
                     : " in the candidate");
    const struct q_codec *codec = item->candidate ? item->candidate->coding.codec : NULL;
    if (codec && codec->needs_training && result->verdict != Q_PASS)
        add_to_detail(result, "; %s suits only weights that were trained for it", codec->name);
    if (item->warning && result->verdict == Q_PASS) result->verdict = Q_WARN;
    if (item->warning) add_to_detail(result, "; %s", item->warning);
    if (item->tied_head)
        add_to_detail(result, "; compared with the embedding");
    else if (item->remark)
        add_to_detail(result, "; %s: %s",
                      q_coding_is_lossy(&item->coding) ? "not coded as asked" : "kept",
                      item->remark);
    if (!item->reference || !item->candidate) return;
    add_pairing(result, "reference", item->reference);
    add_pairing(result, "candidate", item->candidate);
}

static void conclude_fault(struct q_result *result, const struct q_item *item,
                           const struct q_fault *fault) {
    if (item->known_outcome != Q_KNOWN_MISSHAPEN) {
        conclude(result, strcmp(fault->diagnosis, "noise") ? Q_FAIL : Q_WARN, fault->diagnosis,
                 "%s", fault->detail);
        return;
    }
    conclude_misshapen(result, item);
    result->diagnosis = fault->diagnosis;
    add_to_detail(result, "; %s", fault->detail);
}

/* For candidates whose weights may rightly differ from the reference's. */
static void allow_for_equivalents(struct q_result *result, const struct q_item *item,
                                  const struct q_findings *found) {
    const bool passes =
        item->reference->unclaimed ? found->sums.max_abs_d == 0 : result->verdict == Q_PASS;
    if (item->doubt && !passes && !found->mismatched) {
        conclude(result, Q_FAIL, "unchecked",
                 "it differs, and weights alone cannot tell if that is right: %s", item->doubt);
    } else if (item->reference->view && item->reference->view->is_rescaled) {
        if (passes) result->diagnosis = "rescaled";
        add_to_detail(result, "; once factors that cancel against its neighbours are taken out");
    }
}

static void describe_distance(struct q_result *result, const struct q_findings *found) {
    if (found->sums.max_abs_d == 0 && !found->mismatched)
        conclude(result, Q_PASS, "identical", "every value equals the reference's");
    else if (found->sums.aa > 0)
        conclude(result, Q_PASS, "moved", "by %.3g%% of its norm",
                 100 * sqrt(result->metrics.relative_mse));
    else
        conclude(result, Q_PASS, "moved", found->compared ? "from all zeros" : "in every place");
    if (!found->mismatched) return;
    result->verdict = Q_WARN;
    add_to_detail(result, "; NaN or infinity on one side only, in %s place%s",
                  q_count_label(found->mismatched).text, q_plural(found->mismatched));
}

/* For a job that only measures. A gate cannot judge what was not compared, so then that warns. */
static void describe_change(struct q_result *result, const struct q_item *item,
                            const struct q_findings *found, const struct q_request *request) {
    enum q_verdict unmeasured = Q_PASS;
    for (enum q_gate gate = 0; gate < Q_GATES; gate++)
        if (!isnan(request->gates[gate])) unmeasured = Q_WARN;
    if (item->known_outcome == Q_KNOWN_MISSING) {
        conclude(result, unmeasured, "gone", "only the first model has it");
    } else if (item->known_outcome == Q_KNOWN_EXTRA) {
        conclude(result, unmeasured, "added", "only the second model has it");
    } else if (item->known_outcome == Q_KNOWN_MISSHAPEN) {
        conclude(result, unmeasured, "reshaped", "it was ");
        add_form(result, item->reference);
        add_to_detail(result, ", and is ");
        add_form(result, item->candidate);
    } else if (item->known_outcome == Q_KNOWN_OPAQUE) {
        conclude_known_outcome(result, item, request);
        result->verdict = Q_WARN;
    } else if (item->objection) {
        conclude(result, unmeasured, item->objection->diagnosis, "%s", item->objection->detail);
    } else if (item->doubt && found->sums.max_abs_d > 0) {
        conclude(result, Q_WARN, "unchecked", "its stored values differ: %s", item->doubt);
    } else {
        describe_distance(result, found);
    }
}

void q_diagnose(struct q_result *result, const struct q_item *item,
                const struct q_item_total *total, const struct q_opinion *opinion,
                const struct q_request *request) {
    const struct q_findings *found = &total->measure.findings;
    /* `inspect` judges with a request of no kind. */
    if (request->kind && request->kind->only_measures && !*total->damage) {
        describe_change(result, item, found, request);
        add_circumstances(result, item, request);
        return;
    }
    if (*total->damage)
        conclude(result, Q_FAIL, "corrupt", "%s", total->damage);
    else if (item->objection)
        conclude(result, item->objection->warns ? Q_WARN : Q_FAIL, item->objection->diagnosis, "%s",
                 item->objection->detail);
    else if (opinion && opinion->fault.diagnosis)
        conclude_fault(result, item, &opinion->fault);
    else if (item->known_outcome != Q_TO_BE_MEASURED)
        conclude_known_outcome(result, item, request);
    else if (!item->reference)
        conclude_health(result, item->candidate, found);
    else if (found->mismatched)
        conclude(result, Q_FAIL, "non_finite", "NaN or infinity on one side only, in %s place%s",
                 q_count_label(found->mismatched).text, q_plural(found->mismatched));
    else if (found->sums.max_abs_d > 0)
        conclude_difference(result, item, found, opinion);
    else
        conclude(result, Q_PASS, "identical", "every value equals the reference's");

    if (result->verdict == Q_PASS && found->non_finite)
        conclude(result, Q_WARN, "non_finite", "NaN or infinity in %s place%s, as in the reference",
                 q_count_label(found->non_finite).text, q_plural(found->non_finite));
    if (!*total->damage && item->known_outcome == Q_TO_BE_MEASURED && item->reference)
        allow_for_equivalents(result, item, found);
    add_circumstances(result, item, request);
}
