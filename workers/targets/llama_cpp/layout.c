/* Where each key and tensor of a GGUF goes, in one file or in several. */
#include <inttypes.h>
#include <string.h>

#include "common/numbers.h"
#include "workers/plan/shards.h"
#include "workers/targets/llama_cpp/draft.h"
#include "workers/targets/llama_cpp/mixes.h"

enum { START_BYTES = 24 }; /* the magic, the version and two counts */
enum { FILE_TYPE_MXFP4 = 38, FILE_TYPE_NVFP4 = 39 };
static const enum q_gguf_value VALUE_U16 = 2;

/* One of the files, which holds the entries from `first` up to `end`. */
struct shard {
    size_t number, count; /* from 0 */
    struct q_gguf_draft_entry *first, *end;
};

/* The one float type of all the source's tensors, which `decompress` then goes back to. */
static const char *source_dtype(const struct q_gguf_draft *draft) {
    if (q_gguf_of(draft->file)) return q_gguf_text(q_gguf_of(draft->file), Q_GGUF_SOURCE_DTYPE);
    const char *name = NULL;
    for (const struct q_gguf_draft_entry *entry = draft->entries;
         entry < draft->entries + draft->count; entry++) {
        const char *own = q_dtypes[q_coding_plain_dtype(&entry->shaped.coding)].name;
        if (entry->shaped.name) name = !name || name == own ? own : "";
    }
    return name ? name : "";
}

uint64_t q_gguf_padded(const struct q_gguf_draft *draft, uint64_t size) {
    return q_divide_up(size, draft->alignment) * draft->alignment;
}

static const struct q_ggml_type *type_of(const struct q_gguf_draft_entry *entry) {
    const struct q_coding *coding = &entry->item.coding;
    return q_coding_is_lossy(coding) ? q_ggml_type_of(coding->codec)
                                     : q_ggml_plain_type(coding->dtype);
}

uint64_t q_gguf_entry_size(const struct q_gguf_draft_entry *entry) {
    return q_coding_size(&entry->item.coding, entry->shaped.elements);
}

/* A file that is made to a size goes by the type that most of its weights have. */
static unsigned commonest_type(const struct q_gguf_draft *draft) {
    uint64_t weights[Q_GGML_TYPES] = {0};
    unsigned commonest = Q_GGML_F32;
    for (size_t i = 0; i < draft->count; i++) {
        const struct q_ggml_type *type = type_of(&draft->entries[i]);
        if (!type) continue;
        weights[q_ggml_number(type)] += draft->entries[i].shaped.elements;
        if (weights[q_ggml_number(type)] > weights[commonest]) commonest = q_ggml_number(type);
    }
    return commonest;
}

/* llama.cpp calls a file of floats by the 4-bit weights that were repacked into it. */
static unsigned file_type(const struct q_gguf_draft *draft) {
    const struct q_request *request = draft->plan->request;
    const struct q_gguf_mix *mix =
        request->codec->target_kinds
            ? q_gguf_mix_around(commonest_type(draft))
            : q_gguf_mix_of(request->codec, q_json_flag(request->options, "mix"));
    for (size_t i = 0; q_ggml_types[mix->type].length == 1 && i < draft->count; i++) {
        const struct q_ggml_type *type = type_of(&draft->entries[i]);
        if (type == &q_ggml_types[Q_BLOCK_MXFP4]) return FILE_TYPE_MXFP4;
        if (type == &q_ggml_types[Q_BLOCK_NVFP4]) return FILE_TYPE_NVFP4;
    }
    return mix->file_type;
}

static uint64_t listed_size(const struct q_gguf_draft_entry *entry) {
    return 8 + strlen(entry->name) + 4 + 8 * (uint64_t)entry->shaped.rank + 4 + 8;
}

static bool list_entry(const struct q_gguf_draft_entry *entry, uint64_t offset,
                       struct q_buffer *head, struct q_error *err) {
    const struct q_tensor *tensor = &entry->shaped;
    const struct q_ggml_type *type = type_of(entry);
    if (strlen(entry->name) > Q_GGUF_MAX_NAME || tensor->rank > Q_GGUF_MAX_RANK || !type)
        return q_fail(err, Q_UNSUPPORTED,
                      "%s: tensor \"%.300s\": a GGUF holds names of up to %d bytes, %d dimensions, "
                      "and floats or signed integers; rename or reshape it",
                      tensor->file->io.path, tensor->name, Q_GGUF_MAX_NAME, Q_GGUF_MAX_RANK);
    q_gguf_add_text(head, entry->name);
    q_gguf_describe_tensor(head, tensor->shape, tensor->rank, q_ggml_number(type), offset);
    return true;
}

/* Only the first shard has the model's keys, but each must say how it is aligned. */
static void put_split_keys(const struct q_gguf_draft *draft, const struct shard *shard,
                           struct q_gguf_keys *keys) {
    if (shard->count == 1) return;
    if (shard->number && draft->alignment != Q_GGUF_USUAL_ALIGNMENT)
        q_gguf_put_count(keys, "general", "alignment", draft->alignment);
    q_gguf_begin_key(keys, "split", "no", VALUE_U16);
    q_gguf_add_word(&keys->bytes, shard->number, 2);
    q_gguf_begin_key(keys, "split", "count", VALUE_U16);
    q_gguf_add_word(&keys->bytes, shard->count, 2);
    q_gguf_begin_key(keys, "split", "tensors.count", Q_GGUF_I32);
    q_gguf_add_word(&keys->bytes, draft->count, 4);
}

static void begin_header(const struct q_gguf_draft *draft, const struct shard *shard,
                         struct q_buffer *head) {
    const struct q_gguf_keys none = {0}, *keys = shard->number ? &none : &draft->keys;
    struct q_gguf_keys split = {0};
    put_split_keys(draft, shard, &split);
    q_gguf_begin_header(head, (uint64_t)(shard->end - shard->first), keys->count + split.count);
    q_buffer_add(head, q_buffer_text(&keys->bytes), keys->bytes.length);
    q_buffer_add(head, q_buffer_text(&split.bytes), split.bytes.length);
    head->failed |= split.bytes.failed;
    q_buffer_free(&split.bytes);
}

/* Takes as many entries from `first` on as fit the limit. A shard that has only one may not fit,
 * and the first may have only the keys. */
static bool fill_shard(const struct q_gguf_draft *draft, struct shard *shard, uint64_t limit,
                       struct q_error *err) {
    struct q_gguf_keys split = {0};
    put_split_keys(draft, shard, &split);
    uint64_t header = START_BYTES + split.bytes.length, data = 0;
    const bool ok = q_buffer_ok(&split.bytes, err);
    q_buffer_free(&split.bytes);
    if (!shard->number) header += draft->keys.bytes.length;
    for (shard->end = shard->first; shard->end < draft->entries + draft->count; shard->end++) {
        header += listed_size(shard->end);
        data += q_gguf_padded(draft, q_gguf_entry_size(shard->end));
        const bool may_end = !shard->number || shard->end > shard->first;
        if (may_end && q_gguf_padded(draft, header) + data > limit) break;
    }
    return ok;
}

static bool count_shards(const struct q_gguf_draft *draft, uint64_t limit, size_t *count,
                         struct q_error *err) {
    const struct q_gguf_draft_entry *end = draft->entries + draft->count;
    struct shard shard = {.count = 1, .first = draft->entries};
    *count = 1;
    if (!fill_shard(draft, &shard, limit, err)) return false;
    if (shard.end == end) return true;
    /* The count is not known yet, but the keys take the same space for any above one. */
    for (shard.count = 2; shard.first < end; shard.number++) {
        if (!fill_shard(draft, &shard, limit, err)) return false;
        shard.first = shard.end;
    }
    *count = shard.number;
    return *count <= Q_MOST_SHARDS ||
           q_fail(err, Q_LIMIT,
                  "--split-size %" PRIu64 " would make %zu files, and the most is %d; give a "
                  "larger size, with a unit as in 4GB",
                  limit, *count, Q_MOST_SHARDS);
}

/* Gives the file's size. `zeros` is as long as the alignment. */
static bool add_shard(struct q_gguf_draft *draft, const struct shard *shard, const char *zeros,
                      uint64_t *size, struct q_error *err) {
    struct q_plan *plan = draft->plan;
    const char *name = q_shard_name(plan->request, shard->number, shard->count, &plan->arena, err);
    if (!name) return false;
    if (!q_plan_add_new_output(plan, name, draft->file->mode, err)) return false;
    struct q_planned_output *output = q_plan_last_output(plan);
    struct q_buffer *head = &output->head;
    begin_header(draft, shard, head);
    uint64_t end = 0;
    for (struct q_gguf_draft_entry *entry = shard->first; entry < shard->end; entry++) {
        entry->item.offsets[0] = q_gguf_padded(draft, end);
        output->gap_bytes += entry->item.offsets[0] - end;
        if (!list_entry(entry, entry->item.offsets[0], head, err)) return false;
        end = entry->item.offsets[0] + q_gguf_entry_size(entry);
    }
    q_buffer_add(head, zeros, q_gguf_padded(draft, head->length) - head->length);
    if (!q_buffer_ok(head, err)) return false;
    for (struct q_gguf_draft_entry *entry = shard->first; entry < shard->end; entry++) {
        if (!entry->shaped.name) entry->item.coding.dtype = Q_U8;
        entry->item.offsets[0] += head->length;
        if (!q_plan_add(plan, entry->item, err)) return false;
    }
    *size = head->length + q_gguf_padded(draft, end);
    /* The gaps between tensors are holes, but the last one's padding must be written. */
    const struct q_tensor *padding =
        q_tensor_of_bytes(draft->file, zeros, q_gguf_padded(draft, end) - end, &plan->arena, err);
    if (!padding) return false;
    return q_plan_add(plan, (struct q_item){.reference = padding, .offsets = {head->length + end}},
                      err);
}

static bool add_shards(struct q_gguf_draft *draft, struct q_error *err) {
    struct q_plan *plan = draft->plan;
    const uint64_t limit = plan->request->split_size ? plan->request->split_size : UINT64_MAX;
    const char *zeros = q_arena_alloc(&plan->arena, draft->alignment, 1, err);
    if (!zeros) return false;
    struct shard shard = {.first = draft->entries};
    uint64_t too_large = 0, largest = 0;
    const char *culprit = NULL;
    if (!count_shards(draft, limit, &shard.count, err)) return false;
    for (; shard.number < shard.count; shard.number++) {
        uint64_t size;
        if (!fill_shard(draft, &shard, limit, err)) return false;
        if (!add_shard(draft, &shard, zeros, &size, err)) return false;
        too_large += size > limit;
        if (size > largest) culprit = shard.first < shard.end ? shard.first->name : "the keys";
        largest = q_max(largest, size);
        shard.first = shard.end;
    }
    if (!too_large) return true;
    return q_plan_note(plan, err,
                       "a tensor is never cut, so %" PRIu64
                       " file%s over --split-size; the largest takes %s, for %s",
                       too_large, too_large == 1 ? " is" : "s are", q_size_label(largest).text,
                       culprit);
}

uint64_t q_gguf_most_header_bytes(const struct q_gguf_draft *draft) {
    enum { LAST_KEYS_BYTES = 160, SPLIT_KEYS_BYTES = 120 };
    uint64_t bytes = START_BYTES + draft->keys.bytes.length + LAST_KEYS_BYTES;
    for (size_t i = 0; i < draft->count; i++)
        bytes += listed_size(&draft->entries[i]);
    /* At worst, the keys and each tensor have a file of their own. */
    const uint64_t files = draft->plan->request->split_size ? draft->count + 1 : 0;
    return q_gguf_padded(draft, bytes) +
           files * (START_BYTES + SPLIT_KEYS_BYTES + draft->alignment);
}

bool q_gguf_lay_out(struct q_gguf_draft *draft, struct q_error *err) {
    q_gguf_put_count(&draft->keys, "general", "quantization_version", 2);
    q_gguf_put_count(&draft->keys, "general", "file_type", file_type(draft));
    if (*source_dtype(draft))
        q_gguf_put_text(&draft->keys, NULL, Q_GGUF_SOURCE_DTYPE, source_dtype(draft));
    if (!q_buffer_ok(&draft->keys.bytes, err)) return false;
    draft->plan->to_directory = draft->plan->request->split_size != 0;
    return add_shards(draft, err);
}
