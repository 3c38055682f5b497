/* The running daemon, as its methods see it. */
#pragma once

#include "daemon/queue/queue.h"
#include "workers/gpu/devices.h"

struct q_daemon {
    struct q_config config; /* as it was at the start */
    _Atomic int64_t idle_exit_seconds, retention_days, query_seconds, query_temp_mib;
    const char *socket;
    gid_t group; /* if it is shared */
    struct q_kernels kernels;
    struct q_gpus gpus;
    struct q_store store;
    struct q_queue queue;
    double started;
    int64_t start_time;         /* the same, as Unix time */
    _Atomic size_t connections; /* as of the loop's last tick or new client */
    size_t max_connections;
};
