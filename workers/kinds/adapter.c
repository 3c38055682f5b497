#include "workers/kinds/adapter.h"

#include <string.h>

#include "lib/adapters/companions.h"
#include "lib/adapters/gguf_base.h"
#include "lib/adapters/settings.h"
#include "lib/model/config.h"

#define HOW_TO_MERGE "give its base as the model, and the adapter as --adapter"

bool q_plan_validate_adapter(const struct q_plan *plan, struct q_error *err) {
    for (size_t i = 0; i < plan->input_count; i++) {
        if (strcmp(plan->request->inputs[i].role, Q_INPUT_ADAPTER) != 0) continue;
        if (!q_refuse_lone_adapter(plan->reference, "nothing can be merged into it", err))
            return false;
        /* transformers would find it beside the merged weights, and apply it again. */
        if (q_model_find_file(plan->reference, Q_ADAPTER_CONFIG_NAME))
            return q_fail(err, Q_INVALID,
                          "%s holds an adapter beside its weights; move the adapter's files to a "
                          "directory of their own",
                          plan->reference->path);
        return plan->request->inputs[i].is_pending || q_adapter_validate(&plan->inputs[i], err);
    }
    return true;
}

bool q_plan_merge_adapter(struct q_plan *plan, unsigned flags, struct q_error *err) {
    struct q_model *folder = q_plan_input(plan, Q_INPUT_ADAPTER);
    struct q_model *source = q_plan_input(plan, Q_INPUT_SOURCE);
    if (!folder) return true;
    struct q_merge *merge = q_arena_alloc(&plan->arena, 1, sizeof *merge, err);
    if (!merge) return false;
    *merge = (struct q_merge){.architecture = plan->request->architecture,
                              .team = plan->team,
                              .rounds = flags & Q_MERGE_ROUNDED};
    plan->merge = merge;
    if (!q_adapter_open(&merge->adapter, folder, err)) return false;
    merge->tokenizer = q_tokenizer_files_of(folder, &plan->arena, err);
    if (!merge->tokenizer) return false;
    if ((flags & Q_MERGE_KEEPING_GGUF) && q_model_lead(source))
        return q_merge_into_gguf(merge, source, err);
    if (!q_merge_into(merge, source, err)) return false;
    return q_take_companions(source, merge->tokenizer, err);
}

static bool note_update(struct q_plan *plan, struct q_error *err) {
    const struct q_merge *merge = plan->merge;
    const struct q_json *config = merge->adapter.config;
    const char *kind = q_json_flag(config, "use_dora")     ? "DoRA"
                       : q_json_flag(config, "use_rslora") ? "rsLoRA"
                                                           : "LoRA";
    const char *base = q_json_text(config, "base_model_name_or_path", "");
    return q_plan_note(plan, err, "the %s changes %s tensor%s%s%.300s", kind,
                       q_count_label(merge->changed).text, q_plural(merge->changed),
                       *base ? "; it was trained on " : "", base);
}

static bool note_other_changes(struct q_plan *plan, struct q_error *err) {
    const struct q_merge *merge = plan->merge;
    if (merge->vocabulary &&
        !q_plan_note(plan, err, "the vocabulary now has %s tokens%s",
                     q_count_label(merge->vocabulary).text,
                     *merge->tokenizer ? ""
                                       : ", but the adapter has no tokenizer; save the one "
                                         "that it was trained with beside it"))
        return false;
    if (merge->is_untied &&
        !q_plan_note(plan, err,
                     "the head is no longer tied, as it was trained apart from the embedding"))
        return false;
    if (!merge->added) return true;
    return q_plan_note(plan, err,
                       "the adapter brings its own %.300s, which the base's " Q_CONFIG_NAME
                       " does not describe; load the model with the class and the labels that it "
                       "was trained with",
                       merge->added);
}

static bool add_warnings(struct q_plan *plan, struct q_error *err) {
    const struct q_merge *merge = plan->merge;
    struct q_finding finding = {
        .file = Q_ADAPTER_CONFIG_NAME, .diagnosis = "missing", .warns = true};
    if (merge->left_out &&
        !q_plan_add_finding(plan, &finding, err,
                            "target_modules covers %.300s, but the adapter has nothing for it; it "
                            "may be of a smaller model",
                            merge->left_out))
        return false;
    if (!merge->alters_tied) return true;
    finding.diagnosis = "tied_update";
    return q_plan_add_finding(plan, &finding, err,
                              "the head is tied to the embedding, so an update of either changes "
                              "both, as in peft's merge; the merged model therefore answers "
                              "otherwise than the base does with the adapter beside it");
}

/* Those that the base has too were copied in place of its own. */
static bool add_tokenizer(struct q_plan *plan, struct q_error *err) {
    const struct q_model_file *const *files = plan->merge->tokenizer;
    if (!*files) return true;
    const struct q_model_file *lead = q_model_lead(plan->reference);
    if (lead && !lead->companions)
        return q_plan_note(plan, err, "the GGUF keeps its own tokenizer, and not the adapter's");
    const bool is_folder = plan->to_directory && !plan->request->split_size;
    for (; is_folder && *files; files++) {
        const struct q_model_file *file = *files;
        if (q_model_find_file(plan->reference, file->name)) continue;
        if (!q_plan_add_new_output(plan, file->name, file->mode, err)) return false;
        const struct q_item item = {.reference = file->tensors, .coding.dtype = Q_U8};
        if (!q_plan_add(plan, item, err)) return false;
    }
    return q_plan_note(plan, err, "the adapter's tokenizer files take the place of the base's");
}

bool q_plan_add_merge(struct q_plan *plan, struct q_error *err) {
    if (!plan->merge) return true;
    if (!note_update(plan, err)) return false;
    if (!note_other_changes(plan, err)) return false;
    if (!add_tokenizer(plan, err)) return false;
    return plan->request->kind->only_measures ? true : add_warnings(plan, err);
}

bool q_refuse_lone_adapter(const struct q_model *model, const char *why, struct q_error *err) {
    if (!q_is_adapter(model)) return true;
    return q_fail(err, Q_UNSUPPORTED,
                  "%s is an adapter and not a whole model, so %s; " HOW_TO_MERGE, model->path, why);
}

bool q_refuse_running_adapter(const struct q_model *model, struct q_error *err) {
    if (!q_is_adapter(model)) return true;
    return q_fail(err, Q_UNSUPPORTED,
                  "%s is an adapter and not a whole model, so it cannot be run; merge it first, "
                  "with `qctl decompress BASE MERGED --adapter`",
                  model->path);
}

bool q_plan_note_lone_adapter(struct q_plan *plan, const struct q_model *model,
                              struct q_error *err) {
    if (!q_is_adapter(model)) return true;
    return q_plan_note(plan, err,
                       "%s is an adapter and not a whole model; to merge it, " HOW_TO_MERGE,
                       model->path);
}
