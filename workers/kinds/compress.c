/* compress: hands the job to the target that its codec belongs to. */
#include <string.h>

#include "common/codec_advice.h"
#include "common/numbers.h"
#include "lib/architectures/layouts.h"
#include "lib/checkpoint.h"
#include "lib/formats/table.h"
#include "lib/open.h"
#include "lib/schemes/schemes.h"
#include "workers/importance/importance.h"
#include "workers/kinds/adapter.h"
#include "workers/targets/foreign_files.h"
#include "workers/targets/pickles.h"
#include "workers/targets/recipe.h"
#include "workers/targets/rewrite.h"
#include "workers/targets/table.h"

static bool parse(struct q_request *request, struct q_error *err) {
    request->codec = q_codec_named(q_json_text(request->options, "codec", "lossless"), err);
    if (!request->codec) return false;
    if (q_json_get(request->options, "max_kl")) request->runner_task = Q_TASK_EVALUATE;
    if (request->runner_task && q_request_has_adapter(request))
        return q_fail(err, Q_INVALID,
                      "--max-kl runs a reference that is on disk, and --adapter writes none; merge "
                      "with `qctl decompress --adapter`, and compress that");
    return request->runner_task ||
           q_request_refuse(request, "text, tokens, context, runtime",
                            "is for running the output; add --max-kl, or leave it out", err);
}

/* The suffix of a name that promises some kind of file, or NULL. */
static const char *promised_suffix(const char *name) {
    static const char *const others[] = {".bin", ".pt", ".pth", ".zst", ".gz", ".zip"};
    for (size_t i = 0; i < Q_COUNT(others); i++)
        if (q_has_suffix(name, others[i])) return others[i];
    const struct q_format *format = q_format_by_suffix(name);
    return format ? format->suffix : NULL;
}

static bool validate(const struct q_plan *plan, struct q_error *err) {
    const struct q_request *request = plan->request;
    const struct q_target *target = q_target_of(request->codec);
    const char *promised = promised_suffix(request->destination);
    const char *asked = q_json_get(request->options, "codec") ? request->codec->name : NULL;
    if (promised && !(target->suffix && strcmp(target->suffix, promised) == 0))
        return q_fail_wrong_suffix(request->destination, promised, asked, target->suffix, err);
    if (!q_plan_validate_adapter(plan, err)) return false;
    if (target->keeps_conventions &&
        !q_refuse_lone_adapter(plan->reference, "it cannot become this format", err))
        return false;
    if (!q_importance_validate(request, err)) return false;
    if (!q_recipe_check(request, err)) return false;
    if (!target->validate || q_request_is_pending(request, Q_INPUT_SOURCE)) return true;
    return target->validate(plan, err);
}

static bool check_base(const struct q_plan *plan, struct q_error *err) {
    if (!q_request_input(plan->request, Q_INPUT_BASE) || plan->new_base || plan->reference->base)
        return true;
    return q_fail(err, Q_INVALID,
                  "the %s codec cannot store a delta; use lossless or trellis, or leave --base out",
                  plan->request->codec->name);
}

/* Whether the output has the dtype that the source is read in. */
static bool keeps_dtype(const struct q_target *target, const struct q_codec *codec) {
    return target->rounding == Q_ROUND_ALWAYS ||
           (codec->whole_file && !codec->bits && !codec->spreads_error);
}

static bool prepare(struct q_plan *plan, struct q_error *err) {
    if (!check_base(plan, err)) return false;
    if (!q_pickles_prepare(plan, err)) return false;
    if (plan->request->codec->exact && !q_request_has_adapter(plan->request)) return true;
    const struct q_target *target = q_target_of(plan->request->codec);
    struct q_model *source = q_plan_input(plan, Q_INPUT_SOURCE);
    if (!q_model_dequantize(source, target->rounding, err)) return false;
    if (!q_schemes_require_claimed(source, err)) return false;
    if (!q_checkpoint_drop_tied_head(source, err)) return false;
    if (!target->keeps_conventions) {
        if (!q_checkpoint_adopt(source, true, err)) return false;
    }
    const unsigned flags = (keeps_dtype(target, plan->request->codec) ? Q_MERGE_ROUNDED : 0) |
                           (target->keeps_conventions ? Q_MERGE_KEEPING_GGUF : 0);
    if (!q_plan_merge_adapter(plan, flags, err)) return false;
    if (!q_plan_find_architecture(plan, err)) return false;
    if (!q_importance_open(plan, err)) return false;
    if (target->layout && !q_model_lay_out(source, &plan->architecture, target->layout, err))
        return false;
    if (!q_recipe_check_patterns(plan, err)) return false;
    return target->prepare ? target->prepare(plan, err) : true;
}

static bool plan_compress(struct q_plan *plan, struct q_error *err) {
    const struct q_target *target = q_target_of(plan->request->codec);
    if (!target->plan(plan, err)) return false;
    if (!q_plan_add_merge(plan, err)) return false;
    if (target->layout && !q_plan_note_lone_adapter(plan, plan->reference, err)) return false;
    if (!target->keeps_conventions) {
        if (!q_plan_add_foreign_files(plan, err)) return false;
    }
    if (!q_plan_note_side_tensors(plan, err)) return false;
    if (!q_importance_assign(plan, err)) return false;
    return target->finish ? target->finish(plan, err) : true;
}

const struct q_planner q_planner_compress = {
    .parse = parse,
    .validate = validate,
    .prepare = prepare,
    .plan = plan_compress,
};
