/* The directory that a job's parts share. Each part has files of its own there, so that none waits
 * for another: a description, a journal, the data that the journal speaks of, and a lock. */
#pragma once

#include "workers/plan/plan.h"
#include "workers/run/job.h"

/* Part `number` of the request's, counting from 1. `kind` is the suffix. */
const char *q_part_path(const struct q_request *request, unsigned number, const char *kind,
                        struct q_arena *arena, struct q_error *err);

/* The same for all the parts of one job: q_request_hash, and the version of quantd. */
uint64_t q_parts_identity(const struct q_request *request);
/* What the part's journal must start with. */
uint64_t q_part_hash(const struct q_request *request, uint64_t plan_hash, unsigned number);

/* The first chunk of each part, from [1], and then the end. Shares are even by cost. */
uint64_t *q_parts_borders(const struct q_plan *plan, struct q_arena *arena, struct q_error *err);

struct q_part_state {
    uint64_t bytes_done, bytes_total;
    bool finished, replanned;
};

/* Replaces the description in one step. */
bool q_part_describe(const struct q_job *job, unsigned number, struct q_part_state state,
                     struct q_error *err);
/* Sets it to NULL if it is absent, damaged or of another request. */
bool q_part_description(const struct q_request *request, unsigned number, struct q_arena *arena,
                        const struct q_json **description, struct q_error *err);
/* A description of the job that the directory holds. If it has parts of several: of one that is
 * complete, or else of the one with the most. */
const struct q_json *q_parts_find_job(const char *directory, struct q_arena *arena,
                                      struct q_error *err);
