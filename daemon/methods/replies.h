/* Pieces that the replies of several methods share. */
#pragma once

#include "daemon/queue/queue.h"
#include "daemon/rpc/call.h"

/* A column named NAME:json holds JSON text. */
#define Q_SELECT_JOBS                                                                              \
    "SELECT id AS job, kind, state, verdict,"                                                      \
    " iif(error IS NULL, NULL, json_object('code', error_code, 'message', error)) AS "             \
    "'error:json',"                                                                                \
    " source, destination, codec, options AS 'options:json', priority, owner,"                     \
    " submitted_at, started_at, finished_at, summary AS 'summary:json', batch,"                    \
    " (SELECT json_group_array(after_id) FROM dependency WHERE job_id = job.id) AS 'after:json'"   \
    " FROM job"

#define Q_METRIC_COLUMN(name) #name ", "
#define Q_SELECT_MEASURES                                                                          \
    "SELECT job_id, file, tensor, shape AS 'shape:json', dtype, codec, device, " Q_METRICS(        \
        Q_METRIC_COLUMN)
#define Q_STORED_JUDGEMENT "verdict, diagnosis, detail"
#define Q_WORST_FIRST " ORDER BY severity DESC, loss DESC, position LIMIT ?2"

/* The members of a job's object, from a row of Q_SELECT_JOBS. */
void q_put_job_row(struct q_call *call, sqlite3_stmt *row, struct q_writer *writer);
/* The same by its id, with its worst results. */
bool q_put_job(struct q_call *call, int64_t job, struct q_writer *writer, struct q_error *err);
void q_put_progress(const struct q_progress *progress, struct q_writer *writer);
/* The members "columns", "rows" and "count". Takes NULL, and finalizes the statement. */
bool q_put_table(struct q_call *call, sqlite3_stmt *rows, struct q_writer *result,
                 struct q_error *err);
