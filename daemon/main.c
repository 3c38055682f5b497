#include <grp.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "common/endpoint.h"
#include "common/log.h"
#include "common/numbers.h"
#include "common/presence.h"
#include "common/roots.h"
#include "common/state_owner.h"
#include "common/threads.h"
#include "daemon/gpu_start.h"
#include "daemon/last_run.h"
#include "daemon/options.h"
#include "daemon/part.h"
#include "daemon/server.h"
#include "daemon/startup.h"
#include "daemon/store/query_message.h"
#include "daemon/store/query_process.h"
#include "daemon/systemd.h"
#include "workers/gpu/driver.h"

/* What the daemon holds while it serves, besides what its methods see. */
struct run {
    struct q_daemon *daemon;
    struct q_instance instance;
    struct q_upkeep upkeep;
    bool last_run_crashed;
};

static void prepare_process(void) {
    /* Both would kill the daemon for what is one client's or one job's trouble. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* If it were ignored, a query's process id could be reused before the daemon kills it. */
    signal(SIGCHLD, SIG_DFL);
    q_mask_stop_signals(SIG_BLOCK);
    /* Short-lived threads would each leave a heap behind, and large blocks would stay in them. */
    mallopt(M_ARENA_MAX, 4);
    mallopt(M_MMAP_THRESHOLD, 256 << 10);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

static void become_shared(struct q_daemon *daemon) {
    const struct group *group = getgrnam(daemon->config.group);
    daemon->group = group ? group->gr_gid : (gid_t)-1;
    umask(002);
    q_error_name_account(q_account_name(geteuid()).text);
}

static bool serve_clients(struct run *run, struct q_error *err) {
    struct q_daemon *daemon = run->daemon;
    const struct q_config *config = &daemon->config;
    if (!q_presence_mark(daemon->socket, err))
        q_log(Q_LOG_WARNING, "`qctl metrics` may take this daemon for stopped: %s", err->message);
    if (!q_upkeep_start(&run->upkeep, err)) return false;
    q_log(Q_LOG_INFO, "quantd " Q_VERSION " listens on %s, with %d %s workers and its state in %s",
          daemon->socket, (int)config->threads, daemon->kernels.name, config->state_dir);
    const bool ok = q_server_run(daemon, &run->instance, &run->upkeep, err);
    q_queue_close(&daemon->queue); /* first, so that jobs can save their place in time */
    q_upkeep_stop(&run->upkeep);
    return ok;
}

static bool serve_jobs(struct run *run, struct q_error *err) {
    struct q_daemon *daemon = run->daemon;
    const struct q_config *config = &daemon->config;
    const gid_t *group = config->group ? &daemon->group : NULL;
    if (!q_instance_listen(&run->instance, config->socket, group, err)) return false;
    daemon->socket = run->instance.socket;
    if (!q_settings_apply(daemon, config, err)) return false;
    pthread_t gpu_start;
    if (!q_gpu_start(daemon, &gpu_start, err)) return false;
    bool ok = q_startup_recover_jobs(daemon, run->last_run_crashed, err);
    if (ok) ok = serve_clients(run, err);
    q_instance_stop_listening(&run->instance);
    q_queue_close(&daemon->queue);
    q_gpu_stop(daemon, gpu_start);
    return ok;
}

/* SQLite keeps its two side files while the store is open, beside the file that its name leads to.
 */
static bool reserve_state(struct q_daemon *daemon, const char *journals, const char *cache,
                          struct q_error *err) {
    struct q_arena *arena = &daemon->config.arena;
    const char *state = daemon->config.state_dir;
    const char *database = sqlite3_db_filename(daemon->store.database, "main");
    const char *files[] = {database,
                           q_arena_printf(arena, err, "%s-wal", database),
                           q_arena_printf(arena, err, "%s-shm", database),
                           q_path_join(arena, state, "quantd.lock", err),
                           q_path_join(arena, state, Q_OWNER_FILE, err),
                           q_path_join(arena, state, "last-run", err),
                           NULL};
    for (size_t i = 0; i < Q_COUNT(files) - 1; i++)
        if (!files[i]) return false;
    return q_roots_reserve(files, journals, cache, err);
}

static bool serve_with_store(struct run *run, struct q_error *err) {
    struct q_daemon *daemon = run->daemon;
    struct q_config *config = &daemon->config;
    const char *journals = q_path_join(&config->arena, config->state_dir, "journals", err);
    const char *last_run = q_path_join(&config->arena, config->state_dir, "last-run", err);
    const char *cache = q_path_join(&config->arena, config->state_dir, "cache", err);
    if (!journals || !last_run || !cache) return false;
    if (!q_directory_make(journals, 0700, err)) return false;
    if (!q_directory_make(cache, 0700, err)) return false;
    if (!q_directory_sync(config->state_dir, err)) return false;
    if (!q_last_run_turn_over(last_run, &run->last_run_crashed, err)) return false;
    if (!reserve_state(daemon, journals, cache, err)) return false;
    daemon->kernels = q_kernels_for(config->cpu_features);
    struct q_pool *pool = q_pool_start((unsigned)config->threads, &daemon->kernels, err);
    if (!pool) return false;
    q_queue_init(&daemon->queue, config, &daemon->store, pool, &daemon->gpus, journals);
    daemon->queue.runner = (struct q_runner_settings){.python = config->python, .cache = cache};
    const bool ok = serve_jobs(run, err);
    q_instance_stop_listening(&run->instance);
    q_pool_stop(pool);
    q_arena_free(&daemon->gpus.arena);
    q_roots_clear();
    return ok;
}

static bool serve(struct q_daemon *daemon, char **argv, struct q_error *err) {
    struct q_config *config = &daemon->config;
    struct run run = {.daemon = daemon,
                      .instance = {.lock = -1, .listener = -1},
                      .upkeep = {.daemon = daemon, .argv = argv}};
    if (config->group) become_shared(daemon);
    if (q_systemd_has_journal()) q_log_to_journal();
    daemon->started = q_seconds_now();
    daemon->start_time = time(NULL);
    const char *database = q_path_join(&config->arena, config->state_dir, "quantd.db", err);
    if (!database) return false;
    bool ok = q_instance_lock(&run.instance, config, err);
    if (ok) ok = q_startup_open_store(daemon, database, err);
    if (ok) ok = serve_with_store(&run, err);
    if (!ok && err->code == Q_DATABASE) q_store_leave_untouched(&daemon->store);
    q_store_close(&daemon->store);
    q_instance_unlock(&run.instance);
    return ok || err->code == Q_STOPPED;
}

static void print_config(const struct q_config *config) {
    struct q_buffer text = {0};
    q_config_print(config, &text);
    printf("# %s\n%s",
           config->file ? "the settings are valid"
                        : "there is no settings file, so the defaults apply",
           q_buffer_text(&text));
    q_buffer_free(&text);
}

static bool act(struct q_daemon *daemon, char **argv, struct q_error *err) {
    enum q_action action;
    if (!q_options_read(argv, &daemon->config, &action, err)) return false;
    switch (action) {
    case Q_SERVE: return serve(daemon, argv, err);
    case Q_RUN_PART: return q_part_serve(daemon, err);
    case Q_CHECK_CONFIG: print_config(&daemon->config); break;
    case Q_HELP: fputs(q_usage, stdout); break;
    case Q_SHOW_VERSION: puts("quantd " Q_VERSION); break;
    }
    return true;
}

static void report_failure(const struct q_error *err) {
    struct q_buffer text = {0};
    q_add_printable(&text, err->message);
    fprintf(stderr, "%s%s\n", q_systemd_has_journal() ? "<3>" : "quantd: ", q_buffer_text(&text));
    q_systemd_notify("STATUS=%s", q_buffer_text(&text));
    q_buffer_free(&text);
}

int main(int argc, char **argv) {
    static struct q_daemon daemon; /* static: a job's thread may still be unlocking it at exit */
    struct q_error err;
    prepare_process();
    if (argc == 4 && strcmp(argv[1], Q_QUERY_FLAG) == 0)
        return q_query_process_main(argv[2], argv[3]);
    if (argc == 3 && strcmp(argv[1], Q_GPU_PROCESS_FLAG) == 0) q_gpu_process_main(argv[2]);
    q_config_init(&daemon.config);
    const bool ok = act(&daemon, argv, &err);
    q_config_free(&daemon.config);
    if (ok) return 0;
    report_failure(&err);
    return err.code == Q_ALREADY_RUNNING ? Q_EXIT_ALREADY_RUNNING : 2;
}
