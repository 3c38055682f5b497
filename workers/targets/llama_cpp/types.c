/* Which type each tensor of a GGUF gets. */
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "lib/formats/gguf/gguf.h"
#include "workers/targets/llama_cpp/mixes.h"
#include "workers/targets/llama_cpp/traits.h"
#include "workers/targets/llama_cpp/underflow.h"
#include "workers/targets/recipe.h"

/* The options have been checked, so a type of that name exists. */
static unsigned type_named(const char *name) {
    unsigned number = 0;
    while (!q_ggml_types[number].codec.name ||
           strcasecmp(q_ggml_types[number].codec.name, name) != 0)
        number++;
    return number;
}

static unsigned asked_type(const struct q_plan *plan, const struct q_tensor *tensor,
                           unsigned traits) {
    const char *exact = q_json_text(q_recipe_rule(plan, tensor), "type", NULL);
    if (exact) return type_named(exact);
    const struct q_codec *codec = q_recipe_coding(plan, tensor, Q_F32).codec;
    const bool wants_mix =
        codec == plan->request->codec && q_json_flag(plan->request->options, "mix");
    return q_gguf_mix_type(q_gguf_mix_of(codec, wants_mix), traits);
}

struct q_coding q_gguf_coding(unsigned type, const struct q_coding *like) {
    return (struct q_coding){.codec = &q_ggml_types[type].codec,
                             .dtype = q_ggml_types[type].dtype,
                             .float_dtype = like->float_dtype,
                             .block = q_ggml_types[type].length,
                             .plain = like->plain};
}

/* What came from a GGUF stays as it was. Of the rest, llama.cpp takes matrices of 16-bit floats,
 * and wants all else in f32. */
static void settle_kept(const struct q_plan *plan, struct q_item *item, unsigned traits) {
    const struct q_tensor *tensor = item->reference;
    const struct q_ggml_type *stored = q_ggml_type_of(tensor->coding.codec);
    const bool is_from_gguf = q_gguf_of(tensor->file) != NULL;
    const bool wants_f32 = (traits & Q_IS_FLOAT) || !q_dtype_is_kernel_float(item->coding.dtype);
    if (stored && !q_plan_is_out_of_range(plan, tensor)) {
        item->coding = tensor->coding;
        item->remark = NULL;
    } else if (stored || (!is_from_gguf && wants_f32)) {
        item->coding = q_plain_coding(tensor, Q_F32);
    }
}

static bool refuse_type(const struct q_json *rule, const struct q_tensor *tensor,
                        struct q_error *err) {
    return q_fail_in(err, "the rule for \"%.300s\" asks for the type %s for tensor \"%.300s\"",
                     q_json_text(rule, "match", ""), q_json_text(rule, "type", ""), tensor->name);
}

/* A rule's type is given exactly or refused. Only a pattern may pass over what stays floats. */
static bool check_exact_type(const struct q_plan *plan, const struct q_tensor *tensor,
                             unsigned type, unsigned traits, struct q_error *err) {
    const struct q_json *rule = q_recipe_rule(plan, tensor);
    const uint64_t columns = q_tensor_columns(tensor);
    if (!q_json_get(rule, "type")) return true;
    if (traits & Q_IS_FLOAT) {
        if (strpbrk(q_json_text(rule, "match", ""), "*?[")) return true;
        q_error_set(err, Q_INVALID, "llama.cpp wants it as floats; remove the rule, or say f32");
        return refuse_type(rule, tensor, err);
    }
    unsigned fitting = type;
    while (columns % q_ggml_types[fitting].length)
        fitting = q_gguf_substitute(fitting);
    if (fitting == type) return true;
    q_error_set(err, Q_INVALID,
                "its rows of %" PRIu64 " weights are not whole blocks of %u; use a type such as %s",
                columns, q_ggml_types[type].length, q_ggml_types[fitting].codec.name);
    return refuse_type(rule, tensor, err);
}

static bool quantize(struct q_item *item, unsigned type, struct q_error *err) {
    const struct q_tensor *tensor = item->reference;
    if (q_tensor_columns(tensor) % q_ggml_types[type].length)
        item->asked_codec = &q_ggml_types[type].codec;
    for (; q_tensor_columns(tensor) % q_ggml_types[type].length; type = q_gguf_substitute(type))
        item->remark = "the block size does not divide its rows";
    item->coding = q_gguf_coding(type, &item->coding);
    bool underflows;
    if (!q_gguf_underflows(tensor, type, &underflows, err)) return false;
    if (!underflows) return true;
    q_item_keep(item, "its values are too small for the type");
    item->warning = type == Q_GGML_F16 ? "f16 would underflow" : "an f16 scale would underflow";
    return true;
}

static bool is_left_to_size(const struct q_plan *plan, const struct q_item *item, unsigned traits) {
    return item->coding.target_kind && !(traits & Q_IS_FRAGILE) &&
           !q_json_get(q_recipe_rule(plan, item->reference), "type");
}

static bool choose(const struct q_plan *plan, struct q_item *item, unsigned traits,
                   struct q_error *err) {
    const struct q_tensor *tensor = item->reference;
    const unsigned type = asked_type(plan, tensor, traits);
    if (type == Q_GGML_F32 && q_dtypes[tensor->coding.dtype].family == Q_REAL) {
        *item = (struct q_item){.reference = tensor, .coding = q_plain_coding(tensor, Q_F32)};
        return true;
    }
    *item = q_recipe_item(plan, tensor, Q_F32);
    const bool is_kept_matrix = !q_coding_is_lossy(&item->coding) && !(traits & Q_IS_FLOAT);
    if (!is_kept_matrix && !check_exact_type(plan, tensor, type, traits, err)) return false;
    if (q_coding_is_lossy(&item->coding) && (traits & Q_IS_FLOAT))
        q_item_keep(item, "llama.cpp wants it as floats");
    if (is_left_to_size(plan, item, traits)) {
        item->coding = q_gguf_coding(Q_GGML_BF16, &item->coding);
        item->coding.target_kind = Q_TARGET_SIZE;
        return true;
    }
    if (q_coding_is_lossy(&item->coding) && !quantize(item, type, err)) return false;
    if (!q_coding_is_lossy(&item->coding)) settle_kept(plan, item, traits);
    return true;
}

/* A pattern matches some tensor of the source, but that may be left out or become part of another.
 */
static bool note_unused(const struct q_gguf_draft *draft, const struct q_patterns *patterns,
                        struct q_error *err) {
    if (!patterns->count) return true;
    bool *used = q_arena_alloc(&draft->plan->arena, patterns->count, sizeof *used, err);
    if (!used) return false;
    for (size_t i = 0; i < draft->count; i++) {
        const struct q_gguf_draft_entry *entry = &draft->entries[i];
        if (!entry->is_settled) q_patterns_mark(patterns, entry->item.reference, used);
    }
    for (size_t i = 0; i < patterns->count; i++) {
        if (used[i]) continue;
        if (!q_plan_note(draft->plan, err,
                         "\"%.300s\" changed nothing: what it matches is left out of the GGUF, is "
                         "repacked as it is, or is one expert of a stack",
                         patterns->all[i].text))
            return false;
    }
    return true;
}

bool q_gguf_choose_types(struct q_gguf_draft *draft, struct q_error *err) {
    unsigned *traits = q_gguf_find_traits(draft, err);
    if (!traits) return false;
    bool ok = true;
    for (size_t i = 0; ok && i < draft->count; i++)
        if (!draft->entries[i].is_settled)
            ok = choose(draft->plan, &draft->entries[i].item, traits[i], err);
    q_free(traits);
    if (!ok) return false;
    if (!note_unused(draft, &draft->plan->keep, err)) return false;
    return note_unused(draft, &draft->plan->rules, err);
}
