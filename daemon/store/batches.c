#include "daemon/store/batches.h"

#include "daemon/store/reader.h"
#include "daemon/store/sql.h"

static bool read_job(void *job, sqlite3_stmt *row, struct q_error *err) {
    (void)err;
    *(struct q_earlier_job *)job =
        (struct q_earlier_job){.id = sqlite3_column_int64(row, 0),
                               .is_unfinished = sqlite3_column_int(row, 1),
                               .succeeded = sqlite3_column_int(row, 2),
                               .fingerprints = {.inputs = (uint64_t)sqlite3_column_int64(row, 3),
                                                .output = (uint64_t)sqlite3_column_int64(row, 4)}};
    return true;
}

bool q_store_earlier_job(sqlite3 *reader, uint64_t request_hash, struct q_fingerprints now,
                         struct q_earlier_job *job, struct q_error *err) {
    const char *sql =
        "SELECT id, finished_at IS NULL, verdict != 'fail', inputs_fingerprint, output_fingerprint"
        " FROM job WHERE batch IS NOT NULL AND request_hash = ? ORDER BY finished_at IS NULL DESC,"
        " inputs_fingerprint IS ? AND output_fingerprint IS ? DESC, id DESC LIMIT 1";
    *job = (struct q_earlier_job){0};
    sqlite3_stmt *rows = q_sql_prepare(reader, err, sql, "iii", (int64_t)request_hash,
                                       (int64_t)now.inputs, (int64_t)now.output);
    return q_reader_each(rows, read_job, job, err);
}

bool q_store_batch_wrote(sqlite3 *reader, const char *batch, uint64_t fingerprint, bool *answer,
                         struct q_error *err) {
    const char *sql = "SELECT 1 FROM job WHERE batch = ? AND output_fingerprint = ?";
    int64_t found = 0;
    if (!q_sql_integer(reader, &found, err, sql, "ti", batch, (int64_t)fingerprint)) return false;
    *answer = found;
    return true;
}
