#include "workers/plan/plan.h"

#include <stdlib.h>
#include <string.h>

#include "common/checksum.h"
#include "common/numbers.h"
#include "lib/build.h"
#include "lib/open.h"
#include "workers/plan/fingerprint.h"
#include "workers/plan/shards.h"

struct q_model *q_plan_input(struct q_plan *plan, const char *role) {
    for (size_t i = 0; i < plan->input_count; i++)
        if (strcmp(plan->request->inputs[i].role, role) == 0) return &plan->inputs[i];
    return NULL;
}

static const struct q_model *input_or_empty(struct q_plan *plan, const char *role) {
    static const struct q_model empty;
    const struct q_model *input = q_plan_input(plan, role);
    return input ? input : &empty;
}

bool q_plan_begin(struct q_plan *plan, const struct q_request *request, struct q_error *err) {
    *plan = (struct q_plan){.request = request, .input_count = request->input_count};
    plan->reference = input_or_empty(plan, Q_INPUT_SOURCE);
    plan->candidate = input_or_empty(plan, Q_INPUT_CANDIDATE);
    for (size_t i = 0; i < plan->input_count; i++) {
        const struct q_input *input = &request->inputs[i];
        struct q_model *model = &plan->inputs[i];
        if (input->is_pending)
            model->path = input->path;
        else if (!q_shards_list(model, input->path, input->may_be_damaged, &plan->arena, err))
            return false;
    }
    return request->planner->validate ? request->planner->validate(plan, err) : true;
}

bool q_plan_check_own_type(const struct q_plan *plan, const struct q_architecture *found,
                           struct q_error *err) {
    const char *type = q_json_text(plan->request->architecture, "type", found->type);
    const char *text_type = q_json_text(q_json_get(found->config, "text_config"), "model_type", "");
    if (strcmp(type, found->type) == 0 || strcmp(type, text_type) == 0) return true;
    return q_fail(err, Q_INVALID,
                  "the architecture is for the type \"%.100s\", and the model's config has the "
                  "model_type \"%.100s\"; make the two the same",
                  type, found->type);
}

bool q_plan_find_architecture(struct q_plan *plan, struct q_error *err) {
    const struct q_json *own = plan->request->architecture;
    struct q_architecture *found = &plan->architecture, other;
    if (!q_architecture_of_model(found, plan->reference, own, &plan->arena, err)) return false;
    if (!found->is_known && plan->candidate->file_count) {
        if (!q_architecture_of_model(&other, plan->candidate, own, &plan->arena, err)) return false;
        if (found->file) other.file = found->file;
        if (other.is_known || !found->config) *found = other;
    }
    return q_plan_check_own_type(plan, found, err);
}

bool q_plan_check_inputs(const struct q_plan *plan, bool except_candidate, struct q_error *err) {
    for (const struct q_model *input = plan->inputs; input < plan->inputs + plan->input_count;
         input++) {
        if (except_candidate && input == plan->candidate) continue;
        if (!q_model_check_unchanged(input, err)) return false;
    }
    return true;
}

static bool note_if_unusual(struct q_plan *plan, const struct q_model_file *file,
                            struct q_error *err) {
    if (file->fault) return true;
    if (file->role == Q_ROLE_SPARE_WEIGHTS)
        return q_plan_note(plan, err, "%s %s, so its tensors have no results", file->name,
                           q_why_spare(file));
    if (file->role == Q_ROLE_OTHER && q_is_named_like_weights(file->name))
        return q_plan_note(plan, err, "%s is not part of the model, and was not parsed",
                           file->name);
    if (file->flaw && plan->request->kind->has_reference)
        return q_plan_note(plan, err, "%s", file->flaw);
    return true;
}

static bool note_guessed_names(struct q_plan *plan, struct q_error *err) {
    for (size_t i = 0; plan->request->destination && i < plan->reference->tensor_count; i++) {
        const struct q_view *decoder = q_tensor_decoder(plan->reference->by_name[i]);
        if (decoder->name_is_guessed) return q_plan_note(plan, err, "%s", decoder->ops->guess_note);
    }
    return true;
}

static bool index_patterns(struct q_plan *plan, struct q_error *err) {
    const struct q_json *options = plan->request->options;
    struct q_arena *arena = &plan->arena;
    if (!q_patterns_index(&plan->only, q_json_get(options, "only"), NULL, arena, err)) return false;
    if (!q_patterns_index(&plan->keep, q_json_get(options, "keep"), NULL, arena, err)) return false;
    return q_patterns_index(&plan->rules, q_json_get(options, "rules"), "match", arena, err);
}

static void clear(struct q_plan *plan) {
    for (size_t i = 0; i < plan->output_count; i++)
        q_buffer_free(&plan->outputs[i].head);
    plan->item_count = plan->output_count = plan->note_count = plan->chunk_count = plan->bytes = 0;
}

static bool fill(struct q_plan *plan, struct q_error *err) {
    const bool has_source = q_request_input(plan->request, Q_INPUT_SOURCE) != NULL;
    const struct q_model *model = has_source ? plan->reference : plan->candidate;
    clear(plan);
    for (size_t i = 0; i < model->file_count; i++)
        if (!note_if_unusual(plan, &model->files[i], err)) return false;
    if (!note_guessed_names(plan, err)) return false;
    if (!q_plan_note_bases(plan, err)) return false;
    return plan->request->planner->plan(plan, err);
}

/* A plan makes its views anew each time, so a tensor is known by these and not by its address. */
struct q_tensor_key {
    const struct q_model_file *file;
    const char *name;
};

static int by_file_then_name(const void *left, const void *right) {
    const struct q_tensor_key *a = left, *b = right;
    const int order = q_order((uintptr_t)a->file, (uintptr_t)b->file);
    return order ? order : strcmp(a->name, b->name);
}

bool q_plan_again(struct q_plan *plan, const uint8_t *out_of_range, struct q_error *err) {
    size_t count = 0;
    struct q_tensor_key *keys = q_arena_alloc(&plan->arena, plan->item_count, sizeof *keys, err);
    if (!keys) return false;
    for (size_t i = 0; i < plan->item_count; i++) {
        const struct q_tensor *tensor = plan->items[i].reference;
        if (out_of_range[i] && tensor && tensor->name)
            keys[count++] = (struct q_tensor_key){.file = tensor->file, .name = tensor->name};
    }
    qsort(keys, count, sizeof *keys, by_file_then_name);
    plan->out_of_range = keys;
    plan->out_of_range_count = count;
    plan->range_scanned = true;
    return fill(plan, err);
}

bool q_plan_is_out_of_range(const struct q_plan *plan, const struct q_tensor *tensor) {
    const struct q_tensor_key key = {.file = tensor->file, .name = tensor->name};
    return plan->out_of_range_count && tensor->name &&
           bsearch(&key, plan->out_of_range, plan->out_of_range_count, sizeof key,
                   by_file_then_name);
}

bool q_plan_complete(struct q_plan *plan, const struct q_team *team, struct q_error *err) {
    plan->team = team;
    if (!index_patterns(plan, err)) return false;
    const struct q_planner *planner = plan->request->planner;
    for (struct q_model *input = plan->inputs; input < plan->inputs + plan->input_count; input++) {
        /* Other inputs need not be in a model's format, so their kind opens them. */
        if (input != plan->reference && input != plan->candidate) continue;
        if (!q_model_open(input, err)) return false;
    }
    if (!q_plan_open_bases(plan, err)) return false;
    if (planner->prepare) {
        if (!planner->prepare(plan, err)) return false;
    }
    if (!q_plan_require_matches(plan, &plan->only, err)) return false;
    return fill(plan, err);
}

void q_plan_close(struct q_plan *plan) {
    clear(plan);
    q_free(plan->outputs);
    q_free(plan->items);
    for (size_t i = 0; i < plan->input_count; i++)
        q_model_close(&plan->inputs[i]);
    q_arena_free(&plan->arena);
    *plan = (struct q_plan){0};
}

uint64_t q_plan_hash(const struct q_plan *plan) {
    uint64_t hash = q_build_hash() + q_request_hash(plan->request);
    for (size_t i = 0; i < plan->input_count; i++)
        hash = q_fingerprint_model(hash, &plan->inputs[i]);
    for (size_t i = 0; i < plan->output_count; i++)
        hash = q_checksum_chain(hash, q_buffer_text(&plan->outputs[i].head),
                                plan->outputs[i].head.length);
    for (const struct q_item *item = plan->items; item < plan->items + plan->item_count; item++) {
        const uint64_t facts[] = {
            item->first_chunk,      item->step,
            (uint64_t)item->output, item->offsets[0],
            item->coding.dtype,     item->coding.bits,
            item->coding.block,     item->coding.codec ? item->coding.codec->id + 1 : 0};
        hash = q_checksum_chain(q_checksum_chain(hash, facts, sizeof facts), &item->coding.target,
                                sizeof item->coding.target);
    }
    return hash;
}

void q_plan_describe(const struct q_plan *plan, struct q_writer *writer) {
    q_put_count(writer, "input_bytes",
                q_model_disk_bytes(plan->reference) + q_model_disk_bytes(plan->candidate));
    if (plan->base_path) q_put_text(writer, "base", plan->base_path);
    q_put_array(writer, "notes");
    for (size_t i = 0; i < q_min(plan->note_count, Q_MAX_NOTES); i++)
        q_put_text(writer, NULL, plan->notes[i]);
    if (plan->note_count > Q_MAX_NOTES) q_put_text(writer, NULL, "and more of the same");
    q_put_end(writer);
}

void q_plan_describe_shards(const struct q_plan *plan, struct q_writer *writer) {
    if (!plan->request->split_size) return;
    q_put_array(writer, "output_files");
    for (size_t i = 0; i < plan->output_count; i++)
        q_put_text(writer, NULL, plan->outputs[i].name);
    q_put_end(writer);
}
