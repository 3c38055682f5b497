/* An item is one tensor's part in a job: what is read, how it is coded, what it is compared with
 * and where it goes. It is worked on in chunks. */
#pragma once

#include "lib/model/base_link.h"
#include "lib/model/model.h"

/* What is known of an item before any data is read. */
enum q_known_outcome {
    Q_TO_BE_MEASURED,
    Q_KNOWN_EXTRA, /* still read, for its checksums */
    Q_KNOWN_MISSING,
    Q_KNOWN_MISSHAPEN,
    Q_KNOWN_OPAQUE,
    Q_KNOWN_DAMAGED
};

enum { Q_NO_OUTPUT = -1 };

/* A fault that shows in names, shapes or settings. */
struct q_finding {
    const char *file; /* if it is about no tensor */
    const char *diagnosis, *detail;
    bool warns; /* and does not fail */
};

/* The reference is coded and written, or compared with the candidate. Either may be absent. */
struct q_item {
    const struct q_tensor *reference, *candidate;
    /* For the codec. Each is NULL, or f32 in the reference's shape. */
    const struct q_tensor *side_inputs[Q_SIDE_INPUTS];
    /* NULL, or loaded whole as lib/model/factors.h has it. Its shape ends with the block. */
    const struct q_tensor *factors;
    const struct q_base_link *base;     /* if the codec needs one */
    const struct q_model_file *damaged; /* the file that is to blame, if any */
    const struct q_tensor *tied_head;   /* the side that is a head, if the other is an embedding */
    const char *remark;  /* why it is kept exactly, or not coded as was asked; a constant */
    const char *warning; /* what its result warns of, however it measures */
    const char *doubt;   /* why a difference would say nothing of whether it is right */
    const struct q_finding *objection;
    struct q_coding coding;
    /* What was asked for, if its block does not divide the rows and `coding` stands in for it. */
    const struct q_codec *asked_codec;
    uint32_t asked_group;
    uint64_t offsets[Q_MAX_STREAMS]; /* in its output, unless it is appended */
    uint32_t window;                 /* in which a candidate is searched for spots */
    enum q_known_outcome known_outcome;
    bool with_products;

    /* The plan sets the rest. */
    bool is_appended; /* its chunks take the next free offsets, whatever their lengths */
    int32_t output;
    uint32_t step; /* elements per chunk */
    uint64_t first_chunk;
};

struct q_chunk {
    const struct q_item *item;
    uint64_t first;
    size_t count;
    bool last; /* of its item */
};

extern const char q_out_of_range_remark[];

/* The item that compares the two, or says why they cannot be compared. */
struct q_item q_comparison(const struct q_tensor *reference, const struct q_tensor *candidate);
/* The item as it turned out, given its records' caveat. */
struct q_item q_item_as_written(const struct q_item *item, enum q_caveat caveat);

/* Whole rows if they fit in Q_CHUNK_ELEMENTS, and always whole tiles. */
uint32_t q_item_choose_step(const struct q_item *item);
/* Matrix products were asked for, and its chunks are whole rows of real numbers. */
bool q_item_has_products(const struct q_item *item);
bool q_item_has_side_inputs(const struct q_item *item);

/* NULL for an item about a whole file. */
static inline const struct q_tensor *q_item_subject(const struct q_item *item) {
    return item->reference ? item->reference : item->candidate;
}

static inline bool q_item_has_data(const struct q_item *item) {
    return item->known_outcome == Q_TO_BE_MEASURED || item->known_outcome == Q_KNOWN_EXTRA;
}

/* NULL unless its codec writes it whole, as a file of its own. */
static inline const struct q_file_codec *q_item_file_codec(const struct q_item *item) {
    return item->coding.codec ? item->coding.codec->whole_file : NULL;
}
