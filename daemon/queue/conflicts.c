#include "daemon/queue/conflicts.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "workers/plan/shards.h"

/* A copy, which outlives its job's entry. */
struct input {
    struct input *next;
    const char *path;
    int64_t job;
    enum q_state state;
};

static bool fail_conflict(const char *destination, const char *relation, int64_t job,
                          enum q_state state, struct q_error *err) {
    return q_fail(err, Q_OUTPUT_CONFLICT,
                  "%s is %s of job %" PRId64 ", which is %s; wait for that job, cancel it, or name "
                  "another output",
                  destination, relation, job, q_state_names[state]);
}

/* The writer's own dependencies will have ended before it starts. */
static bool copy_inputs(const struct q_queue *queue, const struct q_entry *writer,
                        struct input **link, struct q_arena *arena, struct q_error *err) {
    for (const struct q_entry *entry = queue->entries; entry; entry = entry->next) {
        if (q_entry_waits_for(writer, entry->id)) continue;
        for (size_t i = 0; i < entry->job.request.input_count; i++) {
            const char *path = entry->job.request.inputs[i].path;
            struct input *input = q_arena_alloc(arena, 1, sizeof *input, err);
            if (!input) return false;
            *input = (struct input){.job = entry->id, .state = entry->state};
            input->path = q_arena_copy(arena, path, strlen(path), err);
            if (!input->path) return false;
            *link = input;
            link = &input->next;
        }
    }
    return true;
}

/* Gives "" for a path that leads nowhere, or where its job could not go either. */
static bool resolve(const char *path, char resolved[PATH_MAX], struct q_error *err) {
    if (realpath(path, resolved)) return true;
    *resolved = '\0';
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES ||
           q_fail_system(err, errno, "%s, which another job reads", path);
}

/* The input may be a link: neither the link nor what it leads to may go. */
static bool check_input(const struct input *input, const char *destination, struct q_arena *arena,
                        struct q_error *err) {
    char target[PATH_MAX], folder[PATH_MAX];
    if (!resolve(input->path, target, err)) return false;
    if (!*target) return true;
    const char *parent = q_path_parent(arena, input->path, err);
    if (!parent) return false;
    if (!resolve(parent, folder, err)) return false;
    const char *link = q_path_join(arena, folder, q_path_name(input->path), err);
    if (!link) return false;
    if (!q_paths_overlap(target, destination) && !q_path_within(link, destination)) return true;
    return fail_conflict(destination, "a source", input->job, input->state, err);
}

static bool check_inputs(struct q_queue *queue, const struct q_entry *writer, struct q_arena *arena,
                         struct q_error *err) {
    const struct q_path_list *replaced = q_request_replaces(&writer->job.request, arena, err);
    if (!replaced) return false;
    struct input *inputs = NULL;
    pthread_mutex_lock(&queue->changes);
    const bool copied = copy_inputs(queue, writer, &inputs, arena, err);
    pthread_mutex_unlock(&queue->changes);
    if (!copied) return false;
    for (; replaced; replaced = replaced->next) {
        enum q_path_type type;
        if (!q_path_probe(replaced->path, &type, err)) return false;
        for (const struct input *input = inputs; type && input; input = input->next)
            if (!check_input(input, replaced->path, arena, err)) return false;
    }
    return true;
}

bool q_conflicts_check_inputs(struct q_queue *queue, const struct q_entry *writer,
                              struct q_error *err) {
    if (!writer->job.request.destination) return true;
    struct q_arena arena = {0};
    const bool ok = check_inputs(queue, writer, &arena, err);
    q_arena_free(&arena);
    return ok;
}

static bool claims(const struct q_request *request, const struct q_request *other) {
    return request->split_size && q_shards_claim(request->destination, other->destination);
}

const char *q_conflicts_shared_output(const struct q_request *request,
                                      const struct q_request *other) {
    if (!request->destination || !other->destination) return NULL;
    if (claims(request, other)) return other->destination;
    if (claims(other, request) || q_paths_overlap(request->destination, other->destination))
        return request->destination;
    return NULL;
}

bool q_conflicts_check_outputs(const struct q_queue *queue, const struct q_request *request,
                               struct q_error *err) {
    for (const struct q_entry *entry = queue->entries; entry; entry = entry->next) {
        const char *shared = q_conflicts_shared_output(request, &entry->job.request);
        if (shared) return fail_conflict(shared, "the output", entry->id, entry->state, err);
    }
    return true;
}
