#include "workers/plan/request.h"

#include <math.h>
#include <string.h>

#include "common/checksum.h"
#include "common/endpoint.h"
#include "lib/architectures/rules.h"

static void read_gates(struct q_request *request, const struct q_json *options) {
    request->strict = q_json_flag(options, "strict");
    request->gates[Q_MIN_COSINE] = q_json_real(options, "min_cosine", NAN);
    request->gates[Q_MAX_MSE] = q_json_real(options, "max_mse", NAN);
    request->gates[Q_MAX_RELATIVE_MSE] = q_json_real(options, "max_relative_mse", NAN);
    request->gates[Q_MAX_ABS_ERROR] = q_json_real(options, "max_abs_error", NAN);
}

bool q_request_parse_gates(struct q_request *request, const struct q_json *gates,
                           struct q_error *err) {
    if (!q_options_check(gates, q_command_named("results"), Q_IN_JOB, err)) return false;
    read_gates(request, gates);
    return true;
}

bool q_device_named(const char *name, enum q_device *device, struct q_error *err) {
    size_t index;
    if (!q_option_choose(q_option_named("device", Q_IN_JOB), name, &index, err)) return false;
    *device = (enum q_device)index;
    return true;
}

static bool read_parts(struct q_request *request, struct q_error *err) {
    const int64_t count = q_json_integer(request->options, "part_count", 0);
    request->parts = q_json_text(request->options, "parts", NULL);
    request->part_count = (unsigned)count;
    if (!request->parts) return true;
    if (!request->kind->runs_in_parts)
        return q_fail(err, Q_INVALID, "%s does not run in parts", request->kind->name);
    return (count >= 1 && count <= Q_MOST_PARTS) ||
           q_fail(err, Q_LIMIT, "a job has from 1 to %d parts", Q_MOST_PARTS);
}

static bool add_input(struct q_request *request, const char *role, const char *path,
                      struct q_error *err) {
    if (request->input_count == Q_MAX_INPUTS)
        return q_fail(err, Q_LIMIT, "a job reads %d inputs at most", Q_MAX_INPUTS);
    request->inputs[request->input_count++] = (struct q_input){
        .role = role, .path = path, .may_be_damaged = strcmp(role, Q_INPUT_CANDIDATE) == 0};
    return true;
}

static bool read_paths(struct q_request *request, const char *first, const char *second,
                       struct q_error *err) {
    const struct q_command *kind = request->kind;
    const char *second_name = q_job_second_path(kind);
    if (second && !second_name)
        return q_fail(err, Q_INVALID, "%s takes one model only", kind->name);
    if (second_name && !second)
        return q_fail(err, Q_INVALID, "%s takes a source and a %s", kind->name, second_name);

    if (!q_check_job_path(first, err)) return false;
    const char *first_role = kind->has_reference ? Q_INPUT_SOURCE : Q_INPUT_CANDIDATE;
    if (!add_input(request, first_role, first, err)) return false;
    if (!second) return true;

    if (!q_check_job_path(second, err)) return false;
    if (!kind->writes) return add_input(request, Q_INPUT_CANDIDATE, second, err);
    request->destination = second;
    return true;
}

static bool read_input_options(struct q_request *request, struct q_error *err) {
    Q_EACH_OPTION (option) {
        const char *path = q_json_text(request->options, option->name, NULL);
        if (!option->is_input || !path) continue;
        if (!add_input(request, option->name, path, err)) return false;
    }
    return true;
}

bool q_request_parse_as(struct q_request *request, const struct q_command *kind,
                        const struct q_planner *planner, const char *first, const char *second,
                        const struct q_json *options, struct q_error *err) {
    *request = (struct q_request){
        .kind = kind,
        .planner = planner,
        .options = options,
        .matmul = q_json_flag(options, "matmul"),
        .only = q_json_first(q_json_get(options, "only")),
        .architecture = q_json_get(options, "architecture"),
        .split_size = (uint64_t)q_json_integer(options, "split_size", 0),
        .force = q_json_flag(options, "force"),
        .partial = q_json_flag(options, "partial"),
    };
    if (!read_paths(request, first, second, err)) return false;
    if (!q_options_check(options, kind, Q_IN_JOB, err))
        return q_fail_in(err, "options of %s", kind->name);
    if (request->architecture && !q_rules_check(request->architecture, err))
        return q_fail_in(err, "the file given as --architecture");
    if (!read_input_options(request, err)) return false;
    if (!read_parts(request, err)) return false;
    read_gates(request, options);
    const char *dtype = q_json_text(options, "dtype", NULL);
    if (dtype) request->has_dtype = q_dtype_named(dtype, &request->dtype);
    if (!q_device_named(q_json_text(options, "device", "auto"), &request->device, err))
        return false;
    return planner->parse ? planner->parse(request, err) : true;
}

bool q_request_refuse(const struct q_request *request, const char *names, const char *why,
                      struct q_error *err) {
    for (struct q_label name; q_next_name(&names, &name);)
        if (q_json_get(request->options, name.text))
            return q_fail(err, Q_INVALID, "%s %s",
                          q_option_flag(q_option_named(name.text, Q_IN_JOB)).text, why);
    return true;
}

const char *q_request_input(const struct q_request *request, const char *role) {
    for (size_t i = 0; i < request->input_count; i++)
        if (strcmp(request->inputs[i].role, role) == 0) return request->inputs[i].path;
    return NULL;
}

bool q_request_is_pending(const struct q_request *request, const char *role) {
    for (size_t i = 0; i < request->input_count; i++)
        if (strcmp(request->inputs[i].role, role) == 0) return request->inputs[i].is_pending;
    return false;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return q_checksum_chain(hash, text ? text : "", text ? strlen(text) + 1 : 0);
}

static uint64_t hash_tree(uint64_t hash, const struct q_json *tree) {
    hash = hash_text(hash_text(hash, tree->key), tree->text);
    Q_JSON_EACH (member, tree)
        hash = hash_tree(hash, member);
    return hash_text(hash, NULL);
}

uint64_t q_request_hash(const struct q_request *request) {
    uint64_t hash = hash_text(0, request->kind->name);
    for (size_t i = 0; i < request->input_count; i++)
        hash = hash_text(hash, request->inputs[i].path);
    hash = hash_text(hash, request->destination);
    Q_EACH_OPTION (option) {
        if (option->same_records || !q_option_applies(option, request->kind, Q_IN_JOB)) continue;
        const struct q_json *value = q_json_get(request->options, option->name);
        if (value) hash = hash_tree(hash, value);
    }
    return hash;
}
