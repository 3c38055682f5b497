#include "daemon/queue/entry.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "daemon/store/deltas.h"
#include "daemon/store/directories.h"
#include "daemon/store/results.h"

const char *const q_state_names[Q_STATES] = {"queued", "running", "paused"};

/* Another program's lock on the database holds a job up, and does not cost it its work. */
static bool should_try_again(const struct q_entry *entry, struct q_error *err) {
    if (err->code != Q_LOCKED) return false;
    q_log(Q_LOG_WARNING, "job %" PRId64 " is waiting: %s", entry->id, err->message);
    usleep(200000); /* a database that was moved away refuses at once */
    return entry->job.stop == Q_KEEP_GOING || q_fail(err, Q_STOPPED, "stopped");
}

static bool record(void *context, const struct q_result *results, size_t count,
                   struct q_error *err) {
    struct q_entry *entry = context;
    while (!q_store_add_results(entry->store, entry->id, results, count, err))
        if (!should_try_again(entry, err)) return false;
    return true;
}

static bool revise(void *context, const struct q_result *results, size_t count,
                   struct q_error *err) {
    struct q_entry *entry = context;
    while (!q_store_revise_results(entry->store, entry->id, results, count, err))
        if (!should_try_again(entry, err)) return false;
    return true;
}

static bool forget(void *context, struct q_error *err) {
    struct q_entry *entry = context;
    while (!q_store_start_run(entry->store, entry->id, err))
        if (!should_try_again(entry, err)) return false;
    return true;
}

static bool wrote(void *context, const char *identity, bool *answer, struct q_error *err) {
    const struct q_entry *entry = context;
    return q_store_has_directory(entry->store, identity, answer, err);
}

static bool list_deltas(void *context, struct q_buffer *paths, struct q_error *err) {
    const struct q_entry *entry = context;
    return q_store_list_deltas(entry->store, paths, err);
}

static bool copy_text(struct q_entry *entry, const char *text, const char **copy,
                      struct q_error *err) {
    *copy = text ? q_arena_copy(&entry->arena, text, strlen(text), err) : NULL;
    return !text || *copy;
}

static bool fill(struct q_entry *entry, const char *journals, const struct q_job_row *row,
                 struct q_error *err) {
    struct q_job *job = &entry->job;
    struct q_arena *arena = &entry->arena;
    const char *source, *destination;
    const struct q_json *options = q_json_parse(row->options, strlen(row->options), arena, err);
    if (!options) return false;
    if (!copy_text(entry, row->source, &source, err)) return false;
    if (!copy_text(entry, row->destination, &destination, err)) return false;
    if (!copy_text(entry, row->token, &job->token, err)) return false;
    job->journal_path = q_path_join(arena, journals, job->token, err);
    if (!job->journal_path) return false;
    job->owner = row->owner;
    job->owner.groups =
        q_arena_copy(arena, row->owner.groups, row->owner.group_count * sizeof(gid_t), err);
    if (!job->owner.groups) return false;
    job->priority = row->priority;
    job->host = (struct q_job_host){.context = entry,
                                    .record = record,
                                    .revise = revise,
                                    .forget = forget,
                                    .wrote = wrote,
                                    .list_deltas = list_deltas};
    return q_request_parse(&job->request, row->kind, source, destination, options, err);
}

struct q_entry *q_entry_new(struct q_store *store, const char *journals,
                            const struct q_job_row *row, struct q_error *err) {
    struct q_entry *entry = q_alloc(1, sizeof *entry, err);
    if (!entry) return NULL;
    entry->store = store;
    entry->id = row->id;
    entry->is_in_batch = row->batch != NULL;
    entry->crashes = row->deaths.crashes;
    if (fill(entry, journals, row, err)) return entry;
    q_entry_free(entry);
    return NULL;
}

void q_entry_free(struct q_entry *entry) {
    if (!entry) return;
    q_free(entry->waiting_for);
    q_arena_free(&entry->arena);
    q_free(entry);
}

bool q_entry_reserve_waits(struct q_entry *entry, size_t more, struct q_error *err) {
    const size_t needed = entry->waiting_count + more;
    if (needed <= entry->waiting_capacity) return true;
    int64_t *grown =
        q_grow(entry->waiting_for, &entry->waiting_capacity, needed, sizeof *grown, err);
    if (grown) entry->waiting_for = grown;
    return grown != NULL;
}

static int64_t *find_wait(const struct q_entry *entry, int64_t job) {
    for (size_t i = 0; i < entry->waiting_count; i++)
        if (entry->waiting_for[i] == job) return &entry->waiting_for[i];
    return NULL;
}

void q_entry_wait_for(struct q_entry *entry, int64_t job) {
    if (!find_wait(entry, job)) entry->waiting_for[entry->waiting_count++] = job;
}

bool q_entry_waits_for(const struct q_entry *entry, int64_t job) {
    return find_wait(entry, job) != NULL;
}

void q_entry_note_end(struct q_entry *entry, const struct q_entry *ended) {
    int64_t *wait = find_wait(entry, ended->id);
    if (!wait) return;
    *wait = entry->waiting_for[--entry->waiting_count];
    if (!ended->succeeded) entry->blocked_by = ended->id;
}
