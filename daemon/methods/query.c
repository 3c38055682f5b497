/* Users' own SQL. This passes on the JSON that the query's process makes. */
#include "daemon/store/query.h"
#include "common/numbers.h"
#include "daemon/methods/handlers.h"
#include "daemon/store/files.h"

/* A query's rows may be endless, so they cannot be copied ahead of a slow client. Its snapshot
 * keeps the write-ahead log from being reused, which it may do only for so much. */
enum { MAX_WAL_GROWTH_MIB = 32 };

static bool check_wal_growth(const void *bytes_at_start, struct q_error *err) {
    const uint64_t limit = *(const uint64_t *)bytes_at_start + MAX_WAL_GROWTH_MIB * Q_MIB;
    if (q_database_wal_bytes() <= limit) return true;
    return q_fail(err, Q_LIMIT,
                  "the query's rows were read so slowly that the database's log grew by over %d "
                  "MiB meanwhile; send them to a file first",
                  MAX_WAL_GROWTH_MIB);
}

/* Sends a page, or puts the last rows in the result. */
static bool relay_rows(struct q_call *call, struct q_query *query, struct q_writer *result,
                       struct q_error *err) {
    struct q_writer page;
    q_call_begin_event(call, "page", &page);
    q_put_raw(&page, "rows", "");
    const size_t start = page.text.length;
    const bool ok = q_query_receive(query, &page.text, err);
    if (ok && query->part == Q_QUERY_PAGE) return q_call_send_event(call, &page, false, err);
    if (ok) q_put_raw(result, "rows", page.text.data + start);
    q_writer_close(&page);
    return ok;
}

static bool relay(struct q_call *call, struct q_query *query, struct q_writer *result,
                  struct q_error *err) {
    q_put_raw(result, "columns", "");
    if (!q_query_receive(query, &result->text, err)) return false;
    while (query->part != Q_QUERY_LAST_ROWS)
        if (!relay_rows(call, query, result, err)) return false;
    q_put_count(result, "count", query->row_count);
    return true;
}

bool q_method_query(struct q_call *call, struct q_writer *result, struct q_error *err) {
    const struct q_daemon *daemon = call->daemon;
    struct q_query query = {.database = daemon->store.path,
                            .sql = q_json_text(call->params, "sql", ""),
                            .seconds = daemon->query_seconds,
                            .temp_bytes = daemon->query_temp_mib * (int64_t)Q_MIB,
                            .abandoned = &call->caller->gone};
    if (!q_database_files_check(err)) return false;
    if (!q_query_start(&query, err)) return false;
    const uint64_t wal_bytes = q_database_wal_bytes();
    call->caller->patience = (struct q_patience){.check = check_wal_growth, .context = &wal_bytes};
    const bool ok = relay(call, &query, result, err);
    call->caller->patience = (struct q_patience){0};
    q_query_end(&query);
    return ok;
}
