#include "daemon/queue/dependencies.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/store/dependencies.h"
#include "workers/plan/shards.h"
#include "workers/run/destination.h"

bool q_dependencies_link(const struct q_queue *queue, struct q_entry *entry,
                         const struct q_job_row *row, struct q_error *err) {
    entry->waiting_count = 0;
    entry->blocked_by = 0;
    if (!q_entry_reserve_waits(entry, row->after_count, err)) return false;
    for (size_t i = 0; i < row->after_count; i++) {
        const int64_t job = row->after[i];
        enum q_standing standing;
        if (q_queue_find(queue, job)) {
            q_entry_wait_for(entry, job);
            continue;
        }
        if (!q_store_standing(queue->store, job, &standing, err)) return false;
        if (standing == Q_JOB_ABSENT && !entry->id)
            return q_fail(err, Q_NO_SUCH_JOB,
                          "there is no job %" PRId64 " to run after; `qctl jobs` lists them", job);
        if (standing != Q_JOB_SUCCEEDED) entry->blocked_by = job;
    }
    return true;
}

/* As a destination is named, also if it lies in a directory that is yet to be written. */
static const char *true_name(struct q_arena *arena, const char *path, struct q_error *err) {
    const char *name = q_destination_resolve(arena, path, err);
    if (name || err->code != Q_NOT_FOUND) return name;
    const char *parent = q_path_parent(arena, path, err);
    if (!parent) return NULL;
    parent = true_name(arena, parent, err);
    return parent ? q_path_join(arena, parent, q_path_name(path), err) : NULL;
}

struct output {
    const struct output *next;
    const char *path;
    bool is_split;
};

bool q_dependencies_resolve(const struct q_request *request, struct q_resolved_inputs *resolved,
                            struct q_arena *arena, struct q_error *err) {
    for (size_t i = 0; i < request->input_count; i++) {
        resolved->paths[i] = true_name(arena, request->inputs[i].path, err);
        if (!resolved->paths[i]) return false;
    }
    return true;
}

static bool mark(struct q_request *request, const struct q_resolved_inputs *resolved,
                 const struct output *outputs) {
    bool marked = false;
    for (size_t i = 0; i < request->input_count; i++) {
        const char *path = resolved->paths[i];
        for (const struct output *output = outputs; output; output = output->next) {
            const bool is_shard = output->is_split && q_shards_claim(output->path, path);
            if (is_shard || q_paths_overlap(path, output->path))
                request->inputs[i].is_pending = marked = true;
        }
    }
    return marked;
}

bool q_dependencies_mark(struct q_request *request, const struct q_resolved_inputs *resolved,
                         const struct q_request *writer) {
    const struct output output = {.path = writer->destination, .is_split = writer->split_size};
    return output.path && mark(request, resolved, &output);
}

static bool copy_outputs(const struct q_queue *queue, const struct output **outputs,
                         struct q_arena *arena, struct q_error *err) {
    for (const struct q_entry *entry = queue->entries; entry; entry = entry->next) {
        const struct q_request *request = &entry->job.request;
        if (!request->destination) continue;
        struct output output = {.next = *outputs, .is_split = request->split_size};
        output.path = q_arena_copy(arena, request->destination, strlen(request->destination), err);
        if (!output.path) return false;
        *outputs = q_arena_copy(arena, &output, sizeof output, err);
        if (!*outputs) return false;
    }
    return true;
}

bool q_dependencies_prepare(struct q_queue *queue, struct q_entry *entry,
                            const struct q_job_row *row, struct q_error *err) {
    if (!row->after_count) return true;
    struct q_request *request = &entry->job.request;
    struct q_arena arena = {0};
    const struct output *outputs = NULL;
    struct q_resolved_inputs resolved = {0};
    pthread_mutex_lock(&queue->changes);
    bool ok = q_dependencies_link(queue, entry, row, err);
    if (ok) ok = copy_outputs(queue, &outputs, &arena, err);
    pthread_mutex_unlock(&queue->changes);
    if (ok) ok = q_dependencies_resolve(request, &resolved, &arena, err);
    if (ok) mark(request, &resolved, outputs);
    q_arena_free(&arena);
    /* It is cancelled for that job's failure, and not refused for what that job did not write. */
    for (size_t i = 0; entry->blocked_by && i < request->input_count; i++)
        request->inputs[i].is_pending = true;
    return ok;
}
