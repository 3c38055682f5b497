/* verify: compares a candidate with its source. It also reads whatever else has a checksum, so
 * damage outside the tensors is found too. */
#include <string.h>

#include "lib/architectures/rewriting.h"
#include "lib/model/config.h"
#include "lib/model/format.h"
#include "lib/schemes/unclaimed.h"
#include "workers/judge/expectations.h"
#include "workers/judge/merges.h"
#include "workers/judge/settings/settings.h"
#include "workers/kinds/adapter.h"
#include "workers/kinds/pairs.h"
#include "workers/pairing/pairing.h"
#include "workers/pairing/rescaling.h"

static bool is_unreadable(const struct q_model_file *file) {
    return file->role == Q_ROLE_WEIGHTS && file->fault && !file->tensor_count;
}

/* The unreadable file that would have held a missing tensor, as far as can be told. */
static const struct q_model_file *file_to_blame(const struct q_model *candidate,
                                                const struct q_model_file *reference_file) {
    const struct q_model_file *best = NULL;
    for (size_t i = 0; i < candidate->file_count; i++) {
        const struct q_model_file *file = &candidate->files[i];
        if (!is_unreadable(file)) continue;
        if (strcmp(file->plain_name, reference_file->plain_name) == 0) return file;
        if (!best || (q_same_directory(file, reference_file) && !q_same_directory(best, file)))
            best = file;
    }
    return best;
}

static struct q_item comparison(const struct q_tensor *reference, const struct q_tensor *candidate,
                                const struct q_model_file *damaged) {
    if (candidate) return q_comparison(reference, candidate);
    const bool unreadable = damaged && damaged->fault_code != Q_MISSING_FILE;
    return (struct q_item){.reference = reference,
                           .damaged = damaged,
                           .known_outcome = unreadable ? Q_KNOWN_DAMAGED : Q_KNOWN_MISSING};
}

struct verification {
    struct q_plan *plan;
    struct q_pairing pairing;
    bool *blamed; /* for each of the candidate's files, whether a tensor's result gives its fault */
    /* The first tensor of each of the reference's parts that the candidate does without. */
    const struct q_tensor *left_out[2];
    const struct q_tensor *dropped; /* the first that the candidate's format has no place for */
    bool has_tower, has_head, has_drafts, has_side_tensors; /* the candidate */
};

/* A candidate may be the language model alone, if it has none of the rest and promises none. */
static bool survey_candidate(struct verification *verification, struct q_error *err) {
    struct q_plan *plan = verification->plan;
    const struct q_model *candidate = plan->candidate;
    struct q_architecture own;
    if (!q_architecture_of_model(&own, candidate, plan->request->architecture, &plan->arena, err))
        return false;
    verification->has_tower =
        q_json_get(own.config, "vision_config") && !q_json_get(own.config, "quantization");
    for (size_t i = 0; i < candidate->tensor_count; i++) {
        struct q_listing listing;
        if (!q_architecture_list(&plan->architecture, candidate->by_name[i]->name, &listing,
                                 &plan->arena, err))
            return false;
        verification->has_tower |= listing.role == Q_TOWER;
        verification->has_head |= listing.role == Q_HEAD;
        verification->has_drafts |= listing.role == Q_DRAFT;
        verification->has_side_tensors |= candidate->by_name[i]->is_side;
    }
    return true;
}

static bool may_be_left_out(struct verification *verification, const struct q_tensor *tensor,
                            bool *answer, struct q_error *err) {
    struct q_plan *plan = verification->plan;
    if (tensor->is_side) {
        bool is_same = verification->has_side_tensors;
        if (!is_same && !q_same_quantization(tensor->file, plan->candidate->files, &is_same, err))
            return false;
        *answer = !is_same;
        return true;
    }
    struct q_listing listing;
    if (!q_architecture_list(&plan->architecture, tensor->name, &listing, &plan->arena, err))
        return false;
    const struct q_model_file *lead = q_model_lead(plan->candidate);
    struct q_captures captures;
    if (lead &&
        q_first_match(q_target_rules(&plan->architecture, lead->conventions->rules, "drops"),
                      listing.canonical, &captures)) {
        if (!verification->dropped) verification->dropped = tensor;
        *answer = true;
        return true;
    }
    const bool is_tower = listing.role == Q_TOWER;
    *answer =
        is_tower ? !verification->has_tower : listing.role == Q_DRAFT && !verification->has_drafts;
    if (*answer && !verification->left_out[is_tower]) verification->left_out[is_tower] = tensor;
    return true;
}

/* A weight is not missing if its module holds codes that quantd cannot read. */
static bool excuse_if_unclaimed(struct q_plan *plan, struct q_item *item, struct q_error *err) {
    const struct q_tensor *tensor = item->reference;
    const char *dot = strrchr(tensor->name, '.');
    const char *module =
        q_arena_copy(&plan->arena, tensor->name, dot ? (size_t)(dot + 1 - tensor->name) : 0, err);
    if (!module) return false;
    struct q_siblings siblings = q_siblings_of(plan->candidate, tensor->file, module);
    for (int i = 0; i < 8; i++) {
        const struct q_tensor *other = q_next_sibling(&siblings);
        if (other && other->unclaimed)
            return q_plan_object(plan, item, &(struct q_finding){.diagnosis = "unchecked"},
                                 other->unclaimed, err);
    }
    return true;
}

static bool add_comparison(struct q_plan *plan, struct q_item item, struct q_error *err) {
    item.with_products = plan->request->matmul;
    if (plan->candidate->is_rotated)
        item.doubt = "rotations were fused into the candidate's weights";
    return q_plan_add(plan, item, err);
}

static bool add_tensor(struct verification *verification, const struct q_tensor *tensor,
                       const struct q_model_file *damaged, struct q_error *err) {
    struct q_plan *plan = verification->plan;
    const struct q_tensor *partner =
        q_partner(plan->reference, verification->pairing.of_reference, tensor);
    const struct q_tensor *embedding = NULL;
    if (!partner && !damaged) {
        bool is_left_out;
        if (!may_be_left_out(verification, tensor, &is_left_out, err)) return false;
        if (is_left_out) return true;
        if (!q_embedding_in_place_of(plan, plan->candidate, tensor, &embedding, err)) return false;
    }
    struct q_item item = comparison(tensor, embedding ? embedding : partner, damaged);
    item.tied_head = embedding ? tensor : NULL;
    if (item.damaged) verification->blamed[damaged - plan->candidate->files] = true;
    if (!item.candidate && !item.damaged && !excuse_if_unclaimed(plan, &item, err)) return false;
    return add_comparison(plan, item, err);
}

static bool add_reference(struct verification *verification, struct q_error *err) {
    struct q_plan *plan = verification->plan;
    const struct q_model *model = plan->reference;
    bool any_unreadable = false;
    for (size_t i = 0; i < plan->candidate->file_count; i++)
        any_unreadable |= is_unreadable(&plan->candidate->files[i]);
    for (const struct q_model_file *file = model->files; file < model->files + model->file_count;
         file++) {
        const struct q_model_file *damaged = any_unreadable && file->role == Q_ROLE_WEIGHTS
                                                 ? file_to_blame(plan->candidate, file)
                                                 : NULL;
        for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count;
             t++) {
            if (q_tensor_in_model(t)) {
                if (q_plan_selects(plan, t) && !add_tensor(verification, t, damaged, err))
                    return false;
            } else if (!plan->request->only && q_tensor_has_checksum(t)) {
                if (!q_plan_add(plan, (struct q_item){.reference = t}, err)) return false;
            }
        }
    }
    return true;
}

/* A second copy of a tensor, as in a folder with two variants of a model, is judged like the first.
 */
static bool add_unpaired_tensor(struct q_plan *plan, const struct q_tensor *tensor,
                                struct q_error *err) {
    if (tensor->is_side) return q_add_if_unusable(plan, tensor, err);
    const struct q_tensor *namesake =
                              q_model_find_beside(plan->reference, tensor->name, tensor->file),
                          *embedding;
    if (namesake) {
        struct q_item item = q_comparison(namesake, tensor);
        item.warning = q_arena_printf(&plan->arena, err, "this is a second copy, in %.300s",
                                      tensor->file->name);
        return item.warning ? add_comparison(plan, item, err) : false;
    }
    if (!q_embedding_in_place_of(plan, plan->reference, tensor, &embedding, err)) return false;
    const struct q_item item = {.reference = embedding,
                                .candidate = tensor,
                                .tied_head = embedding ? tensor : NULL,
                                .known_outcome = embedding ? Q_TO_BE_MEASURED : Q_KNOWN_EXTRA};
    return embedding ? add_comparison(plan, item, err) : q_plan_add(plan, item, err);
}

static bool add_unpaired(struct verification *verification, const struct q_model_file *file,
                         struct q_error *err) {
    struct q_plan *plan = verification->plan;
    for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++) {
        if (q_tensor_in_model(t)) {
            if (!q_plan_selects(plan, t) ||
                q_partner(plan->candidate, verification->pairing.of_candidate, t))
                continue;
            if (!add_unpaired_tensor(plan, t, err)) return false;
        } else if (!plan->request->only && q_tensor_has_checksum(t)) {
            if (!q_plan_add(plan, (struct q_item){.candidate = t}, err)) return false;
        }
    }
    return true;
}

static bool prepare_verify(struct q_plan *plan, struct q_error *err) {
    struct q_model *const models[] = {q_plan_input(plan, Q_INPUT_SOURCE),
                                      q_plan_input(plan, Q_INPUT_CANDIDATE)};
    if (!q_prepare_pair(plan, err)) return false;
    if (models[0]->is_rotated) models[1]->is_rotated = false;
    if (!plan->team) return true;
    bool seems_rotated = false;
    if (!q_match_rescaling(models[0], models[1], &plan->architecture, plan->team, &seems_rotated,
                           err))
        return false;
    models[1]->is_rotated |= seems_rotated;
    return true;
}

/* Codes that are the same mean the same only under the same settings. */
static bool compare_unknown_quantization(struct q_plan *plan, struct q_error *err) {
    for (const struct q_item *item = plan->items; item < plan->items + plan->item_count; item++) {
        if (!item->reference || !item->reference->unclaimed || !item->candidate) continue;
        bool is_same;
        if (!q_same_quantization(item->reference->file, item->candidate->file, &is_same, err))
            return false;
        const struct q_finding finding = {.file = Q_CONFIG_NAME, .diagnosis = "unchecked"};
        return is_same ? true
                       : q_plan_add_finding(plan, &finding, err,
                                            "the quantization_config differs, and %s",
                                            item->reference->unclaimed);
    }
    return true;
}

/* It warns where the candidate's format could not have held them, as no copy of that kind is whole.
 */
static bool say_what_is_left_out(const struct verification *verification, struct q_error *err) {
    struct q_plan *plan = verification->plan;
    const struct q_model_file *lead = q_model_lead(plan->candidate);
    const struct q_tensor *drafts = verification->left_out[false],
                          *tower = verification->left_out[true];
    if (drafts &&
        !q_plan_note(
            plan, err,
            "the candidate does without the tensors that the model runs without, such as %.300s",
            drafts->name))
        return false;
    if (!tower && !verification->dropped) return true;
    const char *what =
        tower ? "the vision tower's tensors" : "the pooler and the heads for training";
    const char *text =
        q_arena_printf(&plan->arena, err, "the candidate does without %s, such as %.300s", what,
                       (tower ? tower : verification->dropped)->name);
    if (!text) return false;
    if (!lead) return q_plan_note(plan, err, "%s", text);
    return q_plan_add_finding(
        plan, &(struct q_finding){.file = lead->name, .diagnosis = "missing", .warns = true}, err,
        "%s", text);
}

static bool plan_verify(struct q_plan *plan, struct q_error *err) {
    const struct q_model *candidate = plan->candidate;
    struct verification verification = {.plan = plan};
    verification.blamed = q_arena_alloc(&plan->arena, candidate->file_count, sizeof(bool), err);
    if (!verification.blamed) return false;
    if (!q_note_unpairable(plan, err)) return false;
    if (!survey_candidate(&verification, err)) return false;
    if (!q_pair_models(plan->reference, candidate, &verification.pairing, &plan->arena, err))
        return false;
    if (!add_reference(&verification, err)) return false;
    for (size_t i = 0; i < candidate->file_count; i++) {
        const struct q_model_file *file = &candidate->files[i];
        const bool unreported = file->fault && !verification.blamed[i] && !plan->request->only;
        if (unreported && !q_plan_add_fault(plan, file, err)) return false;
        if (!add_unpaired(&verification, file, err)) return false;
    }
    if (!say_what_is_left_out(&verification, err)) return false;
    if (plan->merge && !q_check_merges(plan, err)) return false;
    if (!q_plan_add_merge(plan, err)) return false;
    if (plan->request->only || q_json_get(plan->request->options, "map")) return true;
    if (!compare_unknown_quantization(plan, err)) return false;
    const struct q_candidate_parts parts = {.lacks_tower = verification.left_out[true] != NULL,
                                            .has_head = verification.has_head};
    return q_compare_settings(plan, parts, err);
}

const struct q_planner q_planner_verify = {
    .validate = q_validate_pair,
    .prepare = prepare_verify,
    .plan = plan_verify,
};
