/* Turns a job's records, taken in order, into results and a summary. It does not care whether a
 * record is fresh from a worker or replayed from the journal. */
#pragma once

#include "workers/judge/fault_groups.h"
#include "workers/judge/kinship.h"
#include "workers/judge/movement.h"
#include "workers/judge/review.h"
#include "workers/judge/totals.h"
#include "workers/run/job.h"
#include "workers/run/record.h"

void q_item_total_begin(struct q_item_total *total);
void q_item_total_add(struct q_item_total *total, struct q_chunk chunk,
                      const struct q_record *record);

struct q_tally {
    const struct q_plan *plan;
    const struct q_job_host *host;
    struct q_item_total total;
    uint64_t file_checksum; /* of a copied file, whole after its last chunk */
    struct q_result *pending;
    size_t pending_count;
    uint64_t results;
    struct q_review review;
    struct q_fault_groups groups;
    struct q_kinship kinship;
    struct q_movement movement;
    struct q_totals totals;

    uint64_t bytes_done, gpu_chunks;
    uint64_t tensors, verdicts[Q_VERDICTS];
    double elements, source_bytes, stored_bytes;
    struct q_count {
        const char *what;
        uint64_t count;
    } diagnoses[32], kept_bytes[32]; /* the latter by reason */
};

bool q_tally_begin(struct q_tally *tally, const struct q_plan *plan, const struct q_job_host *host,
                   struct q_error *err);
bool q_tally_add(struct q_tally *tally, struct q_chunk chunk, const struct q_record *record,
                 struct q_error *err);
/* A result that is about no tensor, and was not planned. Its strings must outlive the tally. */
bool q_tally_add_finding(struct q_tally *tally, const struct q_finding *finding,
                         struct q_error *err);
/* Hands the results so far to the host. */
bool q_tally_flush(struct q_tally *tally, struct q_error *err);
/* After the last record: settles the verdicts that were left open, and revises their results. */
bool q_tally_settle(struct q_tally *tally, const struct q_team *team, struct q_budget *budget,
                    struct q_error *err);
enum q_verdict q_tally_verdict(const struct q_tally *tally);
/* Members of the job's summary. */
void q_tally_write(struct q_tally *tally, struct q_writer *writer);
void q_tally_free(struct q_tally *tally);
