/* Runs one whole job: plan, replay, the pass over the chunks, publish. */
#include "workers/execute.h"

#include <string.h>

#include "common/stamp.h"
#include "common/threads.h"
#include "lib/open.h"
#include "workers/importance/importance.h"
#include "workers/parts/gather.h"
#include "workers/plan/residency.h"
#include "workers/run/destination.h"
#include "workers/run/job_gpus.h"
#include "workers/run/range_scan.h"
#include "workers/run/run.h"
#include "workers/run/staging.h"
#include "workers/run/tally.h"
#include "workers/runner/runner.h"

struct execution {
    struct q_run run;
    struct q_staging staging;
    struct q_gathering gathering; /* if it assembles parts */
    struct q_tally tally;
    uint64_t resumed_bytes;
    const struct q_json *answer; /* the runner's, if it ran */
};

static bool place_chunk(struct q_run *run, struct q_chunk chunk, const struct q_stream *streams,
                        struct q_error *err) {
    return q_outputs_place(&run->outputs, chunk, streams, err);
}

static bool write_chunk(struct q_run *run, struct q_chunk chunk, const struct q_stream *streams,
                        struct q_record *record, struct q_error *err) {
    return q_outputs_write(&run->outputs, chunk, streams, record, err);
}

static bool take_chunk(struct q_run *run, struct q_chunk chunk, const struct q_record *record,
                       struct q_error *err) {
    struct q_tally *tally = &((struct execution *)run)->tally;
    if (!q_tally_add(tally, chunk, record, err)) return false;
    q_outputs_account(&run->outputs, chunk, record, tally->file_checksum);
    run->job->bytes_done = tally->bytes_done;
    return true;
}

static bool catch_up(struct q_run *run, const struct q_file **growing, struct q_error *err) {
    const int32_t output =
        run->next ? q_plan_chunk(&run->plan, run->next - 1).item->output : Q_NO_OUTPUT;
    if (output != Q_NO_OUTPUT) *growing = &run->outputs.files[output].file;
    return q_tally_flush(&((struct execution *)run)->tally, err);
}

static bool sync_outputs(struct q_run *run, struct q_error *err) {
    return q_outputs_sync(&run->outputs, err);
}

static const struct q_sink to_destination = {.place = place_chunk,
                                             .write = write_chunk,
                                             .take = take_chunk,
                                             .catch_up = catch_up,
                                             .sync = sync_outputs};

static bool replay_record(void *context, struct q_record *record, struct q_error *err) {
    struct q_run *run = context;
    if (run->next == run->plan.chunk_count)
        return q_fail(err, Q_INTERNAL, "the job's journal is longer than its plan; retry the job");
    if (!run->journal.sealed) {
        const struct q_chunk chunk = q_plan_chunk(&run->plan, run->next);
        if (!q_outputs_write(&run->outputs, chunk, NULL, record, err)) return false;
    }
    return q_run_take(run, record, err);
}

static bool start_over(struct execution *execution, struct q_error *err) {
    struct q_run *run = &execution->run;
    if (run->journal.outdated) {
        if (!q_plan_note(&run->plan, err,
                         "a source or quantd itself changed while the job was stopped, so it "
                         "started over"))
            return false;
    }
    if (!q_journal_reset(&run->journal, err)) return false;
    if (!q_runner_discard(run->job, err)) return false;
    if (execution->staging.path) {
        if (!q_staging_discard(&execution->staging, err)) return false;
    }
    if (!q_destination_validate(&run->plan, run->job, err)) return false;
    if (!q_job_check_space(run->job, &run->plan, err)) return false;
    return q_outputs_create(&run->outputs, run->job->for_group, err);
}

/* There must be a journal, and the output that it speaks of: unfinished, or already published. */
static bool can_resume(const struct execution *execution, bool *answer, struct q_error *err) {
    const struct q_run *run = &execution->run;
    *answer = false;
    if (!run->journal.end) return true;
    if (run->journal.sealed) {
        /* Only a job with an output seals its journal, so this one is damaged. */
        if (!execution->staging.path) return true;
        struct q_staging_state state;
        if (!q_staging_probe(&execution->staging, &state, err)) return false;
        *answer = !state.staged && state.destination;
        if (*answer) return true;
    }
    return q_outputs_exist(&run->outputs, answer, err);
}

static bool resume_or_start(struct execution *execution, struct q_error *err) {
    struct q_run *run = &execution->run;
    const struct q_job *job = run->job;
    bool resumes;
    if (!q_journal_open(&run->journal, job->journal_path, q_plan_hash(&run->plan), err))
        return false;
    if (!can_resume(execution, &resumes, err)) return false;
    if (job->request.parts && !(resumes && run->journal.sealed)) {
        if (!q_gather_open(&execution->gathering, &run->plan, err)) return false;
        run->supply = &execution->gathering.supply;
    }
    if (resumes) {
        if (!q_journal_replay(&run->journal, replay_record, run, err)) return false;
    } else if (!start_over(execution, err)) {
        return false;
    }
    execution->resumed_bytes = execution->tally.bytes_done;
    if (!run->journal.sealed) return q_outputs_hold(&run->outputs, err);
    return run->next == run->plan.chunk_count ||
           q_fail(err, Q_INTERNAL, "the job's journal is damaged; retry the job");
}

/* A candidate that was cut while it was read has failed already, which says more. */
static bool check_sources(const struct execution *execution, struct q_error *err) {
    const struct q_run *run = &execution->run;
    return q_plan_check_inputs(&run->plan, q_tally_verdict(&execution->tally) == Q_FAIL, err);
}

static bool seal(struct execution *execution, struct q_error *err) {
    struct q_run *run = &execution->run;
    if (run->journal.sealed) return true;
    if (!q_outputs_seal(&run->outputs, err)) return false;
    if (!q_path_sync_name(execution->staging.path, err)) return false;
    return q_journal_seal(&run->journal, err);
}

/* An earlier run may have put the output in its place already, and then it is not `staged`. */
static bool publish(struct execution *execution, bool staged, struct q_error *err) {
    const struct q_run *run = &execution->run;
    if (staged) {
        if (run->job->stop == Q_STOP_AND_DROP) return q_fail(err, Q_STOPPED, "stopped");
        if (!q_destination_validate(&run->plan, run->job, err)) return false;
    }
    return q_staging_publish(&execution->staging, run->job->request.force, err);
}

static bool put_output_size(const char *path, double elements, struct q_writer *writer,
                            struct q_error *err) {
    struct q_model output;
    const bool listed = q_model_list(&output, path, true, err);
    if (listed) {
        q_put_count(writer, "output_bytes", q_model_disk_bytes(&output));
        q_put_real(writer, "true_bits_per_weight",
                   8 * (double)q_model_weight_bytes(&output) / elements);
    }
    q_model_close(&output);
    return listed || err->code == Q_LIMIT;
}

/* `output` is where it is now, or NULL if none is published. */
static bool summarise(struct execution *execution, const char *output, double seconds,
                      struct q_outcome *outcome, struct q_error *err) {
    const struct q_plan *plan = &execution->run.plan;
    struct q_writer writer;
    q_writer_open(&writer);
    q_put_object(&writer, NULL);
    q_tally_write(&execution->tally, &writer);
    const bool ok =
        output ? put_output_size(output, execution->tally.elements, &writer, err) : true;
    if (output) q_plan_describe_shards(plan, &writer);
    q_put_count(&writer, "processed_bytes", plan->bytes - execution->resumed_bytes);
    q_put_count(&writer, "resumed_bytes", execution->resumed_bytes);
    q_put_real(&writer, "seconds", seconds);
    q_plan_describe(plan, &writer);
    Q_JSON_EACH (member, execution->answer)
        if (member->type == Q_JSON_OBJECT) q_put_tree(&writer, member->key, member);
    q_put_end(&writer);
    outcome->summary = q_writer_finish(&writer);
    return ok && q_buffer_ok(&outcome->summary, err);
}

static bool attempt(struct execution *execution, struct q_error *err) {
    struct q_run *run = &execution->run;
    run->job->runner_bytes =
        run->job->request.runner_task ? q_model_disk_bytes(run->plan.reference) : 0;
    run->job->bytes_total = run->plan.bytes + run->job->runner_bytes;
    run->end = run->plan.chunk_count;
    if (!q_staging_begin(&execution->staging, &run->plan, err)) return false;
    if (!q_outputs_name(&run->outputs, &run->plan, execution->staging.path, err)) return false;
    if (!q_tally_begin(&execution->tally, &run->plan, &run->job->host, err)) return false;
    if (!resume_or_start(execution, err)) return false;
    if (!q_run_pass(run, err)) return false;
    /* A review can take long, and a stop during it should not cost the pass. */
    if (execution->tally.review.count) {
        if (!q_run_checkpoint(run, err)) return false;
    }
    return q_tally_settle(&execution->tally, &run->team, run->job->budget, err);
}

static void end_attempt(struct execution *execution) {
    struct q_run *run = &execution->run;
    q_tally_free(&execution->tally);
    q_gather_close(&execution->gathering);
    q_journal_close(&run->journal);
    q_outputs_close(&run->outputs);
    execution->tally = (struct q_tally){0};
    run->supply = NULL;
    run->next = 0;
}

static bool attempt_after_range_scan(struct execution *execution, struct q_error *err) {
    struct q_run *run = &execution->run;
    const struct q_job *job = run->job;
    if (!q_journal_reset(&run->journal, err)) return false;
    end_attempt(execution);
    if (!job->host.forget(job->host.context, err)) return false;
    if (!q_range_scan_start(&run->plan, job, &run->team, err)) return false;
    return attempt(execution, err);
}

static bool make_plan(struct execution *execution, struct q_error *err) {
    struct q_run *run = &execution->run;
    const struct q_job *job = run->job;
    if (!q_plan_begin(&run->plan, &job->request, err)) return false;
    if (!q_plan_complete(&run->plan, &run->team, err)) return false;
    if (!job->request.parts) {
        if (!q_residency_validate(&run->plan, job->budget, err)) return false;
    }
    if (job->request.destination) {
        if (!q_staging_name(&execution->staging, &run->arena, &job->request, job->token, err))
            return false;
    }
    return q_range_scan_resume(&run->plan, job, &run->team, err);
}

static bool work_through(struct execution *execution, struct q_error *err) {
    bool passed = attempt(execution, err);
    if (!passed && err->code == Q_OUT_OF_RANGE) passed = attempt_after_range_scan(execution, err);
    /* Only a source that changes can be out of range again, and the check then says so. */
    if (!passed && err->code != Q_OUT_OF_RANGE) return false;
    if (!check_sources(execution, err)) return false;
    return passed;
}

/* The output still has its passing name. */
static bool run_model(struct execution *execution, struct q_error *err) {
    struct q_run *run = &execution->run;
    const struct q_request *request = &run->job->request;
    if (!(request->destination ? seal(execution, err) : q_run_checkpoint(run, err))) return false;
    execution->answer = q_runner_answer(run->job, &run->plan, execution->staging.path, err);
    if (!execution->answer) return false;
    Q_JSON_EACH (note, q_json_get(execution->answer, "notes"))
        if (!q_plan_note(&run->plan, err, "%s", note->text)) return false;
    const char *subject = request->destination ? request->destination : run->plan.candidate->path;
    Q_JSON_EACH (found, q_json_get(execution->answer, "findings")) {
        const struct q_finding finding = {.file = q_path_name(subject),
                                          .diagnosis = q_json_text(found, "diagnosis", ""),
                                          .detail = q_json_text(found, "detail", ""),
                                          .warns = q_json_flag(found, "warns")};
        if (!q_tally_add_finding(&execution->tally, &finding, err)) return false;
    }
    return true;
}

static bool run_to_verdict(struct execution *execution, struct q_outcome *outcome,
                           struct q_error *err) {
    const struct q_staging *staging = &execution->staging;
    const double start = q_seconds_now();
    if (!make_plan(execution, err)) return false;
    if (!work_through(execution, err)) return false;
    if (!q_job_note_gpu_use(execution->run.job, &execution->run.plan, execution->tally.gpu_chunks,
                            err))
        return false;
    if (execution->run.job->request.runner_task && q_tally_verdict(&execution->tally) != Q_FAIL) {
        if (!run_model(execution, err)) return false;
    }
    outcome->verdict = q_tally_verdict(&execution->tally);
    if (!staging->destination || outcome->verdict == Q_FAIL)
        return summarise(execution, NULL, q_seconds_now() - start, outcome, err);

    enum q_path_type staged;
    if (!seal(execution, err)) return false;
    if (!q_path_probe(staging->path, &staged, err)) return false;
    const char *output = staged ? staging->path : staging->first;
    if (!summarise(execution, output, q_seconds_now() - start, outcome, err)) return false;
    if (execution->run.plan.to_directory && !staging->moving) {
        if (!q_directory_identity(output, &outcome->published, err)) return false;
    }
    /* Nothing that can fail comes after this. */
    return publish(execution, staged != Q_PATH_ABSENT, err);
}

bool q_job_run(struct q_job *job, struct q_outcome *outcome, struct q_error *err) {
    struct execution execution = {0};
    q_run_begin(&execution.run, job, &to_destination);
    *outcome = (struct q_outcome){0};
    const bool ok = run_to_verdict(&execution, outcome, err);
    /* The user knows the output by its own name, not the temporary one. */
    const struct q_staging *staging = &execution.staging;
    if (!ok && staging->path)
        q_error_rename(err, staging->path,
                       staging->moving ? staging->directory : staging->destination);
    end_attempt(&execution);
    q_run_end(&execution.run);
    return ok;
}

bool q_job_validate(struct q_job *job, struct q_arena *arena, struct q_error *err) {
    struct q_request *request = &job->request;
    if (!q_job_validate_gpus(job, err)) return false;
    if (request->destination) {
        request->destination = q_destination_resolve(arena, request->destination, err);
        if (!request->destination) return false;
    }
    struct q_plan plan;
    bool ok = q_plan_begin(&plan, request, err);
    if (ok && !job->part) ok = q_destination_validate(&plan, job, err);
    if (ok && !job->part && request->runner_task) ok = q_runner_check(job, &plan, err);
    q_plan_close(&plan);
    return ok;
}

/* These change how a weight is rounded, and hardly how large the output is. */
static bool only_steers(const struct q_input *input) {
    return strcmp(input->role, Q_INPUT_CALIBRATION) == 0 ||
           strcmp(input->role, Q_INPUT_IMATRIX) == 0;
}

bool q_job_foresee(const struct q_job *job, struct q_writer *writer, bool *estimated,
                   struct q_error *err) {
    struct q_job known = *job;
    known.request.input_count = 0;
    *estimated = false;
    for (size_t i = 0; i < job->request.input_count; i++) {
        const struct q_input *input = &job->request.inputs[i];
        if (!input->is_pending)
            known.request.inputs[known.request.input_count++] = *input;
        else if (!only_steers(input))
            return true;
    }
    *estimated = true;
    return q_job_estimate(&known, writer, err);
}

static bool discard(const struct q_job *job, struct q_arena *arena, struct q_error *err) {
    /* The parts' scan is theirs, and stays with them. */
    if (!job->request.parts) {
        const char *scan = q_range_scan_path(job, arena, err);
        if (!scan) return false;
        if (!q_path_remove_for_good(scan, err)) return false;
    }
    if (!job->request.destination) return q_path_remove(job->journal_path, err);
    struct q_staging staging;
    enum q_path_type staged;
    if (!q_staging_name(&staging, arena, &job->request, job->token, err)) return false;
    if (!q_path_probe(staging.path, &staged, err)) return false;
    if (!staged && staging.moving && !q_path_probe(staging.moving, &staged, err)) return false;
    /* A journal that came back after a power cut would speak for the files of a retry. */
    const bool removed = staged ? q_path_remove_for_good(job->journal_path, err)
                                : q_path_remove(job->journal_path, err);
    if (!removed) return false;
    return q_staging_discard(&staging, err);
}

bool q_job_discard(const struct q_job *job, struct q_error *err) {
    struct q_arena arena = {0};
    const bool ok = discard(job, &arena, err) && q_runner_discard(job, err);
    q_arena_free(&arena);
    return ok;
}

uint64_t q_job_saved_progress(const struct q_job *job) {
    struct stat status;
    struct q_error ignored;
    if (!q_path_link_status(job->journal_path, &status, &ignored)) return 0;
    return (uint64_t)status.st_size + q_runner_saved_progress(job);
}
