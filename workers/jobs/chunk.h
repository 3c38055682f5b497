/* The one pipeline, for one chunk: read, encode, decode, compare. It runs on any thread. */
#pragma once

#include "workers/formats/qz.h"
#include "workers/jobs/plan.h"

/* All that is kept of a chunk. Results, checksums and a .qz's index follow from its records. */
struct q_record {
    struct q_qz_receipt stored; /* the length covers all streams */
    uint32_t is_damaged;
    union {
        struct q_chunk_measure measure;
        char damage[1024]; /* why the candidate could not be read */
    };
};

/* How much of the record is in use. */
size_t q_record_size(const struct q_record *record);

/* For an item with an output, leaves the bytes to store in `streams`, which point into `held`. */
bool q_chunk_process(struct q_chunk chunk, struct q_record *record,
                     struct q_stream streams[Q_MAX_STREAMS], struct q_buffer *held,
                     struct q_scratch *scratch, struct q_error *err);
