/* What earlier batches did. */
#pragma once

#include "daemon/store/store.h"
#include "workers/plan/fingerprint.h"

struct q_earlier_job {
    int64_t id; /* 0 if there is none */
    bool is_unfinished, succeeded;
    struct q_fingerprints fingerprints; /* if it reached a verdict */
};

/* Of the batches' jobs with this request, finds one that is unfinished, or else the latest that was
 * done on the files as they are `now`, or else the latest. */
bool q_store_earlier_job(sqlite3 *reader, uint64_t request_hash, struct q_fingerprints now,
                         struct q_earlier_job *job, struct q_error *err);
/* Whether a job of this batch wrote the output that has this fingerprint. */
bool q_store_batch_wrote(sqlite3 *reader, const char *batch, uint64_t fingerprint, bool *answer,
                         struct q_error *err);
