#include <math.h>
#include <string.h>

#include "daemon/sql.h"
#include "daemon/store.h"

#define METRIC_COLUMN(name) ", " #name
#define METRIC_PARAMETER(name) ", ?"

static const char INSERT[] =
    "INSERT INTO result (job_id, position, device, file, tensor, shape, dtype, codec, verdict,"
    " diagnosis, detail, row_profile, severity, loss" Q_METRICS(
        METRIC_COLUMN) ")"
                       " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?" Q_METRICS(
                           METRIC_PARAMETER) ")";

/* A failure that cannot be measured ranks above any that can. */
static double loss_of(const struct q_result *result) {
    if (!isnan(result->metrics.relative_mse)) return result->metrics.relative_mse;
    return result->verdict == Q_PASS ? 0 : INFINITY;
}

static void bind_texts(sqlite3_stmt *insert, int *column, const struct q_result *result,
                       const char *shape, const char *detail) {
    const struct q_tensor *tensor = result->tensor;
    const char *const texts[] = {result->device.text,
                                 result->file,
                                 tensor ? tensor->name : NULL,
                                 tensor ? shape : NULL,
                                 tensor ? q_dtypes[q_coding_plain_dtype(&tensor->coding)].name
                                        : NULL,
                                 *result->codec.text ? result->codec.text : NULL,
                                 q_verdict_names[result->verdict],
                                 result->diagnosis,
                                 detail};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        sqlite3_bind_text(insert, ++*column, texts[i], -1, SQLITE_STATIC);
}

static void bind_metric(sqlite3_stmt *insert, int column, double value) {
    if (isfinite(value))
        sqlite3_bind_double(insert, column, value);
    else
        sqlite3_bind_null(insert, column);
}

static bool insert_one(struct q_store *store, int64_t job, uint64_t position,
                       const struct q_result *result, struct q_buffer *text, struct q_error *err) {
    q_buffer_clear(text);
    if (result->tensor) q_add_shape(text, result->tensor);
    q_buffer_add(text, "", 1);
    const size_t detail_at = text->length;
    q_add_clean(text, result->detail, strlen(result->detail));
    if (!q_buffer_ok(text, err)) return false;

    sqlite3_stmt *insert = store->insert_result;
    int column = 0;
    sqlite3_bind_int64(insert, ++column, job);
    sqlite3_bind_int64(insert, ++column, (int64_t)position);
    bind_texts(insert, &column, result, text->data, text->data + detail_at);
    sqlite3_bind_blob(insert, ++column, result->bands ? result->profile : NULL,
                      (int)(result->bands * sizeof *result->profile), SQLITE_STATIC);
    sqlite3_bind_int(insert, ++column, result->verdict);
    sqlite3_bind_double(insert, ++column, loss_of(result));
#define BIND_METRIC(name) bind_metric(insert, ++column, result->metrics.name);
    Q_METRICS(BIND_METRIC)
    const bool ok = sqlite3_step(insert) == SQLITE_DONE || q_sql_fail(store->database, err);
    sqlite3_reset(insert);
    return ok;
}

bool q_store_add_results(struct q_store *store, int64_t job, uint64_t first_position,
                         const struct q_result *results, size_t count, struct q_error *err) {
    struct q_buffer text = {0};
    bool ok = q_store_begin(store, Q_EVENTUALLY, err);
    if (ok && !store->insert_result)
        store->insert_result = q_sql_prepare(store->database, err, INSERT, "");
    ok = ok && store->insert_result;
    for (size_t i = 0; ok && i < count; i++)
        ok = insert_one(store, job, first_position + i, &results[i], &text, err);
    q_buffer_free(&text);
    return q_store_commit(store, ok, err);
}
