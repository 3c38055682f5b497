/* Each weight file becomes a .qz, and every other file is copied. */
#include <stdlib.h>

#include "common/numbers.h"
#include "lib/codecs/codecs.h"
#include "lib/formats/qz/qz.h"
#include "lib/formats/table.h"
#include "workers/targets/pickles.h"
#include "workers/targets/qz/partners.h"
#include "workers/targets/qz/shares.h"
#include "workers/targets/recipe.h"
#include "workers/targets/rewrite.h"
#include "workers/targets/target.h"

static struct q_item item_for(const struct q_plan *plan, const struct q_tensor *tensor) {
    struct q_item item = {.reference = tensor};
    enum q_float unused;
    if (!plan->request->codec->exact && q_tensor_in_model(tensor))
        item = q_recipe_item(plan, tensor, Q_F32);
    if (q_coding_is_lossy(&item.coding) && !q_dtype_as_float(tensor->coding.dtype, &unused))
        q_item_keep(&item, "it is not f32, f16 or bf16");
    if (q_coding_is_lossy(&item.coding) &&
        q_tensor_bytes(tensor) <= (uint64_t)2 * item.coding.codec->overhead)
        q_item_keep(&item, "it is too small to gain");
    const struct q_codec *asked = plan->request->codec;
    if (!q_coding_is_lossy(&item.coding))
        item.coding = (struct q_coding){.codec = asked->exact ? asked : &q_codec_lossless,
                                        .dtype = tensor->coding.dtype};
    return item;
}

static int by_offset(const void *a, const void *b) {
    return q_order(((const struct q_item *)a)->offsets[0], ((const struct q_item *)b)->offsets[0]);
}

/* The items go into `draft` first, as the header decides their order. */
static bool add_header_and_tensors(struct q_plan *plan, const struct q_model_file *file,
                                   struct q_plan *draft, struct q_buffer *head,
                                   struct q_error *err) {
    for (const struct q_model_file *part = file; part <= q_last_joined(file); part++) {
        if (!q_same_output(part, file)) continue;
        for (const struct q_tensor *t = part->tensors; t < part->tensors + part->tensor_count; t++)
            if (q_tensor_in_model(t) && !q_plan_add(draft, item_for(plan, t), err)) return false;
    }
    if (!q_lay_out_items(draft, 0, file, head, err)) return false;
    const struct q_tensor *header =
        q_tensor_of_bytes(file, head->data, head->length, &plan->arena, err);
    if (!header) return false;
    if (!q_plan_add(plan, item_for(plan, header), err)) return false;
    if (draft->item_count) qsort(draft->items, draft->item_count, sizeof *draft->items, by_offset);
    for (size_t i = 0; i < draft->item_count; i++)
        if (!q_plan_add(plan, draft->items[i], err)) return false;
    return true;
}

/* For a file that held quantized weights: it will be restored as a file of plain ones. */
static bool add_with_new_header(struct q_plan *plan, const struct q_model_file *file,
                                struct q_error *err) {
    struct q_plan draft = {0};
    struct q_buffer head = {0};
    const bool ok = add_header_and_tensors(plan, file, &draft, &head, err);
    q_buffer_free(&head);
    q_plan_close(&draft);
    return ok;
}

static bool add_tensors(struct q_plan *plan, const struct q_model_file *file, struct q_error *err) {
    struct q_selection selection = {0};
    q_selection_add(&selection, plan, file);
    if (selection.changed) return add_with_new_header(plan, file, err);
    for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++)
        if (!q_plan_add(plan, item_for(plan, t), err)) return false;
    return true;
}

/* Of the items from `first` on. The writer would find out only after terabytes. */
static bool check_chunk_count(const struct q_plan *plan, size_t first,
                              const struct q_model_file *file, struct q_error *err) {
    uint64_t total = 0;
    for (const struct q_item *item = plan->items + first; item < plan->items + plan->item_count;
         item++) {
        const uint64_t chunks = q_divide_up(item->reference->elements, item->step);
        if (chunks > Q_QZ_MAX_CHUNKS && item->reference->name)
            return q_fail(err, Q_LIMIT,
                          "%s: tensor \"%.300s\" has %s chunks, and a .qz file holds %s at most; "
                          "split the tensor among several shards",
                          file->io.path, item->reference->name, q_count_label(chunks).text,
                          q_count_label(Q_QZ_MAX_CHUNKS).text);
        total += chunks;
    }
    if (total <= Q_QZ_MAX_CHUNKS) return true;
    return q_fail(err, Q_LIMIT,
                  "%s has %s chunks, and a .qz file holds %s at most; split it into shards",
                  file->io.path, q_count_label(total).text, q_count_label(Q_QZ_MAX_CHUNKS).text);
}

static bool add_packed(struct q_plan *plan, const struct q_model_file *file, struct q_error *err) {
    const char *name =
        plan->to_directory ? q_arena_printf(&plan->arena, err, "%s.qz", file->plain_name) : "";
    if (!name) return false;
    if (!q_plan_add_output(plan, name, file, err)) return false;
    q_plan_last_output(plan)->appender = &q_qz_appender;
    const size_t first = plan->item_count;
    if (!add_tensors(plan, file, err)) return false;
    return check_chunk_count(plan, first, file, err);
}

/* Coded tensors are kept as their bytes. They are decoded too, so that a damaged one is refused. */
static bool add_checks(struct q_plan *plan, const struct q_model_file *file, struct q_error *err) {
    for (const struct q_format *const *format = q_formats; *format; format++) {
        struct q_tensor *views = NULL;
        if (!(*format)->make_checks) continue;
        if (!(*format)->make_checks(plan->reference, file, &views, &plan->arena, err)) return false;
        for (size_t i = 0; views && i < file->tensor_count; i++) {
            if (!views[i].view) continue;
            views[i].absorbed = true; /* so it has no result of its own */
            if (!q_plan_add(plan, (struct q_item){.reference = &views[i]}, err)) return false;
        }
    }
    return true;
}

static bool plan_qz(struct q_plan *plan, struct q_error *err) {
    const struct q_model *source = plan->reference;
    for (size_t i = 0; !source->is_dequantized && i < source->file_count; i++)
        if (!add_checks(plan, &source->files[i], err)) return false;
    plan->to_directory = plan->with_manifest = source->is_directory;
    for (const struct q_model_file *file = source->files; file < source->files + source->file_count;
         file++) {
        if (file->is_joined) continue;
        const bool weights = file->role == Q_ROLE_WEIGHTS || file->role == Q_ROLE_SPARE_WEIGHTS;
        const bool added = weights ? add_packed(plan, file, err) : q_plan_carry(plan, file, err);
        if (!added) return false;
    }
    if (plan->new_base && !q_find_partners(plan, err)) return false;
    return q_pickles_note_copies(plan, err);
}

const struct q_target q_target_qz = {.runtime = "quantd",
                                     .codecs = q_qz_codecs,
                                     .own_options = "pytorch",
                                     .suffix = ".qz",
                                     .rounding = Q_ROUND_ALWAYS,
                                     .plan = plan_qz,
                                     .finish = q_share_out};
