#include "lib/formats/pytorch/state.h"

#include <inttypes.h>
#include <string.h>

#include "common/numbers.h"

#define REBUILD "torch._utils._rebuild_"

/* The marks of containers and objects. */
enum { UNSEEN, ENTERED, HAS_NO_TENSORS };

struct walk {
    const struct q_archive *archive;
    struct q_pytorch_state *state;
    struct q_arena *arena;
    size_t capacity, visits;
    unsigned depth;
    struct q_buffer name;
    const char *unknown_call; /* the outermost whose arguments are being walked, or NULL */
    unsigned attribute_depth; /* how many objects' states are being walked */
};

static bool visit(struct walk *walk, struct q_pickle_value *value, struct q_error *err);

static const char *current_name(const struct walk *walk) {
    return walk->name.length ? walk->name.data : "tensor";
}

static bool add_tensor(struct walk *walk, struct q_pytorch_tensor tensor, struct q_storage *storage,
                       struct q_error *err) {
    struct q_pytorch_state *state = walk->state;
    if (state->count == Q_PYTORCH_MAX_TENSORS)
        return q_fail(err, Q_LIMIT, "it has more than %d tensors", Q_PYTORCH_MAX_TENSORS);
    if (walk->name.length > Q_PYTORCH_MAX_NAME)
        return q_fail(err, Q_LIMIT, "a tensor's name passes %d bytes", Q_PYTORCH_MAX_NAME);
    tensor.shaped.name = q_arena_printf(walk->arena, err, "%s", current_name(walk));
    if (!tensor.shaped.name) return false;
    if (walk->unknown_call) {
        tensor.shaped.unclaimed =
            q_arena_printf(walk->arena, err, "it is made by %.100s, which quantd does not run",
                           walk->unknown_call);
        if (!tensor.shaped.unclaimed) return false;
    }
    if (storage) {
        storage->is_named = true;
        tensor.start += storage->start;
        tensor.storage_start = storage->start;
        tensor.storage_bytes = storage->bytes;
    }
    struct q_pytorch_tensor *tensors =
        q_grow(state->tensors, &walk->capacity, state->count + 1, sizeof tensor, err);
    if (!tensors) return false;
    state->tensors = tensors;
    tensors[state->count++] = tensor;
    return true;
}

/* Adds all of a storage as a vector, or an empty one for NULL. */
static bool add_storage(struct walk *walk, struct q_storage *storage, const char *doubt,
                        struct q_error *err) {
    static const uint64_t stride = 1;
    const enum q_dtype dtype = storage ? storage->dtype : Q_U8;
    const uint64_t elements = storage ? storage->bytes / q_dtype_bytes(dtype, 1) : 0;
    struct q_pytorch_tensor tensor = {.shaped = {.coding.dtype = dtype, .unclaimed = doubt},
                                      .strides = &stride,
                                      .is_contiguous = true};
    if (storage && !storage->has_dtype) tensor.shaped.unclaimed = "quantd does not know its dtype";
    if (!q_tensor_set_shape(&tensor.shaped, &elements, 1, walk->arena, err)) return false;
    return add_tensor(walk, tensor, storage, err);
}

static bool is_count(const struct q_pickle_value *value) {
    return value->type == Q_PICKLE_INTEGER && value->integer >= 0;
}

static bool read_counts(const struct q_pickle_value *tuple, uint64_t counts[Q_MAX_RANK],
                        size_t *rank, struct q_error *err) {
    struct q_pickle_value *values[Q_MAX_RANK];
    if (tuple->type != Q_PICKLE_CONTAINER)
        return q_fail(err, Q_UNSUPPORTED, "its shape or strides are not a tuple");
    *rank = q_pickle_unpack(tuple, values, Q_MAX_RANK);
    if (*rank > Q_MAX_RANK)
        return q_fail(err, Q_LIMIT, "it has more than %d dimensions", Q_MAX_RANK);
    for (size_t i = 0; i < *rank; i++) {
        if (!is_count(values[i]))
            return q_fail(err, Q_CORRUPT, "its shape or strides are negative or not whole");
        counts[i] = (uint64_t)values[i]->integer;
    }
    return true;
}

/* `offset` is in elements. */
static bool place_view(struct q_pytorch_tensor *tensor, uint64_t offset,
                       const struct q_storage *storage, struct q_error *err) {
    const struct q_tensor *shaped = &tensor->shaped;
    const uint64_t size = q_dtype_bytes(shaped->coding.dtype, 1), held = storage->bytes / size;
    tensor->is_contiguous = true;
    if (!shaped->elements) return true;
    uint64_t last = offset, dense_stride = 1;
    for (size_t d = shaped->rank; d--; dense_stride *= shaped->shape[d]) {
        uint64_t reach;
        if (!q_multiply(shaped->shape[d] - 1, tensor->strides[d], &reach)) reach = UINT64_MAX;
        if (!q_add(last, reach, &last)) last = UINT64_MAX;
        if (shaped->shape[d] > 1 && tensor->strides[d] != dense_stride)
            tensor->is_contiguous = false;
    }
    if (last >= held)
        return q_fail(err, Q_CORRUPT, "it reaches past the %" PRIu64 " elements of its storage",
                      held);
    if (shaped->elements > q_max(held, (uint64_t)1 << 32))
        return q_fail(err, Q_LIMIT, "it expands its storage to more than 2^32 elements");
    tensor->start = offset * size;
    return true;
}

/* The arguments are storage, offset, shape and strides. */
static bool add_view(struct walk *walk, struct q_pickle_value *const *arguments, enum q_dtype dtype,
                     const char *doubt, struct q_error *err) {
    struct q_storage *storage = q_storage_of(walk->archive, arguments[0]);
    uint64_t shape[Q_MAX_RANK], strides[Q_MAX_RANK];
    size_t rank, stride_count;
    if (!read_counts(arguments[2], shape, &rank, err)) return false;
    if (!read_counts(arguments[3], strides, &stride_count, err)) return false;
    if (!is_count(arguments[1]) || rank != stride_count)
        return q_fail(err, Q_CORRUPT, "its offset or strides are impossible");
    struct q_pytorch_tensor tensor = {.shaped = {.coding.dtype = dtype, .unclaimed = doubt}};
    if (!q_tensor_set_shape(&tensor.shaped, shape, rank, walk->arena, err)) return false;
    tensor.strides = q_arena_copy(walk->arena, strides, rank * sizeof *strides, err);
    if (!tensor.strides) return false;
    if (!place_view(&tensor, (uint64_t)arguments[1]->integer, storage, err)) return false;
    return add_tensor(walk, tensor, storage, err);
}

/* Version 2 adds requires_grad and hooks to the four arguments, and version 3 a dtype. Either may
 * end with a dict of flags. */
static bool add_rebuilt(struct walk *walk, struct q_pickle_value *const *arguments, size_t count,
                        bool has_dtype, struct q_error *err) {
    struct q_storage *storage = q_storage_of(walk->archive, arguments[0]);
    enum q_dtype dtype = storage->dtype;
    bool is_known = storage->has_dtype;
    if (has_dtype)
        is_known = count > 6 && arguments[6]->type == Q_PICKLE_GLOBAL &&
                   q_torch_dtype_named(arguments[6]->text, &dtype);
    if (!is_known) return add_storage(walk, storage, "quantd does not know its dtype", err);
    const size_t flags = has_dtype ? 7 : 6;
    const bool has_flags = count > flags && arguments[flags]->first;
    const char *doubt = has_flags ? "it is still to be negated or conjugated" : NULL;
    if (add_view(walk, arguments, dtype, doubt, err)) return true;
    return q_fail_in(err, "tensor \"%.300s\"", current_name(walk));
}

/* A key that is neither text nor an integer is named by its position. */
static bool visit_item(struct walk *walk, const struct q_pickle_value *key, size_t position,
                       struct q_pickle_value *value, struct q_error *err) {
    struct q_buffer *name = &walk->name;
    const size_t length = name->length;
    const char *dot = length ? "." : "";
    /* Without these three, a whole module has the names of its state dict. */
    const bool is_silent =
        key && walk->attribute_depth &&
        (q_pickle_is_text(key, "_modules") || q_pickle_is_text(key, "_parameters") ||
         q_pickle_is_text(key, "_buffers"));
    if (key && walk->depth == 1 && q_pickle_is_text(key, "param_groups"))
        walk->state->is_optimizer = true;
    if (is_silent) return visit(walk, value, err);
    const bool is_bad_text = key && key->type == Q_PICKLE_BAD_TEXT;
    if (is_bad_text || (key && key->type == Q_PICKLE_TEXT))
        q_buffer_printf(name, "%s%.*s", dot, Q_PYTORCH_MAX_NAME + 1, key->text);
    else if (key && key->type == Q_PICKLE_INTEGER)
        q_buffer_printf(name, "%s%" PRId64, dot, key->integer);
    else
        q_buffer_printf(name, "%s%zu", dot, position);
    if (!q_buffer_ok(name, err)) return false;
    const size_t before = walk->state->count;
    if (!visit(walk, value, err)) return false;
    if (is_bad_text && walk->state->count > before)
        return q_fail(err, Q_CORRUPT, "the name \"%.300s\" is not valid UTF-8", current_name(walk));
    name->length = length;
    if (name->data) name->data[length] = '\0';
    return true;
}

static bool visit_items(struct walk *walk, const struct q_pickle_value *holder,
                        struct q_error *err) {
    size_t position = 0;
    for (const struct q_pickle_item *item = holder->first; item; item = item->next)
        if (!visit_item(walk, item->key, position++, item->value, err)) return false;
    return true;
}

/* Python 2 gives an OrderedDict its items as a list of pairs. */
static bool visit_pairs(struct walk *walk, const struct q_pickle_value *list, struct q_error *err) {
    size_t position = 0;
    for (const struct q_pickle_item *item = list->first; item; item = item->next) {
        struct q_pickle_value *pair[2];
        if (q_pickle_unpack(item->value, pair, 2) != 2)
            return q_fail(err, Q_UNSUPPORTED, "an OrderedDict is not made of pairs");
        if (!visit_item(walk, pair[0], position++, pair[1], err)) return false;
    }
    return true;
}

static bool visit_attributes(struct walk *walk, struct q_pickle_value *state, struct q_error *err) {
    if (!state) return true;
    walk->attribute_depth++;
    const bool ok = visit(walk, state, err);
    walk->attribute_depth--;
    return ok;
}

/* What such a call makes of a tensor is not known, so any among its arguments is in doubt. */
static bool visit_unknown_call(struct walk *walk, const char *function,
                               struct q_pickle_value *arguments, struct q_error *err) {
    const char *outer = walk->unknown_call;
    const size_t before = walk->state->count;
    if (!outer) walk->unknown_call = function;
    if (!visit(walk, arguments, err)) return false;
    const bool is_tensor_without_data =
        q_starts_with(function, REBUILD) && walk->state->count == before;
    if (is_tensor_without_data && !add_storage(walk, NULL, NULL, err)) return false;
    walk->unknown_call = outer;
    return true;
}

static bool visit_call(struct walk *walk, const char *function, struct q_pickle_value *tuple,
                       struct q_error *err) {
    struct q_pickle_value *arguments[8];
    const size_t count = q_pickle_unpack(tuple, arguments, Q_COUNT(arguments));
    const bool is_v3 = strcmp(function, REBUILD "tensor_v3") == 0;
    const bool is_tensor = is_v3 || strcmp(function, REBUILD "tensor_v2") == 0 ||
                           strcmp(function, REBUILD "tensor") == 0;
    if (is_tensor && count >= 4 && count <= 8 && q_storage_of(walk->archive, arguments[0]))
        return add_rebuilt(walk, arguments, count, is_v3, err);
    if (strcmp(function, REBUILD "parameter") == 0 && count == 3)
        return visit(walk, arguments[0], err);
    if (strcmp(function, REBUILD "parameter_with_state") == 0 && count == 4)
        return visit(walk, arguments[0], err) && visit_attributes(walk, arguments[3], err);
    if (strcmp(function, "collections.OrderedDict") == 0 && count <= 1)
        return count ? visit_pairs(walk, arguments[0], err) : true;
    return visit_unknown_call(walk, function, tuple, err);
}

static bool visit_object(struct walk *walk, const struct q_pickle_value *object,
                         struct q_error *err) {
    struct q_pickle_call call = *object->call;
    /* A subclass of Tensor: a function, the class, that function's arguments, and the state. */
    struct q_pickle_value *parts[4];
    if (strcmp(call.function, "torch._tensor._rebuild_from_type_v2") == 0 && !call.state &&
        q_pickle_unpack(call.arguments, parts, 4) == 4 && parts[0]->type == Q_PICKLE_GLOBAL)
        call = (struct q_pickle_call){
            .function = parts[0]->text, .arguments = parts[2], .state = parts[3]};
    if (!visit_call(walk, call.function, call.arguments, err)) return false;
    if (!visit_items(walk, object, err)) return false;
    return visit_attributes(walk, call.state, err);
}

static bool note_other(struct walk *walk, struct q_error *err) {
    if (walk->state->first_other || walk->attribute_depth || walk->unknown_call) return true;
    walk->state->first_other = q_arena_printf(walk->arena, err, "%s", current_name(walk));
    return walk->state->first_other != NULL;
}

/* A value that is shared gives its tensors a name for each way to it, except around a cycle. */
static bool visit(struct walk *walk, struct q_pickle_value *value, struct q_error *err) {
    walk->visits++;
    if (walk->visits > Q_PYTORCH_MAX_VISITS)
        return q_fail(err, Q_LIMIT, "there are more than %d ways to its values",
                      Q_PYTORCH_MAX_VISITS);
    struct q_storage *storage = q_storage_of(walk->archive, value);
    if (storage) return add_storage(walk, storage, NULL, err);
    const bool is_object = value->type == Q_PICKLE_OBJECT;
    if (!is_object && value->type != Q_PICKLE_CONTAINER) return note_other(walk, err);
    if (value->mark != UNSEEN) return true;
    if (walk->depth == Q_PYTORCH_MAX_DEPTH)
        return q_fail(err, Q_LIMIT, "its values are nested more than %d deep", Q_PYTORCH_MAX_DEPTH);

    const size_t before = walk->state->count;
    value->mark = ENTERED;
    walk->depth++;
    if (!(is_object ? visit_object : visit_items)(walk, value, err)) return false;
    walk->depth--;
    value->mark = walk->state->count == before ? HAS_NO_TENSORS : UNSEEN;
    return value->mark == HAS_NO_TENSORS && is_object ? note_other(walk, err) : true;
}

static bool name_all(struct walk *walk, struct q_error *err) {
    const struct q_archive *archive = walk->archive;
    if (!visit(walk, archive->pickle.root, err)) return false;
    for (size_t i = 0; i < archive->storage_count; i++) {
        struct q_storage *storage = &archive->storages[i];
        if (storage->is_named) continue;
        q_buffer_clear(&walk->name);
        q_buffer_printf(&walk->name, "data/%s", storage->key);
        if (!q_buffer_ok(&walk->name, err)) return false;
        if (!add_storage(walk, storage, "no key or attribute leads to it", err)) return false;
    }
    return true;
}

bool q_pytorch_name_tensors(const struct q_archive *archive, struct q_pytorch_state *state,
                            struct q_arena *arena, struct q_error *err) {
    struct walk walk = {.archive = archive, .state = state, .arena = arena};
    const bool ok = name_all(&walk, err);
    struct q_pytorch_tensor *grown = state->tensors;
    state->tensors = ok ? q_arena_alloc(arena, state->count, sizeof *grown, err) : NULL;
    if (state->tensors && grown) memcpy(state->tensors, grown, state->count * sizeof *grown);
    q_free(grown);
    q_buffer_free(&walk.name);
    return state->tensors != NULL;
}
