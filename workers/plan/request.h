/* What a user asked for, checked. Its strings are borrowed from the JSON it was read from. */
#pragma once

#include "common/options.h"
#include "lib/model/model.h"

struct q_plan;
struct q_request;

/* How one kind of job becomes a plan. workers/kinds/NAME.c defines q_planner_NAME. */
struct q_planner {
    /* Optional. Fills in the members of the request that only this kind has. */
    bool (*parse)(struct q_request *request, struct q_error *err);
    /* Optional. Refuses what can be refused from the list of files alone. */
    bool (*validate)(const struct q_plan *plan, struct q_error *err);
    /* Optional. Makes the views of the open models that the job works on. */
    bool (*prepare)(struct q_plan *plan, struct q_error *err);
    bool (*plan)(struct q_plan *plan, struct q_error *err);
};

enum q_gate { Q_MIN_COSINE, Q_MAX_MSE, Q_MAX_RELATIVE_MSE, Q_MAX_ABS_ERROR, Q_GATES };

/* In the order of the choices of --device. */
enum q_device { Q_DEVICE_AUTO, Q_DEVICE_CPU, Q_DEVICE_GPU };

bool q_device_named(const char *name, enum q_device *device, struct q_error *err);

/* Something that a job reads. Whatever is in a request's list is confined to the roots, kept apart
 * from outputs, and watched for changes. */
struct q_input {
    const char *role;    /* a model's, as below, or the name of the option that gave it */
    const char *path;    /* absolute */
    bool may_be_damaged; /* damage in it is a finding, and no reason to stop */
    bool is_pending;     /* until the job starts: an earlier job has yet to write it */
};

#define Q_INPUT_SOURCE "source"
#define Q_INPUT_CANDIDATE "candidate"
#define Q_INPUT_BASE "base"
#define Q_INPUT_TEXT "text"

#define Q_TASK_EVALUATE "evaluate"
#define Q_TASK_CALIBRATE "calibrate"

enum { Q_MAX_INPUTS = 8 };

struct q_request {
    const struct q_command *kind;
    const struct q_planner *planner;
    struct q_input inputs[Q_MAX_INPUTS];
    size_t input_count;
    const char *destination; /* absolute, or NULL if the kind has none */
    uint64_t split_size;     /* if not 0, the output is files beside it; see shards.h */
    const char *parts;       /* the same: the directory of a job that is run in parts */
    unsigned part_count;
    const struct q_codec *codec;
    const char *runner_task; /* one of the two above, or NULL if it runs no model */
    enum q_device device;
    bool has_dtype;
    enum q_dtype dtype;
    const struct q_json *options, *only, *architecture;
    bool force, strict, partial, matmul;
    double gates[Q_GATES]; /* NaN where none is set */
};

/* Reads the gates and `strict` of the method `results`, and refuses any other option. */
bool q_request_parse_gates(struct q_request *request, const struct q_json *gates,
                           struct q_error *err);
/* `second` is the destination or the candidate, if the kind has two paths. */
bool q_request_parse_as(struct q_request *request, const struct q_command *kind,
                        const struct q_planner *planner, const char *first, const char *second,
                        const struct q_json *options, struct q_error *err);

/* Fails if any option of the list was given, with its flag and then `why`. */
bool q_request_refuse(const struct q_request *request, const char *names, const char *why,
                      struct q_error *err);

/* The path of the input with that role, or NULL. */
const char *q_request_input(const struct q_request *request, const char *role);
bool q_request_is_pending(const struct q_request *request, const char *role);
/* Equal for requests that give the same records: options that only judge or place them are left
 * out. */
uint64_t q_request_hash(const struct q_request *request);
