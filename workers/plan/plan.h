/* A plan is a job's items and outputs. It follows from the request and the inputs alone, so it can
 * be made again at any time. */
#pragma once

#include "lib/architectures/architecture.h"
#include "lib/model/appender.h"
#include "workers/plan/item.h"
#include "workers/plan/patterns.h"
#include "workers/plan/request.h"

struct q_planned_output {
    const char *name; /* in the destination; empty if it is the destination */
    mode_t mode;
    bool is_directory;
    const struct q_appender *appender; /* NULL if its items have offsets */
    struct q_buffer head;              /* the file's first bytes, known in advance */
    uint64_t gap_bytes;                /* between its items, which are never written */
};

enum { Q_MAX_NOTES = 20 };

struct q_plan {
    const struct q_request *request;
    const struct q_team *team; /* for what planning must read; NULL if an estimate will do */
    struct q_model inputs[Q_MAX_INPUTS]; /* as in the request */
    size_t input_count;
    const struct q_model *reference, *candidate; /* two of those; empty if the job has none */
    struct q_model *new_base;                    /* a third, if the job stores a delta; or NULL */
    struct q_architecture architecture;          /* once q_plan_find_architecture has set it */
    struct q_calibration *calibration;           /* the job's, once it is open; or NULL */
    const struct q_merge *merge;                 /* of the job's adapter; or NULL */
    struct q_patterns only, keep, rules;         /* the request's options of those names */

    struct q_item *items;
    size_t item_count, item_capacity;
    struct q_planned_output *outputs;
    size_t output_count, output_capacity;
    bool to_directory, with_manifest;

    /* After a range scan: the tensors that their lossy codec cannot take. */
    bool range_scanned;
    struct q_tensor_key *out_of_range;
    size_t out_of_range_count;

    const char *base_path;          /* that the output records, if it is a delta */
    uint64_t moments_block;         /* of a calibration; 0 for an importance matrix */
    uint64_t foreseen_bytes;        /* of an output that the runner writes */
    uint64_t promised_bytes;        /* of its weight files, if the job has a size to meet */
    const struct q_json *choices;   /* for a dry run: members that show how a size is met */
    uint64_t chunk_count, bytes;    /* to read, counting one side */
    const char *notes[Q_MAX_NOTES]; /* things the user should know that are no tensor's fault */
    size_t note_count;              /* may pass Q_MAX_NOTES */
    struct q_arena arena;
};

/* Lists the models' files and refuses what it can by that. Close the plan even if this fails. */
bool q_plan_begin(struct q_plan *plan, const struct q_request *request, struct q_error *err);
bool q_plan_complete(struct q_plan *plan, const struct q_team *team, struct q_error *err);
/* Plans again after a range scan. `out_of_range` has a flag for each of the present items. */
bool q_plan_again(struct q_plan *plan, const uint8_t *out_of_range, struct q_error *err);
/* Views and copies of such a tensor count too, as long as they have its name. */
bool q_plan_is_out_of_range(const struct q_plan *plan, const struct q_tensor *tensor);
void q_plan_close(struct q_plan *plan);

/* In bases.c, for q_plan_complete. If the job's codec can store a delta, --base becomes `new_base`.
 * Otherwise it says where a model's own base went. */
bool q_plan_open_bases(struct q_plan *plan, struct q_error *err);
/* Says which were read, as no argument need name them. */
bool q_plan_note_bases(struct q_plan *plan, struct q_error *err);

/* The input with that role, or NULL. Only a kind's `prepare` may change it. */
struct q_model *q_plan_input(struct q_plan *plan, const char *role);
/* Fails if the request has an architecture file, and that is for another type. */
bool q_plan_check_own_type(const struct q_plan *plan, const struct q_architecture *found,
                           struct q_error *err);
/* That of the source, or of the candidate if only its type is known. */
bool q_plan_find_architecture(struct q_plan *plan, struct q_error *err);
/* Fails with Q_SOURCE_CHANGED unless each input is as it was listed. */
bool q_plan_check_inputs(const struct q_plan *plan, bool except_candidate, struct q_error *err);

/* Changes with the build, the options and every input file's stamp. */
uint64_t q_plan_hash(const struct q_plan *plan);

/* The members "input_bytes" and "notes", and "base" for a delta. */
void q_plan_describe(const struct q_plan *plan, struct q_writer *writer);

/* The member "output_files", if the job has a split size. */
void q_plan_describe_shards(const struct q_plan *plan, struct q_writer *writer);

/* Every item has a chunk, if only an empty one. */
struct q_chunk q_plan_chunk(const struct q_plan *plan, uint64_t number);

/* For the job kinds, which fill the plan; in contents.c. */

bool q_plan_add(struct q_plan *plan, struct q_item item, struct q_error *err);
/* After items were given factors, which change their chunks. */
void q_plan_cut_again(struct q_plan *plan);
/* A result for a damaged file as a whole, unless its tensors' results say it all. */
bool q_plan_add_fault(struct q_plan *plan, const struct q_model_file *file, struct q_error *err);
/* The output of the items added after it. `origin` gives it its mode. */
bool q_plan_add_output(struct q_plan *plan, const char *name, const struct q_model_file *origin,
                       struct q_error *err);
/* The same for one that replaces the source's file of that name, if there is one. */
bool q_plan_add_new_output(struct q_plan *plan, const char *name, mode_t mode, struct q_error *err);
/* Takes the text, even if it fails. */
bool q_plan_add_text(struct q_plan *plan, const char *name, mode_t mode, struct q_buffer text,
                     struct q_error *err);
/* Refuses a pattern that matches no tensor of the source. */
bool q_plan_require_matches(const struct q_plan *plan, const struct q_patterns *patterns,
                            struct q_error *err);
/* Whether --only, if it is given, names the tensor. */
bool q_plan_selects(const struct q_plan *plan, const struct q_tensor *tensor);
/* Adds a file, or directory, that holds just what `file` holds uncompressed. */
bool q_plan_add_copy(struct q_plan *plan, const char *name, const struct q_model_file *file,
                     struct q_error *err);
Q_PRINTF(3) bool q_plan_note(struct q_plan *plan, struct q_error *err, const char *format, ...);
/* In findings.c. The finding's own `detail` is not read. */
Q_PRINTF(4)
bool q_plan_add_finding(struct q_plan *plan, const struct q_finding *finding, struct q_error *err,
                        const char *format, ...);
/* Makes the finding the result of an item that is yet to be added. */
bool q_plan_object(struct q_plan *plan, struct q_item *item, const struct q_finding *finding,
                   const char *detail, struct q_error *err);

static inline struct q_planned_output *q_plan_last_output(const struct q_plan *plan) {
    return &plan->outputs[plan->output_count - 1];
}
