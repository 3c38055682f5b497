/* Hashes that change whenever a job's files do. They are made of names, sizes and times, and read
 * no weights. One of 0 says that the files could not be listed, and so matches nothing. */
#pragma once

#include "workers/plan/request.h"

struct q_fingerprints {
    uint64_t inputs, output;
};

/* Of every input, and of the bases of any that is a delta. */
uint64_t q_fingerprint_inputs(const struct q_request *request);
uint64_t q_fingerprint_output(const char *destination);

/* Continues a hash with a listed model's files, and those of its open bases. */
uint64_t q_fingerprint_model(uint64_t hash, const struct q_model *model);
