#include "daemon/part.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/endpoint.h"
#include "common/log.h"
#include "common/numbers.h"
#include "common/threads.h"
#include "daemon/gpu_start.h"
#include "workers/estimate.h"

enum { PROGRESS_MILLISECONDS = 100 };

static int64_t granted(const char *name) {
    int64_t amount;
    return q_environment(name) && q_parse_integer(q_environment(name), 1, INT32_MAX, &amount)
               ? amount
               : 0;
}

/* Without cgroups, Slurm leaves it to a job to keep to its share. It hides other jobs' GPUs only
 * from a job that has some. */
void q_part_configure(struct q_config *config) {
    config->socket = config->state_dir = "/"; /* never used, and there may be no home */
    if (!q_environment("SLURM_JOB_ID")) return;
    const int64_t cpus = granted("SLURM_CPUS_PER_TASK") ? granted("SLURM_CPUS_PER_TASK")
                                                        : granted("SLURM_CPUS_ON_NODE"),
                  memory = granted("SLURM_MEM_PER_NODE") + cpus * granted("SLURM_MEM_PER_CPU");
    if (cpus) config->threads = (int64_t)q_min((uint64_t)cpus, 1024);
    if (memory > 1) config->memory_mib = memory / 2;
    if (!q_environment("SLURM_JOB_GPUS") && !q_environment("SLURM_STEP_GPUS")) config->gpus = 0;
}

/* `fallback` is sent, if not NULL, when there was no memory for the message. */
static void send_line(struct q_writer *message, const char *fallback) {
    struct q_error ignored;
    while (message->depth)
        q_put_end(message);
    const char *line = q_buffer_ok(&message->text, &ignored) ? message->text.data : fallback;
    if (line) puts(line);
    fflush(stdout);
    q_writer_close(message);
}

static void begin_message(struct q_writer *message, const char *method, const char *member) {
    q_writer_open(message);
    q_put_object(message, NULL);
    if (method) q_put_text(message, "method", method);
    q_put_object(message, member);
}

struct watch {
    struct q_job *job;
    int signals, ended[2];
};

static void *watch_over(void *argument) {
    const struct watch *watch = argument;
    struct pollfd events[] = {{.fd = watch->ended[0], .events = POLLIN},
                              {.fd = watch->signals, .events = POLLIN},
                              {.fd = STDIN_FILENO, .events = POLLIN}};
    while (poll(events, Q_COUNT(events), PROGRESS_MILLISECONDS) <= 0) {
        struct q_writer message;
        begin_message(&message, "progress", "params");
        q_put_count(&message, "part", watch->job->part);
        q_put_text(&message, "kind", watch->job->request.kind->name);
        q_put_text(&message, "state", "running");
        q_put_count(&message, "bytes_done", watch->job->bytes_done);
        q_put_count(&message, "bytes_total", watch->job->bytes_total);
        send_line(&message, NULL);
    }
    watch->job->stop = Q_STOP_AND_KEEP;
    return NULL;
}

static bool run_watched(struct q_job *job, struct q_part_outcome *outcome, struct q_error *err) {
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    struct watch watch = {.job = job, .signals = signalfd(-1, &stops, SFD_CLOEXEC)};
    pthread_t thread;
    if (watch.signals < 0) return q_fail_system(err, errno, "cannot watch for signals");
    if (pipe(watch.ended) != 0) return q_fail_system(err, errno, "cannot watch for signals");
    if (!q_thread_start(&thread, "watch", watch_over, &watch, err)) return false;
    const bool ok = q_job_run_part(job, q_job_output_bytes, outcome, err);
    close(watch.ended[1]);
    pthread_join(thread, NULL);
    if (!ok && err->code == Q_STOPPED)
        q_error_set(err, Q_STOPPED, "part %u of %u was stopped; the same command goes on with it",
                    job->part, job->request.part_count);
    return ok;
}

/* The daemon that assembles has the database, and decides. */
static bool assume_written(void *context, const char *identity, bool *answer, struct q_error *err) {
    (void)context, (void)identity, (void)err;
    *answer = true;
    return true;
}

static bool read_request(struct q_job *job, struct q_arena *arena, struct q_error *err) {
    char *line = NULL;
    size_t capacity = 0;
    const ssize_t length = getline(&line, &capacity, stdin);
    const struct q_json *request =
        q_json_parse(length > 0 ? line : "", length > 0 ? (size_t)length : 0, arena, err);
    free(line);
    if (!request) return false;
    const struct q_json *params = q_json_get(request, "params");
    job->command = q_json_text(params, "command", "");
    job->part = (unsigned)q_json_integer(params, "part", 0);
    const char *kind = q_json_text(params, "kind", ""), *source = q_json_text(params, "source", "");
    const char *second = q_json_text(params, "destination", q_json_text(params, "candidate", NULL));
    if (!q_request_parse(&job->request, kind, source, second, q_json_get(params, "options"), err))
        return false;
    return (job->part >= 1 && job->part <= job->request.part_count) ||
           q_fail(err, Q_INVALID, "there is no part %u of %u", job->part, job->request.part_count);
}

static void answer(struct q_daemon *daemon) {
    struct q_job job = {.owner.id = geteuid(),
                        .checkpoint_seconds = daemon->config.checkpoint_seconds,
                        .pool = daemon->queue.pool,
                        .gpus = &daemon->gpus,
                        .budget = &daemon->queue.budget,
                        .host.wrote = assume_written};
    struct q_arena *arena = &daemon->config.arena;
    struct q_part_outcome outcome;
    struct q_error err;
    struct q_writer reply;
    pthread_t gpu_start;
    bool ok = read_request(&job, arena, &err);
    if (job.request.device == Q_DEVICE_CPU) daemon->config.gpus = 0;
    if (ok) ok = q_gpu_start(daemon, &gpu_start, &err);
    const bool started = ok;
    if (ok) ok = q_job_validate(&job, arena, &err);
    if (ok) ok = run_watched(&job, &outcome, &err);
    begin_message(&reply, NULL, ok ? "result" : "error");
    if (ok) {
        q_put_count(&reply, "threads", q_pool_threads(job.pool));
        q_put_count(&reply, "processed_bytes", outcome.bytes - outcome.resumed_bytes);
        q_put_count(&reply, "resumed_bytes", outcome.resumed_bytes);
        q_put_count(&reply, "data_bytes", outcome.data_bytes);
        q_put_real(&reply, "seconds", outcome.seconds);
    } else {
        q_put_text(&reply, "message", err.message);
        q_put_object(&reply, "data");
        q_put_text(&reply, "code", q_code_name(err.code));
    }
    send_line(&reply, "{\"error\":{\"message\":\"out of memory; run the part again\","
                      "\"data\":{\"code\":\"no_memory\"}}}");
    daemon->queue.stopping = true;
    if (started) q_gpu_stop(daemon, gpu_start);
}

bool q_part_serve(struct q_daemon *daemon, struct q_error *err) {
    const struct q_config *config = &daemon->config;
    q_log_set_level(config->log_level == Q_LOG_INFO ? Q_LOG_WARNING
                                                    : (enum q_log_level)config->log_level);
    daemon->kernels = q_kernels_for(config->cpu_features);
    struct q_pool *pool = q_pool_start((unsigned)config->threads, &daemon->kernels, err);
    if (!pool) return false;
    q_queue_init(&daemon->queue, config, NULL, pool, &daemon->gpus, NULL);
    q_budget_set_limit(&daemon->queue.budget, (uint64_t)config->memory_mib * Q_MIB);
    answer(daemon);
    q_pool_stop(pool);
    q_arena_free(&daemon->gpus.arena);
    return true;
}
