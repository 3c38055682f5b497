#include "workers/plan/shards.h"

#include <limits.h>
#include <string.h>

#include "common/path.h"
#include "lib/model/split.h"
#include "lib/open.h"

bool q_shards_check_name(const struct q_request *request, const char *suffix, struct q_error *err) {
    const char *name = q_path_name(request->destination);
    struct q_split_name split;
    if (!request->split_size) return true;
    if (!q_has_suffix(name, suffix) || q_split_name_parse(name, suffix, &split))
        return q_fail(err, Q_INVALID,
                      "%s: with --split-size, name the output as one file, such as model%s; the "
                      "numbers are added to that",
                      request->destination, suffix);
    return strlen(name) + strlen("-00001-of-00002") <= NAME_MAX ||
           q_fail(err, Q_LIMIT, "%s: the name is too long to be numbered; shorten it",
                  request->destination);
}

const char *q_shard_name(const struct q_request *request, size_t number, size_t count,
                         struct q_arena *arena, struct q_error *err) {
    const char *name = q_path_name(request->destination);
    if (!request->split_size) return "";
    if (count == 1) return name;
    const struct q_split_name split = {.stem_length = (int)(strrchr(name, '.') - name),
                                       .number = (unsigned)number + 1,
                                       .count = (unsigned)count};
    return q_split_name_make(name, split, arena, err);
}

bool q_shards_claim(const char *destination, const char *path) {
    const char *suffix = strrchr(destination, '.');
    struct q_split_name split;
    if (strcmp(destination, path) == 0) return true;
    if (!suffix || !q_split_name_parse(path, suffix, &split)) return false;
    return split.stem_length == suffix - destination &&
           memcmp(path, destination, (size_t)split.stem_length) == 0 &&
           strcmp(strrchr(path, '.'), suffix) == 0;
}

static bool prepend(const struct q_path_list **list, const char *path, struct q_arena *arena,
                    struct q_error *err) {
    const struct q_path_list first = {.path = path, .next = *list};
    *list = q_arena_copy(arena, &first, sizeof first, err);
    return *list != NULL;
}

struct search {
    const char *name, *directory;
    const struct q_path_list **found;
    struct q_arena *arena;
};

static bool add_if_claimed(void *context, const char *name, struct q_error *err) {
    const struct search *search = context;
    if (!q_shards_claim(search->name, name)) return true;
    const char *path = q_path_join(search->arena, search->directory, name, err);
    if (!path) return false;
    return prepend(search->found, path, search->arena, err);
}

bool q_shards_find(const char *destination, const char *directory, const struct q_path_list **found,
                   struct q_arena *arena, struct q_error *err) {
    struct search search = {
        .name = q_path_name(destination), .directory = directory, .found = found, .arena = arena};
    *found = NULL;
    return q_directory_each(directory, add_if_claimed, &search, err);
}

/* NULL unless there is exactly one. */
static const char *first_shard(const char *destination, struct q_arena *arena) {
    const struct q_path_list *shards;
    const char *first = NULL;
    struct q_error ignored;
    const char *directory = q_path_parent(arena, destination, &ignored);
    if (!directory || !q_shards_find(destination, directory, &shards, arena, &ignored)) return NULL;
    for (; shards; shards = shards->next) {
        const char *suffix = strrchr(shards->path, '.');
        struct q_split_name split;
        if (!suffix || !q_split_name_parse(shards->path, suffix, &split)) return NULL;
        if (split.number != 1) continue;
        if (first) return NULL;
        first = shards->path;
    }
    return first;
}

bool q_shards_list(struct q_model *model, const char *path, bool tolerant, struct q_arena *arena,
                   struct q_error *err) {
    if (q_model_list(model, path, tolerant, err)) return true;
    const char *first = err->code == Q_NOT_FOUND ? first_shard(path, arena) : NULL;
    if (!first) return false;
    q_model_close(model);
    return q_model_list(model, first, tolerant, err);
}

const struct q_path_list *q_request_replaces(const struct q_request *request, struct q_arena *arena,
                                             struct q_error *err) {
    const struct q_path_list *list = NULL;
    if (request->split_size) {
        const char *directory = q_path_parent(arena, request->destination, err);
        if (!directory) return NULL;
        if (!q_shards_find(request->destination, directory, &list, arena, err)) return NULL;
    }
    return prepend(&list, request->destination, arena, err) ? list : NULL;
}
