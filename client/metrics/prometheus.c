#include "client/metrics/prometheus.h"

#include <inttypes.h>
#include <string.h>

#include "common/numbers.h"
#include "common/text.h"

/* A metric that is one member of the daemon's JSON. A name that ends in _total is a counter's. */
struct metric {
    const char *name, *object, *key, *help;
};

// clang-format off
static const struct metric of_daemon[] = {
    {.name = "max_running_jobs", .key = "max_running_jobs",
     .help = "How many jobs may run at once."},
    {.name = "oldest_queued_job_age_seconds", .key = "oldest_queued_seconds",
     .help = "Time since the oldest queued job was submitted, or 0."},
    {.name = "memory_held_bytes", .object = "memory", .key = "held_bytes",
     .help = "Memory that jobs hold for whole tensors."},
    {.name = "memory_limit_bytes", .object = "memory", .key = "limit_bytes",
     .help = "The most memory that jobs may hold for whole tensors."},
    {.name = "memory_waiting_jobs", .object = "memory", .key = "waiting",
     .help = "Jobs that wait for memory."},
    {.name = "resident_memory_bytes", .key = "resident_bytes",
     .help = "Resident memory of the daemon's own process."},
    {.name = "cpu_seconds_total", .key = "cpu_seconds",
     .help = "User and system time of the daemon's own process."},
    {.name = "worker_threads", .key = "threads",
     .help = "Worker threads on the CPU."},
    {.name = "start_time_seconds", .key = "started_at",
     .help = "When the daemon started, as Unix time."},
    {.name = "connections", .key = "connections",
     .help = "Open connections, including this one."},
    {.name = "max_connections", .key = "max_connections",
     .help = "How many connections may be open."},
    {.name = "database_ok", .object = "store", .key = "ok",
     .help = "1 if the database is in its place and its queue can be read."},
    {.name = "database_failed_writes_total", .object = "store", .key = "failed_writes",
     .help = "Transactions that failed."},
    {.name = "database_size_bytes", .object = "store", .key = "bytes",
     .help = "Size of quantd.db."},
    {.name = "database_wal_bytes", .object = "store", .key = "wal_bytes",
     .help = "Size of its write-ahead log."},
    {.name = "database_free_bytes", .object = "store", .key = "free_bytes",
     .help = "Free space on the database's disk."},
};

static const struct metric of_kind[] = {
    {.name = "processed_bytes_total", .key = "processed_bytes",
     .help = "Bytes that the jobs which reached a verdict worked through."},
    {.name = "output_bytes_total", .key = "output_bytes",
     .help = "Bytes of published outputs."},
    {.name = "job_seconds_total", .key = "seconds",
     .help = "Running time of the jobs which reached a verdict."},
};

static const struct metric of_gpu[] = {
    {.name = "gpu_memory_bytes", .key = "memory_bytes",
     .help = "The card's memory."},
    {.name = "gpu_memory_held_bytes", .key = "held_bytes",
     .help = "The card's memory that quantd holds."},
    {.name = "gpu_load_ratio", .key = "load",
     .help = "Share of recent time in which the card had work."},
    {.name = "gpu_chunks_total", .key = "chunks",
     .help = "Chunks that the card has done."},
};
// clang-format on

static void add_header(struct q_buffer *out, const char *name, const char *help) {
    q_buffer_printf(out, "# HELP quantd_%s %s\n", name, help);
    q_buffer_printf(out, "# TYPE quantd_%s %s\n", name,
                    q_has_suffix(name, "_total") ? "counter" : "gauge");
}

static void add_label_value(struct q_buffer *out, const char *text) {
    for (; *text; text++) {
        if (strchr("\\\"\n", *text)) q_buffer_add_text(out, "\\");
        q_buffer_add(out, *text == '\n' ? "n" : text, 1);
    }
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* `labels` are names and values in turn, or NULL. */
static void add_sample(struct q_buffer *out, const char *name, const char *const *labels,
                       const char *value) {
    q_buffer_printf(out, "quantd_%s", name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        q_buffer_printf(out, "%c%s=\"", i ? ',' : '{', labels[i]);
        add_label_value(out, labels[i + 1]);
        q_buffer_add_text(out, labels[i + 2] ? "\"" : "\"}");
    }
    q_buffer_printf(out, " %s\n", value);
}

static void add_of_daemon(struct q_buffer *out, const struct metric *metric,
                          const struct q_json *metrics) {
    const struct q_json *object = metric->object ? q_json_get(metrics, metric->object) : metrics;
    const char *value = q_json_text(object, metric->key, NULL);
    if (!value) return;
    if (strcmp(value, "true") == 0) value = "1";
    if (strcmp(value, "false") == 0) value = "0";
    add_header(out, metric->name, metric->help);
    add_sample(out, metric->name, NULL, value);
}

/* One sample for each item, labelled with its member `label`. */
static void add_of_each(struct q_buffer *out, const struct metric *metric,
                        const struct q_json *items, const char *label) {
    add_header(out, metric->name, metric->help);
    Q_JSON_EACH (item, items)
        add_sample(out, metric->name, LABELS(label, q_json_text(item, label, "")),
                   q_json_text(item, metric->key, "NaN"));
}

static void add_queue(struct q_buffer *out, const struct q_json *metrics) {
    static const char *const states[] = {"queued", "running", "paused"};
    add_header(out, "jobs", "Unfinished jobs.");
    for (size_t i = 0; i < Q_COUNT(states); i++)
        add_sample(out, "jobs", LABELS("state", states[i]), q_json_text(metrics, states[i], "NaN"));
    int64_t remaining = 0;
    Q_JSON_EACH (job, q_json_get(metrics, "running_jobs"))
        remaining += q_json_integer(job, "bytes_total", 0) - q_json_integer(job, "bytes_done", 0);
    add_header(out, "remaining_bytes", "Bytes that the running jobs have left to work through.");
    q_buffer_printf(out, "quantd_remaining_bytes %" PRId64 "\n", remaining);
}

static void add_kinds(struct q_buffer *out, const struct q_json *kinds) {
    add_header(out, "jobs_finished_total", "Jobs that ended, by verdict, error or cancelled.");
    Q_JSON_EACH (kind, kinds) {
        const char *name = q_json_text(kind, "kind", "");
        Q_JSON_EACH (count, q_json_get(kind, "finished"))
            add_sample(out, "jobs_finished_total", LABELS("kind", name, "verdict", count->key),
                       count->text);
    }
    for (size_t i = 0; i < Q_COUNT(of_kind); i++)
        add_of_each(out, &of_kind[i], kinds, "kind");
}

static void add_gpu_states(struct q_buffer *out, const struct q_json *gpus) {
    static const char *const states[] = {"testing", "ready", "failed"};
    add_header(out, "gpus", "GPUs that the daemon has found.");
    for (size_t i = 0; i < Q_COUNT(states); i++) {
        unsigned count = 0;
        Q_JSON_EACH (gpu, gpus)
            count += strcmp(q_json_text(gpu, "state", ""), states[i]) == 0;
        q_buffer_printf(out, "quantd_gpus{state=\"%s\"} %u\n", states[i], count);
    }
}

static void add_gpus(struct q_buffer *out, const struct q_json *gpus) {
    add_gpu_states(out, gpus);
    if (!q_json_first(gpus)) return;
    add_header(out, "gpu_info", "Always 1, with the card's name and state.");
    Q_JSON_EACH (gpu, gpus)
        add_sample(out, "gpu_info",
                   LABELS("device", q_json_text(gpu, "device", ""), "name",
                          q_json_text(gpu, "name", ""), "state", q_json_text(gpu, "state", "")),
                   "1");
    for (size_t i = 0; i < Q_COUNT(of_gpu); i++)
        add_of_each(out, &of_gpu[i], gpus, "device");
}

void add_prometheus_text(struct q_buffer *out, const struct q_json *metrics) {
    add_header(out, "up", "1 if the daemon answered, and otherwise 0.");
    add_sample(out, "up", NULL, metrics ? "1" : "0");
    if (!metrics) return;
    add_header(out, "build_info", "Always 1, with the daemon's version and vector instructions.");
    add_sample(out, "build_info",
               LABELS("version", q_json_text(metrics, "version", ""), "kernels",
                      q_json_text(metrics, "kernels", "")),
               "1");
    add_queue(out, metrics);
    for (size_t i = 0; i < Q_COUNT(of_daemon); i++)
        add_of_daemon(out, &of_daemon[i], metrics);
    add_gpus(out, q_json_get(metrics, "gpus"));
    add_kinds(out, q_json_get(metrics, "kinds"));
}
