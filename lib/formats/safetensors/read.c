#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/bytes.h"
#include "common/numbers.h"
#include "lib/formats/safetensors/safetensors.h"

enum field { IGNORED, SHAPE, OFFSETS };

struct header {
    struct q_model *model;
    struct q_model_file *file;
    /* The entry being read. Its name is NULL between entries and inside the metadata. */
    struct q_tensor tensor;
    enum field field;
    bool has_dtype, has_shape, is_bundle;
    size_t rank, offset_count;
    uint64_t shape[Q_MAX_RANK], offsets[2];
};

static bool begin_entry(struct header *header, const struct q_json_event *event,
                        struct q_error *err) {
    *header = (struct header){.model = header->model, .file = header->file};
    if (strcmp(event->key, "__metadata__") == 0) return true;
    header->tensor.name = q_arena_copy(&header->model->arena, event->key, strlen(event->key), err);
    if (!header->tensor.name) return false;
    if (!event->key_is_unicode) return q_fail(err, Q_CORRUPT, "its name is not valid UTF-8");
    return event->type == Q_JSON_OBJECT || q_fail(err, Q_CORRUPT, "its entry is not an object");
}

static bool end_entry(struct header *header, struct q_error *err) {
    struct q_tensor *tensor = &header->tensor;
    if (!header->has_dtype || !header->has_shape || header->offset_count != 2)
        return q_fail(err, Q_CORRUPT, "it needs a dtype, a shape and two data_offsets");
    if (header->is_bundle) { /* bytes, until the model is dequantized */
        header->rank = 1;
        header->shape[0] = header->offsets[1] - q_min(header->offsets[0], header->offsets[1]);
    }
    if (!q_tensor_set_shape(tensor, header->shape, header->rank, &header->model->arena, err))
        return false;
    tensor->place = header->offsets[0];
    tensor->stored_bytes = q_tensor_bytes(tensor);
    if (header->offsets[1] != tensor->place + tensor->stored_bytes)
        return q_fail(err, Q_CORRUPT,
                      "its offsets %" PRIu64 " to %" PRIu64 " do not hold the %" PRIu64
                      " bytes that its shape and dtype need",
                      header->offsets[0], header->offsets[1], tensor->stored_bytes);
    if (!q_file_add_tensor(header->file, *tensor, err)) return false;
    tensor->name = NULL;
    return true;
}

static bool read_field(struct header *header, const struct q_json_event *event,
                       struct q_error *err) {
    header->field = IGNORED;
    if (event->type == Q_JSON_END) return true;
    if (event->type == Q_JSON_ARRAY && strcmp(event->key, "shape") == 0) {
        header->field = SHAPE;
        header->has_shape = true;
    } else if (event->type == Q_JSON_ARRAY && strcmp(event->key, "data_offsets") == 0) {
        header->field = OFFSETS;
    } else if (strcmp(event->key, "dtype") == 0) {
        header->is_bundle = strcmp(event->text, Q_SAFETENSORS_BUNDLE_DTYPE) == 0;
        header->has_dtype =
            q_dtype_named(header->is_bundle ? "U8" : event->text, &header->tensor.coding.dtype);
        return header->has_dtype || q_fail(err, Q_CORRUPT, "unknown dtype \"%.40s\"", event->text);
    }
    return true;
}

static bool read_number(struct header *header, const struct q_json_event *event,
                        struct q_error *err) {
    /* Below 2^62, so that the sums of offsets and sizes that follow cannot overflow. */
    int64_t value;
    if (event->type != Q_JSON_NUMBER || !q_parse_integer(event->text, 0, INT64_MAX / 2, &value))
        return q_fail(err, Q_CORRUPT, "\"%.40s\" in its %s is negative, not whole, or overflows",
                      event->text, header->field == SHAPE ? "shape" : "data_offsets");
    if (header->field == OFFSETS) {
        if (header->offset_count < 2) header->offsets[header->offset_count] = (uint64_t)value;
        header->offset_count++;
        return true;
    }
    if (header->rank == Q_MAX_RANK)
        return q_fail(err, Q_LIMIT, "it has more than %d dimensions", Q_MAX_RANK);
    header->shape[header->rank++] = (uint64_t)value;
    return true;
}

static bool visit(void *context, const struct q_json_event *event, struct q_error *err) {
    struct header *header = context;
    const bool ends = event->type == Q_JSON_END;
    if (event->depth == 0)
        return ends || event->type == Q_JSON_OBJECT || q_fail(err, Q_CORRUPT, "not a JSON object");
    if (event->depth == 1 && !ends) return begin_entry(header, event, err);
    if (!header->tensor.name) return true;
    if (event->depth == 1) return end_entry(header, err);
    if (event->depth == 2) return read_field(header, event, err);
    if (header->field == IGNORED) return true;
    return read_number(header, event, err);
}

static int by_place(const void *left, const void *right) {
    const struct q_tensor *a = left, *b = right;
    if (a->place != b->place) return q_order(a->place, b->place);
    if (a->stored_bytes != b->stored_bytes) return q_order(a->stored_bytes, b->stored_bytes);
    return strcmp(a->name ? a->name : "", b->name ? b->name : "");
}

static bool add_gap(struct q_model *model, struct q_model_file *file, uint64_t start, uint64_t end,
                    struct q_error *err) {
    if (!file->flaw) {
        file->flaw = q_arena_printf(&model->arena, err,
                                    "%s: bytes %" PRIu64 " to %" PRIu64 " belong to no tensor, so "
                                    "the safetensors library refuses the file; export it again",
                                    file->io.path, start, end);
        if (!file->flaw) return false;
    }
    return q_file_add_bytes(file, start, end - start, err);
}

/* Puts the tensors in file order, with the header and any gaps among them. */
static bool place_tensors(struct q_model *model, struct q_model_file *file, uint64_t data_start,
                          uint64_t *end, struct q_error *err) {
    for (size_t i = 0; i < file->tensor_count; i++)
        file->tensors[i].place += data_start;
    if (!q_file_add_bytes(file, 0, data_start, err)) return false;
    const size_t count = file->tensor_count;
    qsort(file->tensors, count, sizeof *file->tensors, by_place);
    const char *previous = NULL;
    *end = data_start;
    for (size_t i = 1; i < count; i++) {
        const struct q_tensor tensor = file->tensors[i];
        if (!tensor.stored_bytes) continue;
        if (tensor.place < *end)
            return q_fail(err, Q_CORRUPT,
                          "tensor \"%.300s\": its offsets overlap those of \"%.300s\"%s",
                          tensor.name, previous ? previous : "",
                          previous && !strcmp(previous, tensor.name) ? ", a duplicate name" : "");
        if (tensor.place > *end && !add_gap(model, file, *end, tensor.place, err)) return false;
        *end = tensor.place + tensor.stored_bytes;
        previous = tensor.name;
    }
    if (*end < file->io.stamp.size && !add_gap(model, file, *end, file->io.stamp.size, err))
        return false;
    if (file->tensor_count > count)
        qsort(file->tensors, file->tensor_count, sizeof *file->tensors, by_place);
    return true;
}

static bool fail_cut_short(const struct q_model_file *file, uint64_t end, struct q_error *err) {
    const struct q_tensor *first_cut = file->tensors;
    while (!first_cut->name || first_cut->place + first_cut->stored_bytes <= file->io.stamp.size)
        first_cut++;
    q_fail_truncated(err, file->io.path, end, file->io.stamp.size);
    return q_fail_in(err, "tensor \"%.300s\"", first_cut->name);
}

/* `tensor` is the entry that was being read, or NULL. */
static bool fail_in_header(struct q_model_file *file, const char *tensor, struct q_error *err) {
    file->tensor_count = 0;
    if (err->code != Q_CORRUPT && err->code != Q_LIMIT) return false;
    if (tensor) q_error_prefix(err, "tensor \"%.300s\"", tensor);
    if (err->code == Q_CORRUPT) q_error_suffix(err, "export or download the file again");
    return q_fail_in(err, "%s: header", file->io.path);
}

static bool open_file(struct q_model *model, struct q_model_file *file, struct q_error *err) {
    uint64_t length, end = 0;
    const uint64_t size = file->io.stamp.size;
    if (!q_file_read(&file->io, 0, Q_SAFETENSORS_PREFIX, &length, err)) return false;
    if (length > Q_SAFETENSORS_MAX_HEADER)
        return q_fail(err, Q_CORRUPT,
                      "%s: the header claims %" PRIu64 " bytes, over the format's limit of 100 MB; "
                      "the file is damaged or is not safetensors, so download it again",
                      file->io.path, length);
    const uint64_t data_start = Q_SAFETENSORS_PREFIX + length;
    if (data_start > size) return q_fail_truncated(err, file->io.path, data_start, size);

    struct header header = {.model = model, .file = file};
    if (!q_file_walk_json(file, Q_SAFETENSORS_PREFIX, length, visit, &header, err))
        return fail_in_header(file, header.tensor.name, err);
    if (!place_tensors(model, file, data_start, &end, err))
        return fail_in_header(file, header.tensor.name, err);
    return end <= size || fail_cut_short(file, end, err);
}

static bool recognises(const uint8_t head[Q_HEAD_SIZE]) {
    return q_load(head + 4, 4) == 0 && head[Q_SAFETENSORS_PREFIX] == '{';
}

const struct q_format q_format_safetensors = {.name = "safetensors",
                                              .summary = "files, shards and whole folders",
                                              .suffix = ".safetensors",
                                              .recognises = recognises,
                                              .open = open_file,
                                              .read = q_read_in_place,
                                              .metadata = q_safetensors_metadata};
