#include "workers/targets/checkpoint/modules.h"

#include <stdlib.h>
#include <string.h>

#include "common/numbers.h"
#include "lib/architectures/rewriting.h"
#include "lib/model/config.h"
#include "workers/targets/recipe.h"

enum { SMALLEST_SUBSTITUTE = 32 };

const char *q_module_path(const struct q_module *module, struct q_buffer *buffer) {
    q_buffer_clear(buffer);
    q_buffer_add(buffer, module->name, strlen(module->name) - strlen(".weight"));
    return q_buffer_text(buffer);
}

static void fit_group_to_rows(struct q_item *item) {
    const uint64_t columns = q_tensor_columns(item->reference);
    struct q_coding *coding = &item->coding;
    if (coding->codec->has_ragged_tiles) {
        coding->columns = (uint32_t)columns;
        if (columns > Q_LONGEST_TILED_ROW) q_item_keep(item, "its rows are too long for the codec");
        return;
    }
    if (columns % coding->block) item->asked_group = coding->block;
    while (columns % coding->block && !coding->plain &&
           coding->block % (2 * SMALLEST_SUBSTITUTE) == 0) {
        coding->block /= 2;
        item->remark = "the group size does not divide its rows";
    }
    if (columns % coding->block) q_item_keep(item, "the group size does not divide its rows");
}

static const char *reason_to_keep(const struct q_runtime *runtime,
                                  const struct q_architecture *architecture,
                                  const struct q_tensor *tensor, const struct q_listing *listing) {
    struct q_captures captures;
    if (listing->role == Q_TOWER) return "it is part of the vision tower";
    if (listing->role == Q_DRAFT) return "the model runs without it";
    if (listing->role == Q_EXPERT && tensor->rank == 3)
        return "the runtime loads these experts only as floats";
    if (tensor->rank != 2 || !q_has_suffix(tensor->name, ".weight") || listing->role == Q_NORM ||
        listing->role == Q_OTHER)
        return "it is not a layer's weight matrix";
    if (q_first_match(q_target_rules(architecture, runtime->name, "keep"), listing->canonical,
                      &captures))
        return "the runtime loads it only as floats";
    return NULL;
}

struct member {
    const char *name; /* in the output, which for an expert may be its stack's */
    bool is_stacked, is_asked_for;
    enum q_tensor_role role;
    uint64_t expert;
    struct q_item item;
};

static int by_stack_then_expert(const void *left, const void *right) {
    const struct member *a = left, *b = right;
    const int order = strcmp(a->name, b->name);
    return order ? order : q_order(a->expert, b->expert);
}

static void choose_coding(const struct q_plan *plan, const struct q_runtime *runtime,
                          const struct q_architecture *architecture, const struct q_tensor *tensor,
                          const struct q_listing *listing, struct member *member) {
    enum q_dtype usual;
    const bool is_stated = q_config_dtype(architecture->config, &usual);
    if (!is_stated && tensor->coding.dtype != Q_F64) usual = Q_BF16;
    struct q_item *item = &member->item;
    *item = q_recipe_item(plan, tensor, usual);
    member->role = listing->role;
    member->is_asked_for = q_coding_is_lossy(&item->coding);
    if (!member->is_asked_for) return;
    const char *why = reason_to_keep(runtime, architecture, tensor, listing);
    if (why)
        q_item_keep(item, why);
    else
        runtime->adapt(item, listing->role, architecture);
    if (q_coding_is_lossy(&item->coding)) fit_group_to_rows(item);
}

static bool choose_name(const struct q_runtime *runtime, const struct q_architecture *architecture,
                        const struct q_listing *listing, struct member *member,
                        struct q_arena *arena, struct q_error *err) {
    const struct q_tensor *tensor = member->item.reference;
    struct q_captures captures;
    const char *canonical = listing->canonical;
    const struct q_json *stack =
        q_first_match(q_target_rules(architecture, runtime->name, "stacks"), canonical, &captures);
    member->is_stacked = stack && captures.number_count && tensor->rank && tensor->rank <= 2;
    if (member->is_stacked) {
        member->expert = captures.numbers[--captures.number_count];
        canonical = q_pattern_fill(stack->text, &captures, arena, err);
        if (!canonical) return false;
    }
    member->name = q_target_name(architecture, runtime->name, tensor->name, canonical, arena, err);
    return member->name != NULL;
}

/* How many from the first on make a whole stack, or 0. */
static size_t stack_height(const struct member *members, size_t available) {
    const struct q_tensor *first = members->item.reference;
    size_t height = 0;
    if (!members->is_stacked) return 0;
    for (; height < available && strcmp(members[height].name, members->name) == 0; height++) {
        const struct q_tensor *other = members[height].item.reference;
        if (members[height].expert != height || !q_same_shape(first, other) ||
            q_coding_plain_dtype(&first->coding) != q_coding_plain_dtype(&other->coding))
            return 0;
    }
    return height;
}

static bool is_separate_expert(const struct member *member) {
    return member->role == Q_EXPERT && member->item.reference->rank == 2 &&
           q_has_suffix(member->name, ".weight");
}

static bool is_coded_expert(const struct member *member) {
    return is_separate_expert(member) && q_coding_is_lossy(&member->item.coding);
}

/* The codec with the most bits that any expert has, and the smallest group that it has there. */
static struct q_coding finest_expert_coding(const struct member *members, size_t count) {
    struct q_coding finest = {0};
    for (const struct member *member = members; member < members + count; member++)
        if (is_coded_expert(member) && member->item.coding.bits > finest.bits)
            finest = member->item.coding;
    for (const struct member *member = members; member < members + count; member++)
        if (is_coded_expert(member) && member->item.coding.codec == finest.codec)
            finest.block = (uint32_t)q_min(finest.block, member->item.coding.block);
    return finest;
}

static void recode_expert(struct q_item *item, const struct q_coding *finest) {
    struct q_coding *coding = &item->coding;
    if (coding->codec == finest->codec && q_same_grid(coding, finest)) return;
    if (coding->codec != finest->codec) *coding = *finest;
    coding->bits = finest->bits;
    coding->block = finest->block;
    item->remark = "the runtime takes one coding for all experts";
    if (coding->codec->has_ragged_tiles)
        fit_group_to_rows(item);
    else if (q_tensor_columns(item->reference) % coding->block)
        q_item_keep(item, "the group size does not divide its rows");
}

static void unify_experts(struct member *members, size_t count, struct q_modules *modules) {
    const struct q_coding finest = finest_expert_coding(members, count);
    modules->expert_codec = finest.codec;
    for (struct member *member = members; member < members + count; member++) {
        if (is_coded_expert(member)) recode_expert(&member->item, &finest);
        modules->has_mixed_experts |= is_separate_expert(member) && !is_coded_expert(member);
    }
}

static void count_weights(const struct member *member, const struct q_item *item,
                          struct q_modules *modules) {
    const struct q_tensor *tensor = item->reference;
    const bool is_linear =
        member->role == Q_LINEAR || (member->role == Q_UNLISTED && tensor->rank == 2);
    if (!member->is_asked_for || (!is_linear && member->role != Q_EXPERT)) return;
    modules->weights += tensor->elements;
    if (q_coding_is_lossy(&item->coding)) return;
    modules->weights_left += tensor->elements;
    if (!modules->largest_left.reference ||
        tensor->elements > modules->largest_left.reference->elements)
        modules->largest_left = *item;
}

/* A stack has one coding: the most careful of its experts'. */
static void unify(const struct q_module *module) {
    const struct q_item *careful = module->items, *end = module->items + module->count;
    for (const struct q_item *item = careful; item < end && q_coding_is_lossy(&careful->coding);
         item++)
        if (!q_coding_is_lossy(&item->coding) || item->coding.bits > careful->coding.bits)
            careful = item;
    for (struct q_item *item = module->items; item < end; item++) {
        if (q_same_grid(&item->coding, &careful->coding)) continue;
        q_item_keep(item, "an expert in its stack is coded otherwise");
        if (q_coding_is_lossy(&careful->coding)) item->coding = careful->coding;
    }
}

static bool group_members(struct member *members, size_t count, struct q_modules *modules,
                          struct q_arena *arena, struct q_error *err) {
    struct q_item *items = q_arena_alloc(arena, count, sizeof *items, err);
    modules->list = q_arena_alloc(arena, count, sizeof *modules->list, err);
    if (!items || !modules->list) return false;
    qsort(members, count, sizeof *members, by_stack_then_expert);
    for (size_t i = 0; i < count; i++)
        items[i] = members[i].item;
    for (size_t i = 0; i < count;) {
        const size_t height = stack_height(members + i, count - i);
        struct q_module *module = &modules->list[modules->count++];
        const bool is_astray = members[i].is_stacked && !height;
        if (is_astray && !modules->unlisted) modules->unlisted = items[i].reference;
        *module = (struct q_module){.name = is_astray ? items[i].reference->name : members[i].name,
                                    .role = members[i].role,
                                    .items = items + i,
                                    .count = q_max(height, 1),
                                    .stacked = height > 0};
        if (i && strcmp(module[-1].name, module->name) == 0)
            return q_fail(
                err, Q_INVALID,
                "tensor \"%.300s\" is in both %s and %s; name one of the files as the source",
                module->name, module[-1].items->reference->file->io.path,
                module->items->reference->file->io.path);
        unify(module);
        for (const size_t end = i + module->count; i < end; i++)
            count_weights(&members[i], &items[i], modules);
    }
    return true;
}

static bool is_tied(const struct q_architecture *architecture) {
    const struct q_setting *tied = q_setting_named(&architecture->settings, "tie_word_embeddings");
    return tied && strcmp(tied->value, "true") == 0;
}

/* Leaves the member's name NULL if the output does without the tensor. */
static bool choose_member(const struct q_plan *plan, const struct q_runtime *runtime,
                          const struct q_tensor *tensor, struct member *member,
                          struct q_modules *modules, struct q_arena *arena, struct q_error *err) {
    const struct q_architecture *architecture = &modules->architecture;
    struct q_listing listing;
    if (!q_architecture_list(architecture, tensor->name, &listing, arena, err)) return false;
    if (listing.role == Q_DRAFT && runtime->drops_drafts) {
        if (!modules->dropped) modules->dropped = tensor;
        return true;
    }
    if (listing.is_guess && !modules->unlisted) modules->unlisted = tensor;
    choose_coding(plan, runtime, architecture, tensor, &listing, member);
    const struct q_tensor *embedding = NULL;
    const bool may_drop = listing.role == Q_HEAD && runtime->drops_tied_head &&
                          is_tied(architecture) && member->is_asked_for;
    if (may_drop &&
        !q_find_tied_embedding(architecture, plan->reference, tensor, &embedding, arena, err))
        return false;
    if (!embedding) return choose_name(runtime, architecture, &listing, member, arena, err);
    modules->tied_head =
        (struct q_item){.reference = tensor, .candidate = embedding, .tied_head = tensor};
    return true;
}

/* `members` is zeroed, and has space for all of the source's tensors. */
static bool choose_members(const struct q_plan *plan, const struct q_runtime *runtime,
                           const struct q_model_file *file, struct member *members,
                           struct q_modules *modules, struct q_arena *arena, struct q_error *err) {
    const struct q_model *source = plan->reference;
    size_t count = 0;
    for (size_t i = 0; i < source->tensor_count; i++) {
        if (!q_same_directory(source->by_name[i]->file, file)) continue;
        if (!choose_member(plan, runtime, source->by_name[i], &members[count], modules, arena, err))
            return false;
        count += members[count].name != NULL;
    }
    if (runtime->has_one_expert_coding && modules->architecture.is_known)
        unify_experts(members, count, modules);
    return group_members(members, count, modules, arena, err);
}

bool q_choose_modules(const struct q_plan *plan, const struct q_runtime *runtime,
                      const struct q_model_file *file, struct q_modules *modules,
                      struct q_arena *arena, struct q_error *err) {
    const struct q_model *source = plan->reference;
    const struct q_json *config = NULL;
    *modules = (struct q_modules){0};
    if (source->is_directory || file->conventions) {
        if (!q_config_beside(file, arena, &config, err)) return false;
    }
    if (!q_architecture_of_config(&modules->architecture, config, plan->request->architecture,
                                  arena, err))
        return false;
    struct member *members = q_alloc(source->tensor_count, sizeof *members, err);
    if (!members) return false;
    const bool ok = choose_members(plan, runtime, file, members, modules, arena, err);
    q_free(members);
    return ok;
}
