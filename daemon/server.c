#include "daemon/server.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/numbers.h"
#include "common/threads.h"
#include "daemon/methods/table.h"
#include "daemon/rpc/connections.h"
#include "daemon/systemd.h"

enum { TICK_MS = 250, MS_TO_STOP = 1500 };
static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

struct server {
    struct q_daemon *daemon;
    struct q_instance *instance;
    struct q_upkeep *upkeep;
    uv_loop_t loop;
    uv_pipe_t listener;
    uv_signal_t signals[Q_COUNT(handled_signals)];
    uv_timer_t ticker;
    struct q_connections connections;
    double busy_at, watchdog_due;
    char status[128]; /* as systemd last heard it */
};

void q_mask_stop_signals(int how) {
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < Q_COUNT(handled_signals); i++)
        sigaddset(&signals, handled_signals[i]);
    pthread_sigmask(how, &signals, NULL);
}

/* Whatever is stuck, be it a disk or a lock, jobs survive this as they do a crash. */
static void *exit_in_time(void *unused) {
    (void)unused;
    usleep(MS_TO_STOP * 1000);
    q_log(Q_LOG_WARNING,
          "stopping without waiting any longer; jobs go on from their last checkpoint");
    _exit(0);
}

static void stop(struct server *server, const char *why) {
    if (server->connections.closing) return;
    q_log(Q_LOG_INFO, "stopping: %s", why);
    q_systemd_announce("STOPPING=1");
    pthread_t timer;
    struct q_error ignored;
    if (q_thread_start(&timer, "deadline", exit_in_time, NULL, &ignored)) pthread_detach(timer);
    q_mask_stop_signals(SIG_BLOCK);

    server->daemon->queue.stopping = true;
    q_gpus_stop(&server->daemon->gpus);
    q_instance_stop_listening(server->instance);
    uv_close((uv_handle_t *)&server->listener, NULL);
    uv_close((uv_handle_t *)&server->ticker, NULL);
    for (size_t i = 0; i < Q_COUNT(server->signals); i++)
        uv_close((uv_handle_t *)&server->signals[i], NULL);
    q_connections_close(&server->connections);
}

static void on_shutdown_request(void *server) {
    stop(server, "a client asked");
}

static void on_connection(uv_stream_t *listener, int status) {
    struct server *server = listener->data;
    if (status == 0)
        q_connections_accept(&server->connections, listener);
    else
        q_log(Q_LOG_WARNING, "cannot accept a client: %s", uv_strerror(status));
    server->daemon->connections = server->connections.count;
}

static void on_signal(uv_signal_t *handle, int number) {
    struct server *server = handle->data;
    if (number == SIGHUP)
        q_upkeep_reload(server->upkeep);
    else
        stop(server, number == SIGINT ? "interrupted" : "terminated");
}

static void report_to_systemd(struct server *server, const size_t counts[Q_STATES],
                              const struct q_progress *first) {
    char status[sizeof server->status] = "idle", progress[64] = "";
    if (counts[Q_RUNNING] && first->bytes_total)
        snprintf(progress, sizeof progress, "; job %lld is %d%% done", (long long)first->job,
                 (int)(100 * (double)first->bytes_done / (double)first->bytes_total));
    if (counts[Q_RUNNING] + counts[Q_QUEUED] + counts[Q_PAUSED])
        snprintf(status, sizeof status, "%u running, %u queued, %u paused%s",
                 (unsigned)counts[Q_RUNNING], (unsigned)counts[Q_QUEUED],
                 (unsigned)counts[Q_PAUSED], progress);
    if (server->upkeep->lost_database)
        snprintf(status, sizeof status, "the database was removed or replaced; restart quantd");
    q_systemd_resend();
    const bool is_news = strcmp(status, server->status) != 0;
    if (is_news && q_systemd_notify("STATUS=%s", status))
        memcpy(server->status, status, sizeof status);

    const double patience = q_systemd_watchdog_seconds();
    if (!patience || q_seconds_now() < server->watchdog_due) return;
    if (q_systemd_notify("WATCHDOG=1")) server->watchdog_due = q_seconds_now() + patience / 4;
}

static void on_tick(uv_timer_t *ticker) {
    struct server *server = ticker->data;
    const int64_t patience = server->daemon->idle_exit_seconds;
    size_t counts[Q_STATES];
    q_connections_sweep(&server->connections);
    struct q_progress first;
    q_queue_census(&server->daemon->queue, counts, &first, 1);
    report_to_systemd(server, counts, &first);
    server->daemon->connections = server->connections.count;
    server->busy_at = fmax(server->busy_at, server->connections.last_ended_at);
    if (counts[Q_QUEUED] || counts[Q_RUNNING]) server->busy_at = q_seconds_now();
    if (!patience || server->connections.count) return;
    if (q_seconds_now() - server->busy_at >= (double)patience) stop(server, "idle");
}

bool q_server_run(struct q_daemon *daemon, struct q_instance *instance, struct q_upkeep *upkeep,
                  struct q_error *err) {
    struct server server = {
        .daemon = daemon, .instance = instance, .upkeep = upkeep, .busy_at = q_seconds_now()};
    const struct q_service service = {.daemon = daemon,
                                      .methods = q_methods,
                                      .group = daemon->config.group ? &daemon->group : NULL,
                                      .shut_down = on_shutdown_request,
                                      .context = &server};
    int status = uv_loop_init(&server.loop);
    if (status == 0) status = q_connections_open(&server.connections, &server.loop, service);
    if (status != 0)
        return q_fail(err, Q_IO, "cannot start the event loop: %s", uv_strerror(status));
    daemon->max_connections = server.connections.limit;
    uv_pipe_init(&server.loop, &server.listener, 0);
    uv_timer_init(&server.loop, &server.ticker);
    uv_timer_start(&server.ticker, on_tick, TICK_MS, TICK_MS);
    server.listener.data = server.ticker.data = &server;
    for (size_t i = 0; i < Q_COUNT(server.signals); i++) {
        uv_signal_init(&server.loop, &server.signals[i]);
        server.signals[i].data = &server;
        uv_signal_start(&server.signals[i], on_signal, handled_signals[i]);
    }
    q_mask_stop_signals(SIG_UNBLOCK);

    status = uv_pipe_open(&server.listener, instance->listener);
    if (status == 0) status = uv_listen((uv_stream_t *)&server.listener, SOMAXCONN, on_connection);
    if (status != 0)
        stop(&server, "the socket failed");
    else
        q_systemd_announce("READY=1");
    uv_run(&server.loop, UV_RUN_DEFAULT);
    uv_loop_close(&server.loop);
    q_connections_free(&server.connections);
    return status == 0 || q_fail(err, Q_IO, "cannot listen: %s", uv_strerror(status));
}
