/* compare: measures how far each tensor moved from one model to another, and finds no fault. */
#include <inttypes.h>

#include "common/numbers.h"
#include "lib/model/views.h"
#include "workers/judge/settings/settings.h"
#include "workers/kinds/adapter.h"
#include "workers/kinds/pairs.h"
#include "workers/pairing/pairing.h"

/* Neither model is on trial, so damage in either is an error. */
static bool parse(struct q_request *request, struct q_error *err) {
    (void)err;
    for (size_t i = 0; i < request->input_count; i++)
        request->inputs[i].may_be_damaged = false;
    return true;
}

static const struct q_tensor *first_rows(const struct q_tensor *tensor, const uint64_t shape[2],
                                         struct q_arena *arena, struct q_error *err) {
    struct q_tensor *rows = q_arena_copy(arena, tensor, sizeof *tensor, err);
    if (!rows || !q_tensor_slice(rows, arena, err)) return NULL;
    rows->stored_bytes =
        (uint64_t)((double)tensor->stored_bytes * (double)shape[0] / (double)tensor->shape[0]);
    return q_tensor_set_shape(rows, shape, 2, arena, err) ? rows : NULL;
}

/* A vocabulary grows at its end, so the tokens that both sides have can still be compared. */
static bool compare_shared_tokens(struct q_plan *plan, struct q_item *item, struct q_error *err) {
    const struct q_tensor *a = item->reference, *b = item->candidate;
    if (a->rank != 2 || b->rank != 2 || a->shape[1] != b->shape[1] || a->shape[0] == b->shape[0] ||
        !a->elements || !b->elements || a->unclaimed || b->unclaimed)
        return true;
    struct q_listing listing;
    if (!q_architecture_list(&plan->architecture, a->name, &listing, &plan->arena, err))
        return false;
    if (listing.role != Q_EMBEDDING && listing.role != Q_HEAD) return true;
    const uint64_t shape[] = {q_min(a->shape[0], b->shape[0]), a->shape[1]};
    const struct q_tensor *ours = first_rows(a, shape, &plan->arena, err);
    const struct q_tensor *theirs = ours ? first_rows(b, shape, &plan->arena, err) : NULL;
    if (!theirs) return false;
    *item = q_comparison(ours, theirs);
    const char *detail = q_arena_printf(&plan->arena, err,
                                        "it had %" PRIu64 " rows and has %" PRIu64
                                        ", and those that both have were compared",
                                        a->shape[0], b->shape[0]);
    const struct q_finding finding = {.diagnosis = "reshaped"};
    return detail ? q_plan_object(plan, item, &finding, detail, err) : false;
}

static bool add_pair(struct q_plan *plan, const struct q_tensor *a, const struct q_tensor *b,
                     const struct q_tensor *tied_head, struct q_error *err) {
    struct q_item item = q_comparison(a, b);
    if (!compare_shared_tokens(plan, &item, err)) return false;
    item.tied_head = tied_head && item.objection
                         ? (tied_head == a ? item.reference : item.candidate)
                         : tied_head;
    item.window = 0;
    return q_plan_add(plan, item, err);
}

static bool add_from_first(struct q_plan *plan, const struct q_tensor *tensor,
                           const struct q_tensor *partner, struct q_error *err) {
    if (partner) return add_pair(plan, tensor, partner, NULL, err);
    if (!q_embedding_in_place_of(plan, plan->candidate, tensor, &partner, err)) return false;
    if (partner) return add_pair(plan, tensor, partner, tensor, err);
    const struct q_item gone = {.reference = tensor, .known_outcome = Q_KNOWN_MISSING};
    return q_plan_add(plan, gone, err);
}

static bool add_from_second(struct q_plan *plan, const struct q_tensor *tensor,
                            const struct q_tensor *partner, struct q_error *err) {
    if (partner) return true;
    if (!q_embedding_in_place_of(plan, plan->reference, tensor, &partner, err)) return false;
    if (partner) return add_pair(plan, partner, tensor, tensor, err);
    const struct q_item added = {.candidate = tensor, .known_outcome = Q_KNOWN_EXTRA};
    return q_plan_add(plan, added, err);
}

/* In the order of the files, which is the fastest to read. */
static bool add_side(struct q_plan *plan, const struct q_model *model,
                     const struct q_tensor *const *partners, struct q_error *err) {
    for (const struct q_model_file *file = model->files; file < model->files + model->file_count;
         file++)
        for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count;
             t++) {
            if (!q_tensor_in_model(t) || !q_plan_selects(plan, t)) continue;
            const struct q_tensor *partner = q_partner(model, partners, t);
            const bool is_added = model == plan->reference ? add_from_first(plan, t, partner, err)
                                                           : add_from_second(plan, t, partner, err);
            if (!is_added) return false;
        }
    return true;
}

/* What `verify` would find in the settings and tokenizers is only noted. */
static bool note_settings(struct q_plan *plan, struct q_error *err) {
    const size_t first = plan->item_count;
    const uint64_t chunks = plan->chunk_count;
    if (plan->request->only || q_json_get(plan->request->options, "map")) return true;
    if (!q_compare_settings(plan, (struct q_candidate_parts){0}, err)) return false;
    for (size_t i = first; i < plan->item_count; i++) {
        const struct q_finding *finding = plan->items[i].objection;
        if (!q_plan_note(plan, err, "%s: %s", finding->file, finding->detail)) return false;
    }
    plan->item_count = first;
    plan->chunk_count = chunks;
    return true;
}

static bool plan_compare(struct q_plan *plan, struct q_error *err) {
    struct q_pairing pairing;
    if (!q_note_unpairable(plan, err)) return false;
    if (!q_pair_models(plan->reference, plan->candidate, &pairing, &plan->arena, err)) return false;
    if (!add_side(plan, plan->reference, pairing.of_reference, err)) return false;
    if (!add_side(plan, plan->candidate, pairing.of_candidate, err)) return false;
    if (!q_plan_add_merge(plan, err)) return false;
    return note_settings(plan, err);
}

const struct q_planner q_planner_compare = {
    .parse = parse,
    .validate = q_validate_pair,
    .prepare = q_prepare_pair,
    .plan = plan_compare,
};
