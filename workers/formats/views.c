#include "workers/formats/views.h"

#include <string.h>

#include "common/numbers.h"
#include "workers/formats/format.h"

/* `whole` is the stored tensor behind any number of views, and `parent` is what this one reads. */
struct layer {
    struct q_view view;
    struct q_tensor parent;
};

static const struct q_tensor *parent_of(const struct q_tensor *tensor) {
    return &((const struct layer *)tensor->view)->parent;
}

static bool add_layer(struct q_tensor *tensor, q_read_function *read, const char *how,
                      struct q_arena *arena, struct q_error *err) {
    struct layer *layer = q_arena_alloc(arena, 1, sizeof *layer, err);
    if (!layer) return false;
    const struct q_view *below = tensor->view;
    layer->parent = *tensor;
    layer->view = (struct q_view){read, below ? below->fault : NULL,
                                  below && below->whole ? below->whole : &layer->parent,
                                  how     ? how
                                  : below ? below->how
                                          : NULL};
    tensor->view = &layer->view;
    tensor->place = 0;
    return true;
}

static bool read_slice(const struct q_tensor *slice, uint64_t first, size_t count, void *values,
                       struct q_scratch *scratch, struct q_error *err) {
    return q_tensor_read(parent_of(slice), slice->place + first, count, values, scratch, err);
}

bool q_tensor_slice(struct q_tensor *tensor, struct q_arena *arena, struct q_error *err) {
    return add_layer(tensor, read_slice, NULL, arena, err);
}

bool q_is_rearranged(const struct q_tensor *tensor) {
    return tensor->view && tensor->view->whole &&
           (tensor->view->read != read_slice || parent_of(tensor) != tensor->view->whole);
}

/* Each stored row gives one value to each row that is wanted. Where a read is cheap however small,
 * only those values are read. */
static bool read_transposed(const struct q_tensor *tensor, uint64_t first, size_t count,
                            void *values, struct q_scratch *scratch, struct q_error *err) {
    const struct q_tensor *stored = parent_of(tensor);
    const uint64_t rows = stored->shape[0], columns = stored->shape[1], left = first / rows,
                   width = (first + count - 1) / rows + 1 - left;
    const bool in_strips = !stored->view && !stored->step && columns > 8 * width;
    const uint64_t at_once = in_strips ? 1 : q_max(1, Q_CHUNK_ELEMENTS / columns);
    const size_t size = q_dtype_bytes(stored->coding.dtype, 1);
    uint8_t *room =
        q_scratch_room(scratch, Q_ROOM_TURNED, ((at_once - 1) * columns + width) * size, err);
    const uint64_t top = width == 1 ? first % rows : 0, bottom = width == 1 ? top + count : rows;
    for (uint64_t row = top; room && row < bottom; row += at_once) {
        const uint64_t height = q_min(at_once, bottom - row);
        if (!q_tensor_read(stored, row * columns + left, (height - 1) * columns + width, room,
                           scratch, err))
            return false;
        for (uint64_t j = 0; j < width; j++)
            for (uint64_t i = 0, place = (left + j) * rows + row - first; i < height; i++, place++)
                if (place < count)
                    memcpy((uint8_t *)values + place * size, room + (i * columns + j) * size, size);
    }
    return room != NULL;
}

bool q_tensor_transpose(struct q_tensor *tensor, struct q_arena *arena, struct q_error *err) {
    if (tensor->rank != 2 || q_dtypes[tensor->coding.dtype].bits % 8)
        return q_fail(err, Q_UNSUPPORTED,
                      "%s: tensor \"%.300s\": only a matrix of whole-byte values can be transposed",
                      tensor->file->io.path, tensor->name);
    return add_layer(tensor, read_transposed, ", transposed", arena, err) &&
           q_tensor_set_shape(tensor, (const uint64_t[]){tensor->shape[1], tensor->shape[0]}, 2,
                              arena, err);
}

/* `list` gets the file's new list of tensors, if any is cut. */
static bool cut_file(struct q_model *model, const struct q_model_file *file, q_tensor_cutter *cut,
                     const void *context, struct q_model_file *list, struct q_error *err) {
    struct q_model_file pieces = {0};
    bool ok = true;
    for (size_t i = 0, copied = 0; ok && i < file->tensor_count; i++) {
        pieces.tensor_count = 0;
        ok = !q_tensor_in_model(&file->tensors[i]) ||
             cut(model, &file->tensors[i], context, &pieces, err);
        if (!pieces.tensor_count && !copied) continue;
        for (; ok && copied < i + !pieces.tensor_count; copied++)
            ok = q_file_add_tensor(list, file->tensors[copied], err);
        for (size_t k = 0; ok && k < pieces.tensor_count; k++)
            ok = q_file_add_tensor(list, pieces.tensors[k], err);
        copied = i + 1;
    }
    q_free(pieces.tensors);
    return ok;
}

bool q_model_cut(struct q_model *model, q_tensor_cutter *cut, const void *context,
                 struct q_error *err) {
    struct q_model_file *lists = q_alloc(model->file_count, sizeof *lists, err);
    bool ok = lists != NULL, any = false;
    for (size_t i = 0; ok && i < model->file_count; i++)
        ok = cut_file(model, &model->files[i], cut, context, &lists[i], err);
    for (size_t i = 0; lists && i < model->file_count; i++) {
        struct q_model_file *file = &model->files[i];
        if (!lists[i].tensors) continue;
        q_free(file->tensors);
        file->tensors = lists[i].tensors;
        file->tensor_count = file->tensor_capacity = lists[i].tensor_count;
        for (size_t t = 0; t < file->tensor_count; t++)
            file->tensors[t].file = file;
        any = true;
    }
    q_free(lists);
    return ok && (!any || q_model_sort_names(model, err));
}
