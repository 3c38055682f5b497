/* Jobs as the daemon sees them. Every call here blocks, and runs on a thread that may. */
#pragma once

#include "workers/estimate.h"
#include "workers/kinds/table.h"
#include "workers/parts/part.h"
#include "workers/plan/fingerprint.h"

struct q_outcome {
    enum q_verdict verdict;
    struct q_buffer summary;            /* JSON */
    struct q_identity published;        /* of the output, if it is a directory; else empty */
    struct q_fingerprints fingerprints; /* left to the caller */
};

/* The quick refusals, at submit. Makes the request's destination its one true name, in `arena`. */
bool q_job_validate(struct q_job *job, struct q_arena *arena, struct q_error *err);

/* q_job_estimate, for a job that may have pending inputs. Sets `estimated` to false, and writes
 * nothing, if the plan depends on one of them. */
bool q_job_foresee(const struct q_job *job, struct q_writer *writer, bool *estimated,
                   struct q_error *err);

/* Runs to a verdict, going on from the journal if there is one. Fails with Q_STOPPED if told to
 * stop. Whatever happens, the journal and any unpublished output stay until q_job_discard. */
bool q_job_run(struct q_job *job, struct q_outcome *outcome, struct q_error *err);
bool q_job_discard(const struct q_job *job, struct q_error *err);

/* Changes whenever the job saves its place. */
uint64_t q_job_saved_progress(const struct q_job *job);
