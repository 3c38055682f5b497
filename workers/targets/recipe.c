#include "workers/targets/recipe.h"

#include <math.h>
#include <string.h>

#include "common/numbers.h"
#include "lib/codecs/codecs.h"
#include "workers/targets/table.h"

/* A value that is given is never 0, which would ask for the default. */
static bool read_setting(const struct q_json *settings, const char *key, uint32_t *value,
                         struct q_error *err) {
    if (!q_json_get(settings, key)) return true;
    const double given = q_json_real(settings, key, 0);
    *value = given > 0 && given <= UINT32_MAX && given == floor(given) ? (uint32_t)given : 0;
    return *value || q_fail(err, Q_INVALID,
                            "%s is %s; mlx takes 2, 3, 4, 5, 6 or 8 bits in groups of 32, 64 or "
                            "128, and kgroup takes 4 or 8 bits",
                            key, q_json_text(settings, key, ""));
}

/* A codec whose widths are whole numbers takes a job's fraction as a size. */
static bool counts_bits_as_target(const struct q_codec *codec, const struct q_json *settings,
                                  bool is_rule) {
    const double bits = q_json_real(settings, "bits", 0);
    return codec->target_kinds >> Q_TARGET_BITS & 1 ||
           (codec->chooses_codings && !is_rule && bits > 0 && bits != floor(bits));
}

static bool refuse_target(const struct q_codec *codec, enum q_target_kind kind, const char *key,
                          struct q_error *err) {
    struct q_buffer takers = {0};
    q_add_codec_names(&takers, kind, " and ");
    q_error_set(err, Q_INVALID, "the %s codec takes no %s; that is for %s", codec->name, key,
                q_buffer_text(&takers));
    q_buffer_free(&takers);
    return false;
}

static bool read_target(const struct q_json *settings, bool has_bits, struct q_coding *coding,
                        struct q_error *err) {
    static const char *const keys[Q_TARGET_KINDS] = {[Q_TARGET_RETENTION] = "retention",
                                                     [Q_TARGET_COSINE] = "target_cosine",
                                                     [Q_TARGET_ERROR] = "target_relative_mse",
                                                     [Q_TARGET_BITS] = "bits",
                                                     [Q_TARGET_SIZE] = "size"};
    const char *given = NULL;
    for (enum q_target_kind target_kind = Q_NO_TARGET + 1; target_kind < Q_TARGET_KINDS;
         target_kind++) {
        const char *key = keys[target_kind];
        if (!q_json_get(settings, key) || (target_kind == Q_TARGET_BITS && !has_bits)) continue;
        if (target_kind != Q_TARGET_BITS && !(coding->codec->target_kinds >> target_kind & 1))
            return refuse_target(coding->codec, target_kind, key, err);
        if (!given && target_kind == Q_TARGET_SIZE && q_json_get(settings, "bits")) given = "bits";
        if (given) return q_fail(err, Q_INVALID, "give %s or %s, not both", given, key);
        given = key;
        coding->target_kind = target_kind;
        coding->target = q_json_real(settings, key, 0);
    }
    return true;
}

static bool coding_under(const struct q_request *request, const struct q_json *rule,
                         enum q_dtype float_dtype, struct q_coding *coding, struct q_error *err) {
    *coding = (struct q_coding){
        .codec = q_codec_named(q_json_text(rule, "codec", request->codec->name), err),
        .float_dtype = float_dtype,
        .has_base = q_request_input(request, Q_INPUT_BASE) != NULL};
    if (!coding->codec) return false;
    if (q_target_of(coding->codec) != q_target_of(request->codec))
        return q_fail(err, Q_INVALID,
                      "%s and %s cannot share one output; use `keep: true` to leave a tensor exact",
                      request->codec->name, coding->codec->name);
    /* A rule with a codec of its own does not take on the options of the job's. */
    const struct q_json *const layers[] = {
        coding->codec == request->codec ? request->options : NULL, rule};
    for (size_t i = 0; i < Q_COUNT(layers); i++) {
        const bool is_target = counts_bits_as_target(coding->codec, layers[i], i > 0);
        if (!is_target && !read_setting(layers[i], "bits", &coding->bits, err)) return false;
        if (coding->bits) coding->target_kind = Q_NO_TARGET;
        if (!read_setting(layers[i], "group", &coding->block, err)) return false;
        if (!read_target(layers[i], is_target, coding, err)) return false;
        if (q_json_get(layers[i], "plain")) coding->plain = q_json_flag(layers[i], "plain");
    }
    return coding->codec->configure(coding, err);
}

static bool check_rule(const struct q_request *request, const struct q_json *rule,
                       struct q_error *err) {
    struct q_coding coding;
    if (!q_options_check(rule, request->kind, Q_IN_RULE, err)) return false;
    if (!q_target_check_options(request->codec, rule, err)) return false;
    if (q_json_get(rule, "type") && (q_json_get(rule, "codec") || q_json_flag(rule, "keep")))
        return q_fail(err, Q_INVALID, "give one of type, codec and keep");
    if (!coding_under(request, rule, Q_F32, &coding, err)) return false;
    return !(coding.codec->chooses_codings && coding.target_kind && q_json_get(rule, "bits")) ||
           q_fail(err, Q_INVALID, "the %s codec's bits are for the whole job; give a type",
                  coding.codec->name);
}

/* Settings of a lossy codec, where the job names none. */
static bool ask_for_codec(const struct q_request *request, struct q_error *err) {
    static const char *const settings[] = {
        "bits",  "size", "group", "plain", "retention", "target_cosine", "target_relative_mse",
        "rules", "keep"};
    if (q_json_get(request->options, "codec")) return true;
    for (size_t i = 0; i < Q_COUNT(settings); i++) {
        const struct q_json *value = q_json_get(request->options, settings[i]);
        if (!value || (value->type == Q_JSON_ARRAY && !value->count)) continue;
        if (value->type == Q_JSON_BOOL && !q_json_flag(request->options, settings[i])) continue;
        return q_fail(err, Q_INVALID,
                      "no codec is given, and the default, %s, takes no %s; name a lossy one with "
                      "--codec, or with a `codec:` line at the top of the recipe",
                      request->codec->name, settings[i]);
    }
    return true;
}

bool q_recipe_check(const struct q_request *request, struct q_error *err) {
    const struct q_json *rules = q_json_get(request->options, "rules");
    struct q_coding coding;
    if (!ask_for_codec(request, err)) return false;
    if (!q_target_check_options(request->codec, request->options, err)) return false;
    if (!coding_under(request, NULL, Q_F32, &coding, err)) return false;
    if (request->codec->exact &&
        (q_json_first(rules) || q_json_first(q_json_get(request->options, "keep"))))
        return q_fail(err, Q_INVALID,
                      "the %s codec keeps every tensor; --keep and rules need a lossy --codec",
                      request->codec->name);
    Q_JSON_EACH (rule, rules)
        if (!check_rule(request, rule, err))
            return q_fail_in(err, "the rule for \"%.300s\"", q_json_text(rule, "match", ""));
    return true;
}

struct q_coding q_recipe_usual_coding(const struct q_request *request) {
    struct q_coding coding;
    struct q_error checked_at_submit;
    coding_under(request, NULL, Q_F32, &coding, &checked_at_submit);
    return coding;
}

bool q_recipe_check_patterns(const struct q_plan *plan, struct q_error *err) {
    if (!q_plan_require_matches(plan, &plan->keep, err)) return false;
    return q_plan_require_matches(plan, &plan->rules, err);
}

struct q_coding q_plain_coding(const struct q_tensor *tensor, enum q_dtype dtype) {
    return (struct q_coding){.codec = dtype == tensor->coding.dtype ? NULL : &q_codec_cast,
                             .dtype = dtype};
}

void q_item_keep(struct q_item *item, const char *why) {
    item->coding = q_plain_coding(item->reference, q_coding_plain_dtype(&item->reference->coding));
    item->remark = why;
}

static const char *reason_to_keep(const struct q_plan *plan, const struct q_tensor *tensor,
                                  const struct q_json *rule) {
    if (q_patterns_find(&plan->keep, tensor)) return "--keep names it";
    if (q_json_flag(rule, "keep")) return "the recipe keeps it";
    if (q_dtypes[tensor->coding.dtype].family != Q_REAL) return "it is not a float tensor";
    if (q_dtypes[tensor->coding.dtype].bits < 8) return "it has fewer than 8 bits already";
    if (tensor->rank < 2) return "it has fewer than two dimensions";
    if (!tensor->elements) return "it is empty";
    return q_plan_is_out_of_range(plan, tensor) ? q_out_of_range_remark : NULL;
}

const struct q_json *q_recipe_rule(const struct q_plan *plan, const struct q_tensor *tensor) {
    return q_patterns_find(&plan->rules, tensor);
}

struct q_coding q_recipe_coding(const struct q_plan *plan, const struct q_tensor *tensor,
                                enum q_dtype float_dtype) {
    enum q_float unused;
    const enum q_dtype own = q_coding_plain_dtype(&tensor->coding);
    struct q_coding coding;
    struct q_error checked_at_submit;
    const struct q_json *rule = q_recipe_rule(plan, tensor);
    coding_under(plan->request, rule, q_dtype_as_float(own, &unused) ? own : float_dtype, &coding,
                 &checked_at_submit);
    /* The job's own bits are for the whole output. */
    if (coding.target_kind == Q_TARGET_BITS && !q_json_get(rule, "bits"))
        coding.target_kind = Q_TARGET_SIZE;
    return coding;
}

struct q_item q_recipe_item(const struct q_plan *plan, const struct q_tensor *tensor,
                            enum q_dtype float_dtype) {
    const struct q_json *rule = q_recipe_rule(plan, tensor);
    struct q_item item = {.reference = tensor,
                          .coding = q_recipe_coding(plan, tensor, float_dtype)};
    const char *why = reason_to_keep(plan, tensor, rule);
    if (why || !q_coding_is_lossy(&item.coding))
        q_item_keep(&item, why ? why : "the recipe keeps it");
    return item;
}
