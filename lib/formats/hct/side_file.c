#include "lib/formats/hct/side_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/numbers.h"
#include "common/path.h"
#include "lib/model/config.h"
#include "lib/model/format.h"

enum { VERSION = 1, MAX_BYTES = 64 << 20 };

static int by_stem(const void *a, const void *b) {
    return strcmp(((const struct q_side_entry *)a)->stem, ((const struct q_side_entry *)b)->stem);
}

static bool read_entries(struct q_side_file *side, const char *text, size_t size,
                         struct q_arena *arena, struct q_error *err) {
    const struct q_json *root = q_json_parse(text, size, arena, err);
    if (!root) return false;
    const struct q_json *tensors = q_json_get(root, "tensors");
    const int64_t version = q_json_integer(root, "version", 0);
    if (version > VERSION)
        return q_fail(err, Q_UNSUPPORTED, "version %" PRId64 " needs a newer quantd", version);
    if (!tensors || tensors->type != Q_JSON_OBJECT)
        return q_fail(err, Q_CORRUPT, "it has no \"tensors\"");
    struct q_side_entry *entries = q_arena_alloc(arena, tensors->count, sizeof *entries, err);
    if (!entries) return false;
    struct q_side_entry *entry = entries;
    Q_JSON_EACH (facts, tensors) {
        if (!q_json_text(facts, "name", NULL))
            return q_fail(err, Q_CORRUPT, "\"%.300s\" has no name", facts->key);
        if (q_json_get(facts, "name")->is_altered)
            return q_fail(err, Q_CORRUPT, "the name of \"%.300s\" is not valid UTF-8", facts->key);
        *entry++ = (struct q_side_entry){.stem = facts->key, .facts = facts};
    }
    qsort(entries, tensors->count, sizeof *entries, by_stem);
    side->entries = entries;
    side->count = tensors->count;
    return true;
}

bool q_side_file_load(struct q_side_file *side, const struct q_model_file *file,
                      struct q_arena *arena, struct q_error *err) {
    *side = (struct q_side_file){0};
    side->path = q_path_beside(file, Q_HCT_SIDE_FILE, arena, err);
    if (!side->path) return false;
    enum q_path_type type;
    if (!q_path_probe(side->path, &type, err)) return false;
    if (type == Q_PATH_ABSENT) return true;
    size_t size;
    const char *text = q_file_load(side->path, MAX_BYTES, arena, &size, err);
    if (!text) return false;
    if (read_entries(side, text, size, arena, err)) return true;
    q_error_suffix(err, "mend it, or remove it to have the names guessed");
    return q_fail_in(err, "%s", side->path);
}

const struct q_json *q_side_file_find(struct q_side_file *side, const char *stem) {
    if (!side->count) return NULL;
    const struct q_side_entry key = {.stem = stem};
    struct q_side_entry *entry = bsearch(&key, side->entries, side->count, sizeof *entry, by_stem);
    if (!entry) return NULL;
    entry->found = true;
    return entry->facts;
}

void q_side_file_begin(struct q_writer *writer) {
    q_writer_open_indented(writer);
    q_put_object(writer, NULL);
    q_put_integer(writer, "version", VERSION);
    q_put_object(writer, "tensors");
}

void q_side_file_add(struct q_writer *writer, const char *stem, const struct q_tensor *tensor) {
    q_put_object(writer, stem);
    q_put_text(writer, "name", tensor->name);
    q_put_text(writer, "dtype", q_dtypes[q_coding_plain_dtype(&tensor->coding)].name);
    q_put_shape(writer, "shape", tensor);
    q_put_end(writer);
}

struct q_buffer q_side_file_end(struct q_writer *writer) {
    q_put_end(writer);
    q_put_end(writer);
    return q_writer_finish(writer);
}

bool q_tensor_shape_from_json(struct q_tensor *tensor, const struct q_json *list,
                              struct q_arena *arena, struct q_error *err) {
    uint64_t shape[Q_MAX_RANK];
    size_t rank = 0;
    Q_JSON_EACH (dimension, list) {
        int64_t size;
        if (rank == Q_MAX_RANK || dimension->type != Q_JSON_NUMBER ||
            !q_parse_integer(dimension->text, 0, INT64_MAX, &size))
            return q_fail(err, Q_CORRUPT, "its shape is not a list of sizes");
        shape[rank++] = (uint64_t)size;
    }
    return q_tensor_set_shape(tensor, shape, rank, arena, err);
}
