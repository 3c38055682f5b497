#include "daemon/queue/admission.h"

#include <inttypes.h>
#include <sys/random.h>

#include "common/log.h"
#include "daemon/queue/conflicts.h"
#include "daemon/queue/dependencies.h"

bool q_admission_name(struct q_job_row *row, struct q_arena *arena, struct q_error *err) {
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return q_fail(err, Q_INTERNAL, "the system gave no random bytes");
    row->token = q_arena_printf(arena, err, "%016" PRIx64, random);
    if (!row->token) return false;
    row->owner_name = q_arena_printf(arena, err, "%s", q_account_name(row->owner.id).text);
    return row->owner_name != NULL;
}

bool q_admission_validate(struct q_queue *queue, struct q_entry *entry, const struct q_job_row *row,
                          struct q_error *err) {
    if (!q_dependencies_prepare(queue, entry, row, err)) return false;
    if (!q_job_validate(&entry->job, &entry->arena, err)) return false;
    return q_conflicts_check_inputs(queue, entry, err);
}

struct q_entry *q_admission_new_entry(struct q_queue *queue, const struct q_job_row *row,
                                      struct q_error *err) {
    struct q_entry *entry = q_queue_new_entry(queue, row, err);
    if (entry && q_admission_validate(queue, entry, row, err)) return entry;
    q_entry_free(entry);
    return NULL;
}

void q_admission_complete_row(struct q_job_row *row, const struct q_entry *entry) {
    const struct q_request *request = &entry->job.request;
    if (request->destination) row->destination = request->destination;
    row->codec = request->codec ? request->codec->name : NULL;
}

bool q_admission_check(struct q_queue *queue, struct q_entry *entry, const struct q_job_row *row,
                       struct q_error *err) {
    if (!q_conflicts_check_outputs(queue, &entry->job.request, err)) return false;
    return q_dependencies_link(queue, entry, row, err);
}

void q_admission_add(struct q_queue *queue, struct q_entry *entry, const struct q_job_row *row) {
    entry->id = row->id;
    q_log(Q_LOG_INFO, "job %" PRId64 ": %s %s %s", row->id, row->kind, row->source,
          row->destination ? row->destination : "");
    q_queue_add(queue, entry);
}

/* Takes the entry, and sets it to NULL, if the job is added. It is NULL if the job was refused. */
static bool admit(struct q_queue *queue, struct q_entry **entry, struct q_job_row *row,
                  struct q_error *err) {
    /* The key counts before any refusal: by now the first job's output may be in the way. */
    if (!q_store_job_with_key(queue->store, row->owner.id, row->key, &row->id, err)) return false;
    if (row->id) return true;
    if (!*entry) return false;
    q_admission_complete_row(row, *entry);
    if (!q_admission_check(queue, *entry, row, err)) return false;
    if (!q_store_add_job(queue->store, row, err)) return false;
    q_admission_add(queue, *entry, row);
    *entry = NULL;
    return true;
}

bool q_admission_submit(struct q_queue *queue, struct q_job_row *row, struct q_error *err) {
    struct q_job_row admitted = *row;
    struct q_entry *entry = q_admission_new_entry(queue, row, err);
    pthread_mutex_lock(&queue->changes);
    const bool ok = admit(queue, &entry, &admitted, err);
    q_queue_schedule(queue);
    pthread_mutex_unlock(&queue->changes);
    q_entry_free(entry);
    row->id = admitted.id;
    return ok;
}

bool q_admission_estimate(struct q_queue *queue, const struct q_job_row *row,
                          struct q_writer *writer, struct q_error *err) {
    struct q_entry *entry = q_admission_new_entry(queue, row, err);
    if (!entry) return false;
    pthread_mutex_lock(&queue->changes);
    bool ok = q_admission_check(queue, entry, row, err), estimated = false;
    pthread_mutex_unlock(&queue->changes);
    if (ok) ok = q_job_foresee(&entry->job, writer, &estimated, err);
    q_entry_free(entry);
    if (!ok || estimated) return ok;
    return q_fail(err, Q_WRONG_STATE,
                  "a job that this one comes after has not written its input, so there is nothing "
                  "to estimate yet; wait for that job, or leave out --dry-run");
}
