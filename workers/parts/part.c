#include "workers/parts/part.h"

#include <unistd.h>

#include "common/mounts.h"
#include "common/numbers.h"
#include "common/threads.h"
#include "workers/parts/parts.h"
#include "workers/parts/spool.h"
#include "workers/plan/residency.h"
#include "workers/run/destination.h"
#include "workers/run/range_scan.h"
#include "workers/run/run.h"

struct part {
    struct q_run run;
    q_output_sizer *output_bytes;
    unsigned number;
    struct q_file spool;
    const char *work_directory; /* where files that are coded whole are made */
    uint64_t written, taken;    /* of the spool */
    struct q_part_state state;
    struct q_buffer held;
};

static bool write_chunk(struct q_run *run, struct q_chunk chunk, const struct q_stream *streams,
                        struct q_record *record, struct q_error *err) {
    struct part *part = (struct part *)run;
    const struct q_file *whole = q_outputs_whole_file(&run->outputs, chunk.item);
    if (!q_spool_write(&part->spool, part->written, chunk, streams, whole, record, err))
        return false;
    part->written += q_spool_length(chunk, record);
    if (!whole || !chunk.last) return true;
    return q_path_remove(whole->path, err);
}

static uint64_t bytes_in(struct q_chunk chunk) {
    return chunk.count ? q_dtype_bytes(q_coding_plain_dtype(&q_item_subject(chunk.item)->coding),
                                       chunk.count)
                       : 0;
}

static bool take_chunk(struct q_run *run, struct q_chunk chunk, const struct q_record *record,
                       struct q_error *err) {
    (void)err;
    struct part *part = (struct part *)run;
    part->taken += q_spool_length(chunk, record);
    part->state.bytes_done += bytes_in(chunk);
    run->job->bytes_done = part->state.bytes_done;
    return true;
}

static bool catch_up(struct q_run *run, const struct q_file **growing, struct q_error *err) {
    (void)err;
    *growing = &((struct part *)run)->spool;
    return true;
}

static bool sync_spool(struct q_run *run, struct q_error *err) {
    const struct part *part = (struct part *)run;
    if (!q_file_sync(&part->spool, err)) return false;
    /* Another's part stays marked as outdated until it is redone, in case this run is cut off. */
    if (part->number != run->job->part) return true;
    return q_part_describe(run->job, part->number, part->state, err);
}

static const struct q_sink to_spool = {
    .write = write_chunk, .take = take_chunk, .catch_up = catch_up, .sync = sync_spool};

/* Running a finished part again is how a damaged one is mended, so its data is then checked. */
static bool replay_record(void *context, struct q_record *record, struct q_error *err) {
    struct part *part = context;
    struct q_run *run = &part->run;
    struct q_stream streams[Q_MAX_STREAMS];
    if (run->next == run->end) return q_fail(err, Q_CORRUPT, "the journal is too long");
    if (!q_team_goes_on(&run->team, err)) return false;
    if (run->journal.sealed) {
        const struct q_chunk chunk = q_plan_chunk(&run->plan, run->next);
        if (!q_spool_read(&part->spool, part->taken, chunk, record, streams, NULL, &part->held,
                          err))
            return false;
    }
    return q_run_take(run, record, err);
}

/* Sets `sound` if there was a journal for this plan, and all that it speaks of is there. */
static bool resume(struct part *part, bool *sound, struct q_error *err) {
    struct q_run *run = &part->run;
    struct stat status;
    *sound = false;
    if (!run->journal.end) return true;
    if (!q_path_link_status(part->spool.path, &status, err)) return false;
    if (!status.st_mode) return true;
    if (!q_file_hold(&part->spool, err)) return false;
    if (!q_journal_replay(&run->journal, replay_record, part, err))
        return err->code == Q_CORRUPT || err->code == Q_TRUNCATED;
    *sound =
        part->taken <= (uint64_t)status.st_size && (!run->journal.sealed || run->next == run->end);
    return true;
}

/* The spool is no more open to others than any output will be. */
static mode_t mode_for(const struct q_plan *plan) {
    mode_t mode = 0666;
    for (size_t i = 0; i < plan->output_count; i++)
        mode &= plan->outputs[i].mode;
    return mode;
}

/* What the parts have written so far, and so need no new space for. */
static bool add_up_spools(const struct q_request *request, uint64_t *bytes, struct q_error *err) {
    *bytes = 0;
    for (unsigned number = 1; number <= request->part_count; number++) {
        struct q_arena arena = {0};
        struct stat status;
        const char *path = q_part_path(request, number, "data", &arena, err);
        if (!path) return false;
        q_mount_refresh(path);
        const bool ok = q_path_link_status(path, &status, err);
        q_arena_free(&arena);
        if (!ok) return false;
        *bytes += (uint64_t)status.st_size;
    }
    return true;
}

/* For all the parts, as each might find room for its own share and then run out with the rest. */
static bool check_space(const struct part *part, struct q_error *err) {
    const struct q_job *job = part->run.job;
    const struct q_request *request = &job->request;
    if (!request->destination) return true;
    const uint64_t available = q_path_free_bytes(request->parts);
    uint64_t needed, written;
    if (!part->output_bytes(job, &part->run.plan, available, &needed, err)) return false;
    if (needed <= available) return true;
    if (!add_up_spools(request, &written, err)) return false;
    return needed <= available + written ||
           q_fail(err, Q_NO_SPACE,
                  "the parts need about %s more, and %s has %s free; free some space and run this "
                  "again, or give --parts a directory elsewhere",
                  q_size_label(needed - written).text, request->parts,
                  q_size_label(available).text);
}

static bool start_over(struct part *part, uint64_t first, struct q_error *err) {
    struct q_run *run = &part->run;
    run->next = first;
    part->taken = part->state.bytes_done = 0;
    if (!q_destination_validate(&run->plan, run->job, err)) return false;
    if (!q_journal_reset(&run->journal, err)) return false;
    if (!q_path_remove(part->spool.path, err)) return false;
    if (!q_file_create(&part->spool, mode_for(&run->plan), err)) return false;
    return q_file_hold(&part->spool, err);
}

static bool make_whole_files(struct part *part, struct q_error *err) {
    struct q_run *run = &part->run;
    if (!q_outputs_name(&run->outputs, &run->plan, part->work_directory, err)) return false;
    if (run->next == run->end) return true;
    for (const struct q_item *item = q_plan_chunk(&run->plan, run->next).item,
                             *last = q_plan_chunk(&run->plan, run->end - 1).item;
         item <= last; item++) {
        if (!q_item_file_codec(item)) continue;
        struct q_file *file = &run->outputs.files[item->output].file;
        file->path =
            q_arena_printf(&run->outputs.arena, err, "%s/%d", part->work_directory, item->output);
        if (!file->path) return false;
        if (!q_directory_make(part->work_directory, 0700, err)) return false;
        if (!q_file_create(file, 0600, err)) return false;
    }
    return true;
}

static bool code_and_seal(struct part *part, struct q_error *err) {
    struct q_run *run = &part->run;
    if (!q_run_checkpoint(run, err)) return false;
    if (!make_whole_files(part, err)) return false;
    if (!q_run_pass(run, err)) return false;
    if (!q_plan_check_inputs(&run->plan, false, err)) return false;
    if (!q_file_sync(&part->spool, err)) return false;
    return q_journal_seal(&run->journal, err);
}

static bool work_through(struct part *part, uint64_t *resumed_bytes, struct q_error *err) {
    struct q_run *run = &part->run;
    const struct q_plan *plan = &run->plan;
    const char *path = q_part_path(plan->request, part->number, "journal", &run->arena, err);
    if (!path) return false;
    const uint64_t *borders = q_parts_borders(plan, &run->arena, err);
    if (!borders) return false;
    const uint64_t hash = q_part_hash(plan->request, q_plan_hash(plan), part->number);
    /* A copy of this part on another host may have held the lock until just now. */
    q_mount_refresh(path);
    q_mount_refresh(part->spool.path);
    if (!q_journal_open(&run->journal, path, hash, err)) return false;
    run->journal.mode = 0666;
    run->next = borders[part->number];
    run->end = borders[part->number + 1];
    part->taken = 0;
    part->state = (struct q_part_state){.replanned = plan->range_scanned};
    for (uint64_t number = run->next; number < run->end; number++)
        part->state.bytes_total += bytes_in(q_plan_chunk(plan, number));
    run->job->bytes_total = part->state.bytes_total;

    bool sound;
    if (!resume(part, &sound, err)) return false;
    if (!(sound && run->journal.sealed) && !check_space(part, err)) return false;
    if (!sound && !start_over(part, borders[part->number], err)) return false;
    *resumed_bytes = part->state.bytes_done;
    part->written = part->taken;
    if (!run->journal.sealed && !code_and_seal(part, err)) return false;
    part->state.finished = true;
    return q_part_describe(run->job, part->number, part->state, err);
}

/* Gives a descriptor, whose closing unlocks, or -1 on failure. */
static int await_lock(const struct q_run *run, const char *path, struct q_error *err) {
    for (;;) {
        int lock;
        if (!q_file_try_lock(path, &lock, err)) return -1;
        if (lock >= 0) return lock;
        if (!q_team_goes_on(&run->team, err)) return -1;
        usleep(50000);
    }
}

static bool do_part(struct part *part, unsigned number, uint64_t *resumed_bytes,
                    struct q_error *err) {
    struct q_run *run = &part->run;
    const struct q_request *request = &run->job->request;
    part->number = number;
    part->spool = (struct q_file){.path = q_part_path(request, number, "data", &run->arena, err),
                                  .writable = true};
    part->work_directory = q_part_path(request, number, "work", &run->arena, err);
    const char *lock_path = q_part_path(request, number, "lock", &run->arena, err);
    if (!part->spool.path || !part->work_directory || !lock_path) return false;
    const int lock = await_lock(run, lock_path, err);
    if (lock < 0) return false;
    const bool ok = work_through(part, resumed_bytes, err);
    struct q_error ignored;
    q_path_remove(part->work_directory, &ignored);
    q_file_release(&part->spool);
    q_outputs_close(&run->outputs);
    q_journal_close(&run->journal);
    close(lock);
    return ok;
}

/* The parts share one range scan, and whoever holds its lock carries it on. With `must`, this part
 * starts the scan if no other has. */
static bool join_range_scan(struct q_run *run, bool must, struct q_error *err) {
    if (run->plan.range_scanned) return true;
    const char *path = q_range_scan_path(run->job, &run->arena, err);
    enum q_path_type type;
    if (!path) return false;
    q_mount_refresh(path);
    if (!q_path_probe(path, &type, err)) return false;
    if (!must && type == Q_PATH_ABSENT) return true;
    const char *lock_path = q_arena_printf(&run->arena, err, "%s.lock", path);
    if (!lock_path) return false;
    const int lock = await_lock(run, lock_path, err);
    if (lock < 0) return false;
    q_mount_refresh(path);
    bool ok = q_range_scan_resume(&run->plan, run->job, &run->team, err);
    if (ok && must && !run->plan.range_scanned)
        ok = q_range_scan_start(&run->plan, run->job, &run->team, err);
    close(lock);
    return ok;
}

/* Parts that ended before a NaN overturned the plan will not run again by themselves. */
static bool redo_outdated(struct part *part, struct q_error *err) {
    const struct q_job *job = part->run.job;
    q_mount_refresh(job->request.parts);
    for (unsigned number = 1; number <= job->request.part_count; number++) {
        struct q_arena arena = {0};
        const struct q_json *other;
        const bool is_known = q_part_description(&job->request, number, &arena, &other, err);
        const bool outdated = q_json_flag(other, "finished") && !q_json_flag(other, "replanned");
        q_arena_free(&arena);
        if (!is_known) return false;
        uint64_t ignored;
        if (outdated && !do_part(part, number, &ignored, err)) return false;
    }
    return true;
}

static bool run_own_part(struct part *part, struct q_part_outcome *outcome, struct q_error *err) {
    struct q_run *run = &part->run;
    const struct q_job *job = run->job;
    if (!q_plan_begin(&run->plan, &job->request, err)) return false;
    if (!q_plan_complete(&run->plan, &run->team, err)) return false;
    if (!q_residency_validate(&run->plan, job->budget, err)) return false;
    if (!join_range_scan(run, false, err)) return false;
    const bool was_scanned = run->plan.range_scanned;
    bool passed = do_part(part, job->part, &outcome->resumed_bytes, err);
    if (!passed && err->code != Q_OUT_OF_RANGE) return false;
    if (!join_range_scan(run, !passed, err)) return false;
    /* A scan, whichever part began it, has changed the plan. */
    if (run->plan.range_scanned != was_scanned)
        passed = do_part(part, job->part, &outcome->resumed_bytes, err);
    if (!passed) return false;
    outcome->bytes = part->state.bytes_total;
    outcome->data_bytes = part->taken;
    return run->plan.range_scanned ? redo_outdated(part, err) : true;
}

/* The true name of the path or, if that is absent, of the nearest directory above it. */
static const char *resolve_existing(const char *path, struct q_arena *arena, struct q_error *err) {
    for (;;) {
        enum q_path_type type;
        if (!q_path_probe(path, &type, err)) return NULL;
        if (type != Q_PATH_ABSENT) return q_path_resolve(arena, path, err);
        path = q_path_parent(arena, path, err);
        if (!path) return NULL;
    }
}

/* `existing` is where the parts' directory is, or will be made. */
static bool keep_apart(const char *parts, const char *existing, const char *other,
                       struct q_arena *arena, struct q_error *err) {
    if (!other) return true;
    enum q_path_type type;
    if (!q_path_probe(other, &type, err)) return false;
    const char *resolved = type == Q_PATH_DIRECTORY ? q_path_resolve(arena, other, err) : other;
    if (!resolved) return false;
    if (q_path_within(parts, other) || q_path_within(existing, resolved))
        return q_fail(err, Q_OUTPUT_CONFLICT,
                      "%s is or lies inside %s; give --parts a directory of its own", parts, other);
    return true;
}

/* Inside an input, the parts would change it; inside the output, publishing would remove them. */
static bool make_directory(const struct q_request *request, struct q_arena *arena,
                           struct q_error *err) {
    const char *existing = resolve_existing(request->parts, arena, err);
    if (!existing) return false;
    for (size_t i = 0; i < request->input_count; i++)
        if (!keep_apart(request->parts, existing, request->inputs[i].path, arena, err))
            return false;
    if (!keep_apart(request->parts, existing, request->destination, arena, err)) return false;
    return q_directory_make_for_good(request->parts, 0777, err);
}

bool q_job_run_part(struct q_job *job, q_output_sizer *output_bytes, struct q_part_outcome *outcome,
                    struct q_error *err) {
    struct part part = {.output_bytes = output_bytes};
    const double start = q_seconds_now();
    q_run_begin(&part.run, job, &to_spool);
    bool ok = make_directory(&job->request, &part.run.arena, err);
    if (ok) ok = run_own_part(&part, outcome, err);
    outcome->seconds = q_seconds_now() - start;
    q_buffer_free(&part.held);
    q_run_end(&part.run);
    return ok;
}
