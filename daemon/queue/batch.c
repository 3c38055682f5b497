#include "daemon/queue/batch.h"

#include <string.h>

#include "common/checksum.h"
#include "common/visibility.h"
#include "daemon/queue/admission.h"
#include "daemon/queue/conflicts.h"
#include "daemon/store/batches.h"
#include "workers/run/destination.h"

#define EACH_STEP(step, batch)                                                                     \
    for (struct q_step * (step) = (batch)->steps; (step) < (batch)->steps + (batch)->step_count;   \
         (step)++)

/* Closes the writer, whose object is still open. */
static const char *keep_text(const struct q_job_batch *batch, struct q_writer *writer,
                             struct q_error *err) {
    q_put_end(writer);
    const struct q_buffer *text = &writer->text;
    const char *kept =
        q_buffer_ok(text, err) ? q_arena_copy(batch->arena, text->data, text->length, err) : NULL;
    q_writer_close(writer);
    return kept;
}

/* Where a job runs, and what it may replace, make no difference to its outcome. */
static bool decides_outcome(const struct q_json *option) {
    return strcmp(option->key, "force") != 0 && strcmp(option->key, "device") != 0 &&
           strcmp(option->key, Q_VISIBILITY_KEY) != 0;
}

static bool hash_request(const struct q_job_batch *batch, struct q_step *step,
                         struct q_error *err) {
    struct q_writer writer;
    q_writer_open(&writer);
    q_put_object(&writer, NULL);
    q_put_text(&writer, step->row.kind, step->row.source);
    q_put_text(&writer, "", step->row.destination);
    Q_JSON_EACH (option, step->options)
        if (decides_outcome(option)) q_put_tree(&writer, option->key, option);
    const char *text = keep_text(batch, &writer, err);
    if (text) step->row.request_hash = q_checksum(text, strlen(text));
    return text != NULL;
}

/* A batch replaces what it wrote itself, as long as nothing has changed that since. */
static bool write_options(const struct q_job_batch *batch, struct q_step *step, uint64_t output,
                          struct q_error *err) {
    bool force = q_json_flag(step->options, "force");
    if (output && !force) {
        if (!q_store_batch_wrote(batch->reader, batch->file, output, &force, err)) return false;
    }
    struct q_writer writer;
    q_writer_open(&writer);
    q_put_object(&writer, NULL);
    Q_JSON_EACH (option, step->options)
        if (strcmp(option->key, "force") != 0) q_put_tree(&writer, option->key, option);
    if (force) q_put_flag(&writer, "force", true);
    step->row.options = keep_text(batch, &writer, err);
    return step->row.options != NULL;
}

/* Sets `output` to the fingerprint of what is at the step's destination now. */
static bool make_entry(const struct q_job_batch *batch, struct q_step *step, uint64_t *output,
                       struct q_error *err) {
    struct q_job_row *row = &step->row;
    row->batch = batch->file;
    if (!hash_request(batch, step, err)) return false;
    const bool writes = q_command_named(row->kind)->writes && row->destination;
    if (writes) {
        if (!q_check_job_path(row->destination, err)) return false;
        row->destination = q_destination_resolve(batch->arena, row->destination, err);
        if (!row->destination) return false;
    }
    *output = writes ? q_fingerprint_output(row->destination) : 0;
    if (!write_options(batch, step, *output, err)) return false;
    step->entry = q_queue_new_entry(batch->queue, row, err);
    if (!step->entry) return false;
    step->request = step->entry->job.request;
    return q_dependencies_resolve(&step->request, &step->inputs, batch->arena, err);
}

static bool relate_to_earlier(struct q_step *step, const struct q_step *earlier, bool *needs,
                              struct q_error *err) {
    struct q_request reader = step->request, earlier_reader = earlier->request;
    const char *shared = q_conflicts_shared_output(&step->request, &earlier->request);
    if (shared)
        return q_fail(err, Q_OUTPUT_CONFLICT,
                      "%s is also written by %s; give each output a name of its own", shared,
                      earlier->label);
    if (q_dependencies_mark(&earlier_reader, &earlier->inputs, &step->request))
        return q_fail(err, Q_OUTPUT_CONFLICT,
                      "%s is or lies in an input of %s; put the step that writes it first, or "
                      "name another output",
                      step->request.destination, earlier->label);
    const bool is_written = earlier->action == Q_STEP_UP_TO_DATE;
    struct q_request *marked = is_written ? &reader : &step->entry->job.request;
    *needs |= q_dependencies_mark(marked, &step->inputs, &earlier->request);
    return true;
}

/* NULL if the earlier job stands. */
static const char *reason_to_run(const struct q_step *step, const struct q_earlier_job *earlier,
                                 struct q_fingerprints now) {
    if (!earlier->id) return "it is new";
    if (earlier->is_unfinished) return NULL;
    if (!earlier->succeeded) return "it did not succeed before";
    if (step->request.destination && !now.output) return "its output is missing";
    if (now.output != earlier->fingerprints.output) return "its output has changed";
    if (!now.inputs || now.inputs != earlier->fingerprints.inputs) return "an input has changed";
    return NULL;
}

static bool needs_any(const struct q_job_batch *batch, const struct q_step *step,
                      enum q_step_action action) {
    for (const struct q_step *earlier = batch->steps; earlier < step; earlier++)
        if (step->needs[earlier - batch->steps] && earlier->action == action) return true;
    return false;
}

static bool choose_action(const struct q_job_batch *batch, struct q_step *step, uint64_t output,
                          struct q_error *err) {
    const struct q_fingerprints now = {.inputs = q_fingerprint_inputs(&step->request),
                                       .output = output};
    struct q_earlier_job earlier;
    if (!q_store_earlier_job(batch->reader, step->row.request_hash, now, &earlier, err))
        return false;
    const bool is_overtaken = needs_any(batch, step, Q_STEP_RUN) ||
                              (needs_any(batch, step, Q_STEP_UNFINISHED) && !earlier.is_unfinished);
    step->reason = earlier.id && is_overtaken ? "a step that it needs will run"
                                              : reason_to_run(step, &earlier, now);
    if (step->reason) return true;
    step->action = earlier.is_unfinished ? Q_STEP_UNFINISHED : Q_STEP_UP_TO_DATE;
    step->row.id = earlier.id;
    return true;
}

/* Lists the jobs that the step comes after, as far as they have ids yet. */
static void list_dependencies(const struct q_job_batch *batch, struct q_step *step) {
    size_t count = 0;
    for (size_t i = 0; i < batch->after_count; i++)
        step->after[count++] = batch->after[i];
    for (const struct q_step *earlier = batch->steps; earlier < step; earlier++)
        if (step->needs[earlier - batch->steps] && earlier->row.id)
            step->after[count++] = earlier->row.id;
    step->row.after = step->after;
    step->row.after_count = count;
}

/* Making the whole plan finds what listing the files cannot, such as a size that is too small. */
static bool estimate(const struct q_job_batch *batch, struct q_step *step, struct q_error *err) {
    struct q_writer writer;
    bool estimated;
    q_writer_open(&writer);
    q_put_object(&writer, NULL);
    const bool ok = q_job_foresee(&step->entry->job, &writer, &estimated, err);
    if (!ok || !estimated) {
        q_writer_close(&writer);
        return ok;
    }
    const char *text = keep_text(batch, &writer, err);
    step->estimate = text ? q_json_parse(text, strlen(text), batch->arena, err) : NULL;
    return step->estimate != NULL;
}

static bool validate(const struct q_job_batch *batch, struct q_step *step, struct q_error *err) {
    struct q_queue *queue = batch->queue;
    const size_t most = batch->after_count + (size_t)(step - batch->steps);
    step->after = q_arena_alloc(batch->arena, most + 1, sizeof *step->after, err);
    if (!step->after) return false;
    list_dependencies(batch, step);
    if (!q_admission_validate(queue, step->entry, &step->row, err)) {
        if (err->code == Q_OUTPUT_EXISTS && !step->request.force)
            q_error_suffix(err,
                           "a batch replaces only what it wrote, and only if that is unchanged");
        return false;
    }
    q_admission_complete_row(&step->row, step->entry);
    pthread_mutex_lock(&queue->changes);
    const bool ok = q_admission_check(queue, step->entry, &step->row, err);
    pthread_mutex_unlock(&queue->changes);
    return ok;
}

static bool plan_step(const struct q_job_batch *batch, struct q_step *step, struct q_error *err) {
    uint64_t output;
    if (!make_entry(batch, step, &output, err)) return false;
    for (const struct q_step *earlier = batch->steps; earlier < step; earlier++)
        if (!relate_to_earlier(step, earlier, &step->needs[earlier - batch->steps], err))
            return false;
    if (!choose_action(batch, step, output, err)) return false;
    return step->action != Q_STEP_RUN || validate(batch, step, err);
}

bool q_job_batch_plan(struct q_job_batch *batch, struct q_error *err) {
    EACH_STEP (step, batch)
        if (!plan_step(batch, step, err)) return q_fail_in(err, "%s", step->label);
    /* Estimates are slower, so they wait until no step has a plain mistake. */
    EACH_STEP (step, batch) {
        if (batch->queue->stopping) return q_fail(err, Q_STOPPED, "the daemon is stopping");
        if (step->action == Q_STEP_RUN && !estimate(batch, step, err))
            return q_fail_in(err, "%s", step->label);
    }
    return true;
}

struct disk {
    dev_t device;
    uint64_t needed;
};

/* An output that replaces another gives that one's space back, so it is not counted. */
static bool add_to_disks(const struct q_job_batch *batch, const struct q_step *step,
                         struct disk *disks, struct q_error *err) {
    const uint64_t bytes = (uint64_t)q_json_integer(step->estimate, "output_bytes", 0);
    if (!bytes || q_fingerprint_output(step->request.destination)) return true;
    const char *directory = q_path_parent(batch->arena, step->request.destination, err);
    struct stat status;
    if (!directory || !q_path_status(directory, &status, err)) return false;
    struct disk *disk = disks;
    while (disk->needed && disk->device != status.st_dev)
        disk++;
    *disk = (struct disk){.device = status.st_dev, .needed = disk->needed + bytes};
    const uint64_t available = q_path_free_bytes(directory);
    if (disk->needed <= available) return true;
    return q_fail(err, Q_NO_SPACE,
                  "%s: the outputs up to this one need about %s, and %s has %s free; free some "
                  "space, or make fewer",
                  step->label, q_size_label(disk->needed).text, directory,
                  q_size_label(available).text);
}

bool q_job_batch_check_space(const struct q_job_batch *batch, struct q_error *err) {
    struct disk *disks = q_arena_alloc(batch->arena, batch->step_count, sizeof *disks, err);
    if (!disks) return false;
    EACH_STEP (step, batch)
        if (!add_to_disks(batch, step, disks, err)) return false;
    return true;
}

static bool store_steps(const struct q_job_batch *batch, struct q_error *err) {
    struct q_store *store = batch->queue->store;
    if (!q_store_begin(store, Q_ON_DISK, err)) return false;
    bool ok = true;
    EACH_STEP (step, batch) {
        if (!ok || step->action != Q_STEP_RUN) continue;
        list_dependencies(batch, step);
        ok = q_store_insert_job(store, &step->row, err);
    }
    return q_store_commit(store, ok, err);
}

/* Once the rows are stored nothing may fail, so the entries are readied first. */
static bool admit(struct q_job_batch *batch, struct q_error *err) {
    EACH_STEP (step, batch) {
        if (step->action != Q_STEP_RUN) continue;
        if (!q_admission_check(batch->queue, step->entry, &step->row, err))
            return q_fail_in(err, "%s", step->label);
        if (!q_entry_reserve_waits(step->entry, (size_t)(step - batch->steps), err)) return false;
    }
    if (!store_steps(batch, err)) return false;
    EACH_STEP (step, batch) {
        if (step->action != Q_STEP_RUN) continue;
        for (const struct q_step *earlier = batch->steps; earlier < step; earlier++)
            if (step->needs[earlier - batch->steps] && earlier->action == Q_STEP_RUN)
                q_entry_wait_for(step->entry, earlier->row.id);
        q_admission_add(batch->queue, step->entry, &step->row);
        step->entry = NULL;
    }
    return true;
}

bool q_job_batch_submit(struct q_job_batch *batch, struct q_error *err) {
    pthread_mutex_lock(&batch->queue->changes);
    const bool ok = admit(batch, err);
    q_queue_schedule(batch->queue);
    pthread_mutex_unlock(&batch->queue->changes);
    return ok;
}

void q_job_batch_close(struct q_job_batch *batch) {
    EACH_STEP (step, batch)
        q_entry_free(step->entry);
}
