#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "common/endpoint.h"
#include "common/log.h"
#include "common/numbers.h"
#include "common/threads.h"
#include "daemon/gpu_start.h"
#include "daemon/server.h"

static const char USAGE[] =
    "Usage: quantd [OPTION]...\n"
    "Compresses, decompresses and verifies model tensors for qctl. Stays in the foreground.\n"
    "\n"
    "  --config FILE        settings (default ~/.config/quantd/quantd.yaml, if it exists)\n"
    "  --check-config       check the settings, print them and exit\n"
    "  --socket PATH        where to listen (default $XDG_RUNTIME_DIR/quantd.sock)\n"
    "  --state-dir DIR      where quantd.db is kept (default ~/.local/state/quantd)\n"
    "  --threads N          worker threads (default one per processor)\n"
    "  --gpu-module FILE    load this GPU module instead of the installed ones\n"
    "  --idle-exit SECONDS  exit after this long with no client or job (default never)\n"
    "  --help, --version\n"
    "\n"
    "Example:\n"
    "  quantd --socket /tmp/q.sock --state-dir /tmp/q --threads 8\n";

enum action { SERVE, CHECK_CONFIG, HELP, VERSION };

/* The first options set these keys. */
static const char *const option_keys[] = {"socket", "state_dir", "threads", "idle_exit_seconds"};
static const struct option options[] = {
    {"socket", required_argument, NULL, 0},   {"state-dir", required_argument, NULL, 1},
    {"threads", required_argument, NULL, 2},  {"idle-exit", required_argument, NULL, 3},
    {"config", required_argument, NULL, 'c'}, {"gpu-module", required_argument, NULL, 'g'},
    {"check-config", no_argument, NULL, 'k'}, {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},      {0}};

static bool configure(int argc, char **argv, struct q_config *config, enum action *action,
                      struct q_error *err) {
    const char *file = NULL, *values[Q_COUNT(option_keys)] = {0};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'c': file = optarg; break;
        case 'g':
            config->gpu_module = q_path_absolute(&config->arena, optarg, err);
            if (!config->gpu_module) return false;
            break;
        case 'k': *action = CHECK_CONFIG; break;
        case 'h': *action = HELP; return true;
        case 'v': *action = VERSION; return true;
        case '?': return q_fail(err, Q_INVALID, "see `quantd --help`");
        default: values[option] = optarg;
        }
    }
    if (optind < argc)
        return q_fail(err, Q_INVALID,
                      "unexpected \"%s\"; a settings file goes after --config, and "
                      "jobs are submitted with qctl",
                      argv[optind]);
    if (!q_config_load(config, file, err)) return false;
    for (size_t i = 0; i < Q_COUNT(values); i++)
        if (values[i] && !q_config_set(config, option_keys[i], values[i], NULL, err))
            return q_fail_in(err, "--%s", options[i].name);
    return q_config_complete(config, err);
}

static void prepare_process(void) {
    /* Both would kill the daemon for what is one client's or one job's trouble. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    q_mask_stop_signals(SIG_BLOCK);
    /* Short-lived threads would each leave a heap behind, and large blocks would stay in them. */
    mallopt(M_ARENA_MAX, 4);
    mallopt(M_MMAP_THRESHOLD, 256 << 10);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

static bool serve_with_store(struct q_daemon *daemon, struct q_instance *instance,
                             struct q_error *err) {
    struct q_config *config = &daemon->config;
    const char *journals = q_path_join(&config->arena, config->state_dir, "journals", err);
    daemon->kernels = q_kernels_for(config->cpu_kernels == Q_KERNELS_AUTO ? q_cpu_features() : 0);
    struct q_pool *pool =
        journals ? q_pool_start((unsigned)config->threads, &daemon->kernels, err) : NULL;
    if (!pool) return false;
    q_queue_init(&daemon->queue, config, &daemon->store, pool, &daemon->gpus, journals);
    pthread_t gpu_start;
    const bool started =
        q_instance_listen(instance, config->socket, err) && q_gpu_start(daemon, &gpu_start, err);
    bool ok = started && q_queue_recover(&daemon->queue, err);
    if (ok) {
        q_log(Q_LOG_INFO,
              "quantd " Q_VERSION " listens on %s, with %d %s workers and its state in %s",
              config->socket, (int)config->threads, daemon->kernels.name, config->state_dir);
        ok = q_server_run(daemon, instance, err);
    }
    q_instance_stop_listening(instance);
    q_queue_close(&daemon->queue);
    if (started) pthread_join(gpu_start, NULL);
    q_pool_stop(pool);
    return ok;
}

static bool serve(struct q_daemon *daemon, struct q_error *err) {
    struct q_config *config = &daemon->config;
    struct q_instance instance = {.lock = -1, .listener = -1};
    prepare_process();
    q_log_set_level((enum q_log_level)config->log_level);
    daemon->started = q_seconds_now();
    const char *database = q_path_join(&config->arena, config->state_dir, "quantd.db", err);
    const bool ok = database && q_instance_lock(&instance, config, err) &&
                    q_store_open(&daemon->store, database, err) &&
                    serve_with_store(daemon, &instance, err);
    q_store_close(&daemon->store);
    q_instance_unlock(&instance);
    return ok;
}

int main(int argc, char **argv) {
    static struct q_daemon daemon; /* static: a job's thread may still be unlocking it at exit */
    struct q_error err;
    struct q_buffer text = {0};
    enum action action = SERVE;
    q_config_init(&daemon.config);
    const bool ok = configure(argc, argv, &daemon.config, &action, &err) &&
                    (action != SERVE || serve(&daemon, &err));
    if (!ok) {
        q_add_printable(&text, err.message);
        fprintf(stderr, "quantd: %s\n", q_buffer_text(&text));
    } else if (action == CHECK_CONFIG) {
        q_config_print(&daemon.config, &text);
        printf("# %s\n%s",
               daemon.config.file ? "the settings are valid"
                                  : "there is no settings file, so the defaults apply",
               q_buffer_text(&text));
    } else if (action != SERVE) {
        fputs(action == HELP ? USAGE : "quantd " Q_VERSION "\n", stdout);
    }
    q_buffer_free(&text);
    q_config_free(&daemon.config);
    return ok ? 0 : err.code == Q_ALREADY_RUNNING ? Q_EXIT_ALREADY_RUNNING : 2;
}
