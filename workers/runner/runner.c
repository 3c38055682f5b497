#include "workers/runner/runner.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/numbers.h"
#include "lib/deltas/chain.h"
#include "lib/open.h"
#include "workers/importance/write.h"
#include "workers/run/job_gpus.h"
#include "workers/runner/child.h"
#include "workers/runner/python.h"

enum { PROTOCOL = 1, LARGEST_ANSWER = 32 << 20 };
static const char CHECK[] = "check";

struct call {
    const struct q_job *job;
    const struct q_plan *plan;
    const char *task, *work;
    const char *candidate, *output; /* what is staged, as one or the other; or NULL */
    struct q_python python;
    struct q_links links;
    struct q_writer request;
    struct q_gpu_loan loan;
};

static const char *work_of(const struct q_job *job, struct q_arena *arena, struct q_error *err) {
    return q_arena_printf(arena, err, "%s.runner", job->journal_path);
}

/* The paths that stand for a job's files. */
struct linked {
    const char *reference, *candidate, *text, *output;
    struct q_base_places reference_bases, candidate_bases;
    uint64_t reference_key, candidate_bytes;
};

static bool link_bases(struct call *call, const char *role, const struct q_model *base,
                       struct q_base_places *places, struct q_error *err) {
    for (size_t depth = 0; base; depth++, base = base->base) {
        const char *name = q_arena_printf(&call->links.arena, err, "%s-base-%zu", role, depth);
        if (!name) return false;
        places->paths[depth] =
            q_links_add_model(&call->links, name, base, base->path, &call->request, err);
        if (!places->paths[depth]) return false;
    }
    return true;
}

static void put_bases(struct q_writer *request, const char *key,
                      const struct q_base_places *places) {
    q_put_array(request, key);
    for (size_t depth = 0; depth < Q_MAX_CHAIN && places->paths[depth]; depth++)
        q_put_text(request, NULL, places->paths[depth]);
    q_put_end(request);
}

static bool link_candidate(struct call *call, const struct q_model *model, const char *known_as,
                           struct linked *linked, struct q_error *err) {
    const struct q_model *base = call->plan->new_base ? call->plan->new_base : model->base;
    if (!link_bases(call, "candidate", base, &linked->candidate_bases, err)) return false;
    linked->candidate_bytes = q_model_weight_bytes(model);
    linked->candidate =
        q_links_add_model(&call->links, "candidate", model, known_as, &call->request, err);
    return linked->candidate != NULL;
}

static bool link_staged_candidate(struct call *call, struct linked *linked, struct q_error *err) {
    struct q_model staged;
    const bool ok = q_model_list(&staged, call->candidate, false, err) &&
                    link_candidate(call, &staged, call->job->request.destination, linked, err);
    q_model_close(&staged);
    return ok;
}

static bool link_reference(struct call *call, struct linked *linked, struct q_error *err) {
    const struct q_model *reference = call->plan->reference;
    call->links.stamps = 0;
    linked->reference = q_links_add_model(&call->links, "reference", reference, reference->path,
                                          &call->request, err);
    if (!linked->reference) return false;
    if (!link_bases(call, "reference", reference->base, &linked->reference_bases, err))
        return false;
    linked->reference_key = call->links.stamps;
    return true;
}

/* Such a job would learn only after hours that its source cannot be run. */
static bool works_first(const struct q_request *request) {
    return request->destination && strcmp(request->runner_task, Q_TASK_EVALUATE) == 0 &&
           !q_request_is_pending(request, Q_INPUT_SOURCE);
}

static bool link_models(struct call *call, struct linked *linked, struct q_error *err) {
    const struct q_model *candidate = call->plan->candidate;
    if (call->task == CHECK)
        return works_first(&call->job->request) ? link_reference(call, linked, err) : true;
    if (!link_reference(call, linked, err)) return false;
    if (call->candidate) return link_staged_candidate(call, linked, err);
    if (candidate->path) return link_candidate(call, candidate, candidate->path, linked, err);
    linked->output = q_links_add_file(&call->links, "output", call->output, err);
    return linked->output != NULL;
}

static bool link_text(struct call *call, struct linked *linked, struct q_error *err) {
    const char *path = q_request_input(&call->job->request, Q_INPUT_TEXT);
    if (!path || q_request_is_pending(&call->job->request, Q_INPUT_TEXT)) return true;
    const char *name = q_path_join(&call->links.arena, Q_INPUT_TEXT, q_path_name(path), err);
    linked->text = name ? q_links_add_file(&call->links, name, path, err) : NULL;
    if (linked->text) q_put_text(&call->request, linked->text, path);
    return linked->text != NULL;
}

static bool put_files(struct call *call, struct q_error *err) {
    struct q_writer *request = &call->request;
    struct linked linked = {.reference = ""};
    q_put_object(request, "real_names");
    if (!link_text(call, &linked, err)) return false;
    if (!link_models(call, &linked, err)) return false;
    q_put_end(request);
    q_put_text(request, "reference", linked.reference);
    q_put_count(request, "reference_key", linked.reference_key);
    q_put_text(request, "candidate", linked.candidate);
    q_put_count(request, "candidate_bytes", linked.candidate_bytes);
    put_bases(request, "reference_bases", &linked.reference_bases);
    put_bases(request, "candidate_bases", &linked.candidate_bases);
    q_put_text(request, "text", linked.text);
    q_put_text(request, "output", linked.output);
    return true;
}

static void put_options(struct call *call) {
    static const char *const passed_on[] = {"tokens", "context", "max_kl", "sensitivity_tokens"};
    static const char *const devices[] = {"auto", "cpu", "gpu"};
    const struct q_job *job = call->job;
    const struct q_runner_settings *settings = job->runner;
    struct q_writer *request = &call->request;
    for (size_t i = 0; i < Q_COUNT(passed_on); i++)
        q_put_tree(request, passed_on[i], q_json_get(job->request.options, passed_on[i]));
    /* For compress, that gate is the tensors'. */
    q_put_real(request, "min_cosine", call->candidate ? NAN : job->request.gates[Q_MIN_COSINE]);
    q_put_text(request, "runtime", q_json_text(job->request.options, "runtime", "auto"));
    q_put_count(request, "block", call->plan->moments_block);
    q_put_text(request, "device", devices[job->request.device]);
    q_put_integer(request, "gpu", call->loan.index);
    q_put_count(request, "threads", q_pool_threads(job->pool));
    q_put_count(request, "memory_bytes", job->budget->limit);
    q_put_real(request, "checkpoint_seconds", job->checkpoint_seconds);
    q_put_text(request, "cache", settings->cache);
    q_put_count(request, "cache_bytes", (uint64_t)settings->cache_mib * Q_MIB);
}

static bool prepare(struct call *call, struct q_error *err) {
    struct q_links *links = &call->links;
    struct q_writer *request = &call->request;
    links->directory = q_path_join(&links->arena, call->work, "links", err);
    if (!links->directory || !q_path_remove(links->directory, err)) return false;
    if (!q_directory_make(links->directory, 0700, err)) return false;
    if (call->python.package && !q_links_add_package(links, call->python.package, err))
        return false;
    q_put_object(request, NULL);
    q_put_count(request, "protocol", PROTOCOL);
    q_put_text(request, "task", call->task);
    q_put_text(request, "work", call->work);
    if (!put_files(call, err)) return false;
    put_options(call);
    q_put_end(request);
    return q_buffer_ok(&request->text, err);
}

/* Only --device gpu fails if the caller may use none. */
static bool choose_gpu(struct call *call, struct q_error *err) {
    const enum q_device device = call->job->request.device;
    struct q_gpu_caller caller;
    if (!q_job_gpu_caller(call->job, &caller, err)) return false;
    if (q_gpus_lend(&caller, device != Q_DEVICE_CPU, &call->loan, err)) return true;
    if (call->job->stop) return q_fail(err, Q_STOPPED, "stopped");
    q_error_suffix(err, "use --device auto or cpu");
    return device != Q_DEVICE_GPU;
}

static const struct q_json *make_call(struct call *call, struct q_child_task task,
                                      struct q_arena *arena, struct q_error *err) {
    if (!q_python_find(&call->python, call->job->runner->python, arena, err)) return NULL;
    if (!choose_gpu(call, err)) return NULL;
    task.environment = q_visibility_environment(&call->loan.visibility, NULL, arena, err);
    if (!task.environment) return NULL;
    const struct q_json *answer = NULL;
    q_writer_open(&call->request);
    if (prepare(call, err)) {
        task.python = call->python.program;
        task.links = &call->links;
        task.request = q_buffer_text(&call->request.text);
        task.job = call->job;
        answer = q_child_run(&task, arena, err);
    }
    q_writer_close(&call->request);
    q_links_close(&call->links);
    if (!answer && call->task == CHECK && (err->code == Q_NO_RUNNER || err->code == Q_CRASHED))
        q_python_refuse(&call->python, err);
    return answer;
}

bool q_runner_check(const struct q_job *job, const struct q_plan *plan, struct q_error *err) {
    struct q_arena arena = {0};
    struct call call = {.job = job, .plan = plan, .task = CHECK, .work = work_of(job, &arena, err)};
    const bool ok = call.work && make_call(&call, (struct q_child_task){0}, &arena, err);
    struct q_error ignored;
    if (call.work) q_path_remove(call.work, &ignored);
    q_arena_free(&arena);
    return ok;
}

/* Running a model counts as reading it once more. */
static void on_progress(void *context, double share) {
    struct q_job *job = context;
    const double left = 1 - fmin(fmax(share, 0), 1);
    job->bytes_done = job->bytes_total - (uint64_t)(left * (double)job->runner_bytes);
}

static bool save_answer(const char *path, const struct q_json *answer, struct q_arena *arena,
                        struct q_error *err) {
    const char *partial = q_arena_printf(arena, err, "%s.partial", path);
    if (!partial) return false;
    struct q_writer writer;
    q_writer_open(&writer);
    q_put_tree(&writer, NULL, answer);
    const bool written =
        q_buffer_ok(&writer.text, err) &&
        q_file_replace(path, partial, 0600, writer.text.length, writer.text.data, err);
    q_writer_close(&writer);
    return written && q_path_sync_name(path, err);
}

/* An importance matrix is made from a calibration, which then stays in the work directory. */
static const char *calibration_path(const struct call *call, struct q_plan *plan,
                                    const char *staged, struct q_error *err) {
    if (plan->moments_block) return staged;
    struct q_file file = {.path =
                              q_path_join(&plan->arena, call->work, "squares.safetensors", err)};
    enum q_path_type type;
    if (!file.path || !q_path_probe(file.path, &type, err)) return NULL;
    if (type) return file.path;
    return q_file_create(&file, 0600, err) && q_path_sync_name(file.path, err) ? file.path : NULL;
}

static const struct q_json *work_out(struct call *call, struct q_job *job, struct q_plan *plan,
                                     const char *staged, struct q_error *err) {
    if (!q_directory_make(call->work, 0700, err) || !q_path_sync_name(call->work, err)) return NULL;
    const bool calibrates = strcmp(call->task, Q_TASK_CALIBRATE) == 0;
    call->candidate = calibrates ? NULL : staged;
    call->output = calibrates ? calibration_path(call, plan, staged, err) : NULL;
    if (calibrates && !call->output) return NULL;
    const struct q_child_task task = {.on_progress = on_progress, .context = job};
    const struct q_json *answer = make_call(call, task, &plan->arena, err);
    if (!answer && err->code == Q_STOPPED) return NULL;
    /* A file that changed explains any other failure. */
    if (!q_plan_check_inputs(plan, false, err) || !answer) return NULL;
    const struct q_json *calibration = q_json_get(answer, "calibration");
    if (!calibration || call->output == staged) return answer;
    return q_importance_write(plan, call->output, calibration, staged, err) ? answer : NULL;
}

const struct q_json *q_runner_answer(struct q_job *job, struct q_plan *plan, const char *staged,
                                     struct q_error *err) {
    struct q_arena *arena = &plan->arena;
    struct call call = {.job = job,
                        .plan = plan,
                        .task = job->request.runner_task,
                        .work = work_of(job, arena, err)};
    const char *saved = call.work ? q_path_join(arena, call.work, "answer.json", err) : NULL;
    enum q_path_type is_saved;
    if (!saved || !q_path_probe(saved, &is_saved, err)) return NULL;
    if (is_saved) {
        size_t size;
        const char *text = q_file_load(saved, LARGEST_ANSWER, arena, &size, err);
        return text ? q_json_parse(text, size, arena, err) : NULL;
    }
    const struct q_json *answer = work_out(&call, job, plan, staged, err);
    return answer && save_answer(saved, answer, arena, err) ? answer : NULL;
}

bool q_runner_discard(const struct q_job *job, struct q_error *err) {
    if (!job->request.runner_task) return true;
    struct q_arena arena = {0};
    const char *work = work_of(job, &arena, err);
    const bool ok = work && q_path_remove_for_good(work, err);
    q_arena_free(&arena);
    return ok;
}

uint64_t q_runner_saved_progress(const struct q_job *job) {
    struct q_arena arena = {0};
    struct q_error ignored;
    struct stat status = {0};
    const char *work = work_of(job, &arena, &ignored);
    const char *mark = work ? q_path_join(&arena, work, "saved", &ignored) : NULL;
    if (mark) q_path_link_status(mark, &status, &ignored);
    q_arena_free(&arena);
    return (uint64_t)status.st_mtim.tv_sec;
}
