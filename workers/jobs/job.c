/* Drives one job: plan, replay, the pass over the chunks, publish. Workers do the heavy part; this
 * thread adds up their records and does the waiting, for syncs and for the store. */
#include "workers/jobs/job.h"

#include "common/numbers.h"
#include "common/threads.h"
#include "workers/jobs/destination.h"
#include "workers/jobs/journal.h"
#include "workers/jobs/look.h"
#include "workers/jobs/offload.h"
#include "workers/jobs/residency.h"
#include "workers/jobs/tally.h"

enum {
    WINDOW = 2048, /* how far workers may run ahead of this thread, in chunks */
    JOURNAL_BATCH_BYTES = 4 << 20
};
static const double TICK_SECONDS = 0.05, WRITE_BACK_SECONDS = 0.25;

struct ticket {
    struct q_chunk chunk;
    struct q_stream streams[Q_MAX_STREAMS];
    struct q_record record;
};

struct run {
    struct q_job *job;
    struct q_plan plan;
    struct q_staging staging;
    struct q_outputs outputs;
    struct q_journal journal;
    struct q_tally tally;
    struct q_scratch scratch;
    struct q_team team;
    struct q_residency residency;
    struct ticket *tickets; /* a ring of WINDOW */
    uint64_t next;          /* the first chunk not yet tallied */
    uint64_t resumed_bytes;
    struct q_arena arena;
};

static bool work(void *context, uint64_t number, struct q_buffer *held, struct q_scratch *scratch,
                 struct q_error *err) {
    struct run *run = context;
    struct ticket *ticket = &run->tickets[number % WINDOW];
    ticket->chunk = q_plan_chunk(&run->plan, number);
    const struct q_item *item = ticket->chunk.item;
    if (q_item_is_hct(item))
        return q_hct_chunk_process(ticket->chunk, &run->residency.written,
                                   &run->outputs.files[item->output].file, &ticket->record, scratch,
                                   err);
    return q_chunk_process(ticket->chunk, &ticket->record, ticket->streams, held, scratch, err);
}

static bool commit(void *context, uint64_t number, struct q_error *err) {
    struct run *run = context;
    struct ticket *ticket = &run->tickets[number % WINDOW];
    return q_outputs_write(&run->outputs, ticket->chunk, ticket->streams, &ticket->record, err);
}

static bool suits_gpu(void *context, uint64_t number) {
    const struct run *run = context;
    const struct q_chunk chunk = q_plan_chunk(&run->plan, number);
    return chunk.count && q_offload_suits(chunk.item, run->job->request.device == Q_DEVICE_GPU);
}

static void *stage(void *context, uint64_t number, struct q_batch *batch, struct q_arena *notes,
                   struct q_scratch *scratch) {
    const struct run *run = context;
    return q_offload_stage(q_plan_chunk(&run->plan, number), batch, notes, scratch);
}

static bool collect(void *context, uint64_t number, void *note, unsigned gpu, struct q_buffer *held,
                    struct q_scratch *scratch) {
    struct run *run = context;
    struct ticket *ticket = &run->tickets[number % WINDOW];
    ticket->chunk = q_plan_chunk(&run->plan, number);
    const bool taken =
        q_offload_collect(ticket->chunk, note, &ticket->record, ticket->streams, held, scratch);
    ticket->record.device = (uint16_t)(Q_ON_GPU + gpu);
    return taken;
}

static bool has_gpu_work(const struct run *run) {
    const enum q_device device = run->job->request.device;
    for (size_t i = 0; device != Q_DEVICE_CPU && i < run->plan.item_count; i++)
        if (q_offload_suits(&run->plan.items[i], device == Q_DEVICE_GPU)) return true;
    return false;
}

/* A job that asked for a GPU finishes without one, but says so. */
static bool note_gpu_use(struct run *run, struct q_error *err) {
    struct q_error why;
    if (run->job->request.device != Q_DEVICE_GPU) return true;
    if (!q_gpus_require(run->job->gpus, &why))
        return q_plan_note(&run->plan, err, "the CPU took over: %s", why.message);
    return run->tally.gpu_chunks ||
           q_plan_note(&run->plan, err,
                       "nothing in this job is work for a GPU, so the CPU did it all");
}

static bool take_record(struct run *run, const struct q_record *record, struct q_error *err) {
    const struct q_chunk chunk = q_plan_chunk(&run->plan, run->next++);
    if (!q_tally_add(&run->tally, chunk, record, err)) return false;
    q_outputs_account(&run->outputs, chunk, record, run->tally.file_checksum);
    run->job->bytes_done = run->tally.bytes_done;
    return true;
}

static bool replay_record(void *context, struct q_record *record, struct q_error *err) {
    struct run *run = context;
    if (run->next == run->plan.chunk_count)
        return q_fail(err, Q_INTERNAL, "the job's journal is longer than its plan; retry the job");
    return (run->journal.sealed ||
            q_outputs_write(&run->outputs, q_plan_chunk(&run->plan, run->next), NULL, record,
                            err)) &&
           take_record(run, record, err);
}

static bool start_over(struct run *run, struct q_error *err) {
    return (!run->journal.outdated ||
            q_plan_note(&run->plan, err,
                        "a source or quantd itself changed while the job was stopped, so it "
                        "started over")) &&
           q_journal_reset(&run->journal, err) &&
           (!run->staging.path || q_staging_discard(&run->staging, err)) &&
           q_destination_vet(&run->plan, run->job, err) &&
           q_job_check_space(run->job, &run->plan, err) &&
           q_outputs_create(&run->outputs, run->job->for_group, err);
}

static bool resume_or_start(struct run *run, struct q_error *err) {
    const struct q_job *job = run->job;
    if (!q_journal_open(&run->journal, job->journal_path, q_plan_hash(&run->plan), err))
        return false;
    const bool published = run->journal.sealed && !q_path_exists(run->staging.path) &&
                           q_path_exists(run->staging.destination);
    const bool resumable = run->journal.end && (published || q_outputs_exist(&run->outputs));
    if (!(resumable ? q_journal_replay(&run->journal, replay_record, run, err)
                    : start_over(run, err)))
        return false;
    run->resumed_bytes = run->tally.bytes_done;
    if (!run->journal.sealed) return q_outputs_hold(&run->outputs, err);
    return run->next == run->plan.chunk_count ||
           q_fail(err, Q_INTERNAL, "the job's journal is damaged; retry the job");
}

static bool checkpoint(struct run *run, struct q_error *err) {
    return q_outputs_sync(&run->outputs, err) && q_journal_commit(&run->journal, err);
}

static bool write_back(const struct run *run, double *due, struct q_error *err) {
    if (q_seconds_now() < *due || !run->next) return true;
    *due = q_seconds_now() + WRITE_BACK_SECONDS;
    const int32_t output = q_plan_chunk(&run->plan, run->next - 1).item->output;
    return output == Q_NO_OUTPUT || q_file_write_back(&run->outputs.files[output].file, err);
}

static bool drive(struct run *run, struct q_pass *pass, struct q_error *err) {
    const struct q_job *job = run->job;
    double due = q_seconds_now() + job->checkpoint_seconds,
           write_back_due = q_seconds_now() + WRITE_BACK_SECONDS;
    while (run->next < run->plan.chunk_count && job->stop == Q_KEEP_GOING) {
        if (!q_residency_reach(&run->residency, &run->plan, run->next, err))
            return err->code == Q_STOPPED;
        uint64_t committed;
        if (!q_pass_advance(pass, q_min(run->next + WINDOW, run->residency.allowed),
                            run->next + WINDOW / 4, q_seconds_now() + TICK_SECONDS, &committed,
                            err))
            return false;
        while (run->next < committed) {
            const struct q_record *record = &run->tickets[run->next % WINDOW].record;
            q_journal_add(&run->journal, record);
            if (!take_record(run, record, err)) return false;
        }
        if (!q_tally_flush(&run->tally, err) || !write_back(run, &write_back_due, err))
            return false;
        if (q_seconds_now() < due && run->journal.batch.length < JOURNAL_BATCH_BYTES) continue;
        if (!checkpoint(run, err)) return false;
        due = q_seconds_now() + job->checkpoint_seconds;
    }
    return true;
}

static bool run_pass(struct run *run, struct q_error *err) {
    const struct q_job *job = run->job;
    const struct q_offload offload = {job->request.device == Q_DEVICE_GPU, suits_gpu, stage,
                                      collect};
    const struct q_pass_plan plan = {run->next,
                                     run->plan.chunk_count,
                                     job->priority,
                                     run,
                                     work,
                                     commit,
                                     has_gpu_work(run) ? &offload : NULL};
    /* After a restart, the devices may still be in their test. */
    if (offload.alone) q_gpus_require(job->gpus, err);
    run->tickets = q_arena_alloc(&run->arena, q_min(WINDOW, plan.end), sizeof *run->tickets, err);
    struct q_pass *pass = run->tickets ? q_pass_begin(job->pool, &plan, err) : NULL;
    if (!pass) return false;
    run->residency = (struct q_residency){job->budget, &run->team, &run->outputs};
    const bool ok = drive(run, pass, err);
    q_pass_end(pass);
    q_residency_release(&run->residency);
    if (!ok) return false;
    if (run->next == plan.end)
        return (!run->tally.review.count || checkpoint(run, err)) &&
               q_tally_settle(&run->tally, &run->team, job->budget, err);
    return (job->stop == Q_STOP_AND_DROP || checkpoint(run, err)) &&
           q_fail(err, Q_STOPPED, "stopped");
}

/* A candidate that was cut while it was read has failed already, which says more. */
static bool check_sources(const struct run *run, struct q_error *err) {
    return q_model_check_unchanged(&run->plan.reference, err) &&
           q_model_check_unchanged(&run->plan.importance, err) &&
           (q_tally_verdict(&run->tally) == Q_FAIL ||
            q_model_check_unchanged(&run->plan.candidate, err));
}

static bool seal(struct run *run, struct q_error *err) {
    return run->journal.sealed ||
           (q_outputs_seal(&run->outputs, err) && q_path_sync_name(run->staging.path, err) &&
            q_journal_seal(&run->journal, err));
}

/* Nothing that can fail comes after this. */
static bool publish(struct run *run, struct q_outcome *outcome, struct q_error *err) {
    const struct q_job *job = run->job;
    if (q_path_exists(run->staging.path)) {
        if (job->stop == Q_STOP_AND_DROP) return q_fail(err, Q_STOPPED, "stopped");
        if (!q_destination_vet(&run->plan, job, err)) return false;
    }
    if (!q_staging_publish(&run->staging, job->request.force, err)) return false;
    if (run->plan.to_directory) outcome->published = q_path_identity(run->staging.destination);
    return true;
}

static bool summarise(struct run *run, bool published, double seconds, struct q_outcome *outcome,
                      struct q_error *err) {
    const struct q_plan *plan = &run->plan;
    struct q_model output = {0};
    struct q_writer writer;
    q_writer_open(&writer);
    q_put_object(&writer, NULL);
    q_tally_write(&run->tally, &writer);
    const bool listed =
        published && q_model_list(&output,
                                  q_path_exists(run->staging.path) ? run->staging.path
                                                                   : run->staging.destination,
                                  true, err);
    if (listed) q_put_count(&writer, "output_bytes", q_model_disk_bytes(&output));
    q_model_close(&output);
    q_put_count(&writer, "processed_bytes", plan->bytes - run->resumed_bytes);
    q_put_count(&writer, "resumed_bytes", run->resumed_bytes);
    q_put_real(&writer, "seconds", seconds);
    q_plan_describe(plan, &writer);
    q_put_end(&writer);
    outcome->summary = q_writer_finish(&writer);
    return (listed || !published || err->code == Q_LIMIT) && q_buffer_ok(&outcome->summary, err);
}

static bool attempt(struct run *run, struct q_error *err) {
    run->job->bytes_total = run->plan.bytes;
    return q_outputs_name(&run->outputs, &run->plan, run->staging.path, err) &&
           q_tally_begin(&run->tally, &run->plan, &run->job->host, err) &&
           resume_or_start(run, err) && run_pass(run, err);
}

static void end_attempt(struct run *run) {
    q_tally_free(&run->tally);
    q_journal_close(&run->journal);
    q_outputs_close(&run->outputs);
    run->tally = (struct q_tally){0};
    run->next = 0;
}

static bool attempt_after_looking(struct run *run, struct q_error *err) {
    const struct q_job *job = run->job;
    if (!q_journal_reset(&run->journal, err)) return false;
    end_attempt(run);
    return job->host.forget(job->host.context, err) &&
           q_look_and_replan(&run->plan, job, &run->team, err) && attempt(run, err);
}

static bool run_to_verdict(struct run *run, struct q_outcome *outcome, struct q_error *err) {
    struct q_job *job = run->job;
    const char *destination = job->request.destination;
    const double start = q_seconds_now();
    if (!q_plan_begin(&run->plan, &job->request, err) ||
        !q_plan_complete(&run->plan, &run->team, err) ||
        !q_residency_vet(&run->plan, job->budget, err))
        return false;
    if (destination && !q_staging_name(&run->staging, &run->arena, destination, job->token, err))
        return false;
    if (!q_look_go_on(&run->plan, job, &run->team, err)) return false;
    const bool passed =
        attempt(run, err) || (err->code == Q_UNFIT && attempt_after_looking(run, err));
    /* Only a source that changes can be unfit twice. */
    if ((!passed && err->code != Q_UNFIT) || !check_sources(run, err) || !passed) return false;
    if (!note_gpu_use(run, err)) return false;
    outcome->verdict = q_tally_verdict(&run->tally);
    const bool publishing = destination && outcome->verdict != Q_FAIL;
    return (!publishing || seal(run, err)) &&
           summarise(run, publishing, q_seconds_now() - start, outcome, err) &&
           (!publishing || publish(run, outcome, err));
}

static bool is_stopped(const void *job) {
    return ((const struct q_job *)job)->stop != Q_KEEP_GOING;
}

bool q_job_run(struct q_job *job, struct q_outcome *outcome, struct q_error *err) {
    struct run run = {.job = job, .scratch.kernels = q_pool_kernels(job->pool)};
    run.team = (struct q_team){&run.scratch, job->pool, job->priority, is_stopped, job};
    *outcome = (struct q_outcome){0};
    const bool ok = run_to_verdict(&run, outcome, err);
    /* The user knows the output by its own name, not the temporary one. */
    if (!ok && run.staging.path) q_error_rename(err, run.staging.path, run.staging.destination);
    end_attempt(&run);
    q_plan_close(&run.plan);
    q_scratch_free(&run.scratch);
    q_arena_free(&run.arena);
    return ok;
}

bool q_job_vet(struct q_job *job, struct q_arena *arena, struct q_error *err) {
    struct q_request *request = &job->request;
    if (request->device == Q_DEVICE_GPU && !q_gpus_require(job->gpus, err)) {
        q_error_suffix(err, "use --device auto or cpu");
        return false;
    }
    if (request->destination) {
        request->destination = q_destination_resolve(arena, request->destination, err);
        if (!request->destination) return false;
    }
    struct q_plan plan;
    const bool ok = q_plan_begin(&plan, request, err) && q_destination_vet(&plan, job, err);
    q_plan_close(&plan);
    return ok;
}

bool q_job_discard(const struct q_job *job, struct q_error *err) {
    const char *destination = job->request.destination;
    struct q_arena arena = {0};
    struct q_staging staging;
    /* A journal that came back after a power cut would speak for the files of a retry. */
    const bool has_output =
        destination && q_staging_name(&staging, &arena, destination, job->token, err);
    const char *look_path = q_look_path(job, &arena, err);
    const bool ok =
        look_path && has_output == (destination != NULL) &&
        q_path_remove_for_good(look_path, err) &&
        (has_output && q_path_exists(staging.path) ? q_path_remove_for_good
                                                   : q_path_remove)(job->journal_path, err) &&
        (!has_output || q_staging_discard(&staging, err));
    q_arena_free(&arena);
    return ok;
}

uint64_t q_job_saved_progress(const struct q_job *job) {
    struct stat status;
    return q_path_link_status(job->journal_path, &status) ? (uint64_t)status.st_size : 0;
}
