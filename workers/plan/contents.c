/* Adding items, outputs and notes to a plan, and numbering its chunks. */
#include "common/numbers.h"
#include "workers/plan/plan.h"

bool q_plan_note(struct q_plan *plan, struct q_error *err, const char *format, ...) {
    plan->note_count++;
    if (plan->note_count > Q_MAX_NOTES) return true;
    va_list arguments;
    va_start(arguments, format);
    const char *note = q_arena_vprintf(&plan->arena, err, format, arguments);
    va_end(arguments);
    plan->notes[plan->note_count - 1] = note;
    return note != NULL;
}

bool q_plan_require_matches(const struct q_plan *plan, const struct q_patterns *patterns,
                            struct q_error *err) {
    const struct q_model *model = plan->reference;
    if (!patterns->count) return true;
    bool *matched = q_alloc(patterns->count, sizeof *matched, err);
    if (!matched) return false;
    for (size_t i = 0; i < model->tensor_count; i++)
        q_patterns_mark(patterns, model->by_name[i], matched);
    size_t unmatched = 0;
    while (unmatched < patterns->count && matched[unmatched])
        unmatched++;
    q_free(matched);
    if (unmatched == patterns->count) return true;
    return q_fail(err, Q_NO_MATCH,
                  "%s: no tensor matches \"%.300s\"; a pattern must match a whole name, and "
                  "`qctl inspect` lists the names",
                  model->path, patterns->all[unmatched].text);
}

bool q_plan_selects(const struct q_plan *plan, const struct q_tensor *tensor) {
    return !plan->only.count || q_patterns_find(&plan->only, tensor);
}

static uint64_t elements_to_read(const struct q_item *item) {
    return q_item_has_data(item) ? q_item_subject(item)->elements : 0;
}

/* Two tensors that are not understood can still be shown to be the same. */
static bool are_stored_alike(const struct q_tensor *a, const struct q_tensor *b) {
    return a && b && a->unclaimed && b->unclaimed && a->coding.dtype == b->coding.dtype &&
           q_same_shape(a, b);
}

static void cut(struct q_plan *plan, struct q_item *item) {
    item->step = q_item_has_data(item) ? q_item_choose_step(item) : 1;
    item->first_chunk = plan->chunk_count;
    plan->chunk_count += q_max(1, q_divide_up(elements_to_read(item), item->step));
}

void q_plan_cut_again(struct q_plan *plan) {
    plan->chunk_count = 0;
    for (size_t i = 0; i < plan->item_count; i++)
        cut(plan, &plan->items[i]);
}

bool q_plan_add(struct q_plan *plan, struct q_item item, struct q_error *err) {
    const struct q_tensor *reference = item.reference, *candidate = item.candidate;
    if (candidate && candidate->is_opaque && item.known_outcome != Q_KNOWN_MISSHAPEN)
        item.known_outcome = Q_KNOWN_OPAQUE;
    if (!are_stored_alike(reference, candidate)) {
        if (reference && reference->unclaimed && !item.damaged)
            return q_tensor_refuse_opaque(reference, err);
        if (candidate && candidate->unclaimed) item.known_outcome = Q_KNOWN_OPAQUE;
    } else {
        item.doubt = candidate->unclaimed;
    }
    if (reference && reference->is_opaque && q_item_has_data(&item))
        return q_tensor_refuse_opaque(reference, err);
    struct q_item *items =
        q_grow(plan->items, &plan->item_capacity, plan->item_count + 1, sizeof item, err);
    if (!items) return false;
    item.output = candidate || !reference ? Q_NO_OUTPUT : (int32_t)plan->output_count - 1;
    item.is_appended = item.output != Q_NO_OUTPUT && plan->outputs[item.output].appender;
    cut(plan, &item);
    if (q_item_has_data(&item)) plan->bytes += q_tensor_plain_bytes(q_item_subject(&item));
    items[plan->item_count++] = item;
    plan->items = items;
    return true;
}

bool q_plan_add_fault(struct q_plan *plan, const struct q_model_file *file, struct q_error *err) {
    if (file->fault_code == Q_TRUNCATED && file->tensor_count) return true;
    const struct q_item item = {
        .damaged = file,
        .known_outcome = file->fault_code == Q_MISSING_FILE ? Q_KNOWN_MISSING : Q_KNOWN_DAMAGED};
    return q_plan_add(plan, item, err);
}

bool q_plan_add_output(struct q_plan *plan, const char *name, const struct q_model_file *origin,
                       struct q_error *err) {
    const struct q_model_file *namesake = q_model_find_file(plan->reference, name);
    if (namesake && namesake != origin)
        return q_fail(err, Q_OUTPUT_CONFLICT,
                      "%s and %s would both be written as %s; move one of them away",
                      origin->io.path, namesake->io.path, name);
    const bool directory = origin->role == Q_ROLE_DIRECTORY;
    if (!q_plan_add_new_output(plan, name, origin->mode | (directory ? 0100 : 0), err))
        return false;
    q_plan_last_output(plan)->is_directory = directory;
    return true;
}

bool q_plan_add_new_output(struct q_plan *plan, const char *name, mode_t mode,
                           struct q_error *err) {
    struct q_planned_output *outputs =
        q_grow(plan->outputs, &plan->output_capacity, plan->output_count + 1, sizeof *outputs, err);
    if (!outputs) return false;
    /* What was private stays private. */
    outputs[plan->output_count++] = (struct q_planned_output){.name = name, .mode = mode | 0600};
    plan->outputs = outputs;
    return true;
}

bool q_plan_add_text(struct q_plan *plan, const char *name, mode_t mode, struct q_buffer text,
                     struct q_error *err) {
    bool ok = q_buffer_ok(&text, err);
    if (ok) ok = q_plan_add_new_output(plan, name, mode, err);
    if (ok)
        q_plan_last_output(plan)->head = text;
    else
        q_buffer_free(&text);
    return ok;
}

bool q_plan_add_copy(struct q_plan *plan, const char *name, const struct q_model_file *file,
                     struct q_error *err) {
    if (!q_plan_add_output(plan, name, file, err)) return false;
    uint64_t offset = 0;
    for (const struct q_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++) {
        const struct q_item item = {
            .reference = t, .coding.dtype = t->coding.dtype, .offsets = {offset}};
        if (!q_plan_add(plan, item, err)) return false;
        offset += q_tensor_bytes(t);
    }
    return true;
}

struct q_chunk q_plan_chunk(const struct q_plan *plan, uint64_t number) {
    size_t low = 0, high = plan->item_count - 1;
    while (low < high) {
        const size_t middle = high - (high - low) / 2;
        if (plan->items[middle].first_chunk <= number)
            low = middle;
        else
            high = middle - 1;
    }
    const struct q_item *item = &plan->items[low];
    const uint64_t first = (number - item->first_chunk) * item->step;
    const uint64_t left = elements_to_read(item) - first;
    return (struct q_chunk){
        .item = item, .first = first, .count = q_min(left, item->step), .last = left <= item->step};
}
