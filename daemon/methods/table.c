#include "daemon/methods/table.h"

#include "daemon/methods/handlers.h"

#define REQUIRED(key, kind)                                                                        \
    { .name = (key), .type = (kind), .required = true }
#define OPTIONAL(key, kind)                                                                        \
    { .name = (key), .type = (kind) }
#define PARAMS(...) ((const struct q_field[]){__VA_ARGS__, {0}})

static const struct q_field none[] = {{0}};
static const struct q_field latest_job[] = {OPTIONAL("job", Q_FIELD_INTEGER), {0}};
static const struct q_field named_job[] = {REQUIRED("job", Q_FIELD_INTEGER), {0}};

const struct q_method q_methods[] = {
    {.name = "hello", .pace = Q_AT_ONCE, .run = q_method_hello, .params = none},
    {.name = "status", .pace = Q_IN_TURN, .run = q_method_status, .params = none},
    {.name = "metrics", .pace = Q_IN_TURN, .run = q_method_metrics, .params = none},
    {.name = "shutdown", .pace = Q_AT_ONCE, .run = q_method_shutdown, .params = none},
    {.name = "submit",
     .pace = Q_IN_TURN,
     .run = q_method_submit,
     .params = PARAMS(REQUIRED("kind", Q_FIELD_TEXT), REQUIRED("source", Q_FIELD_TEXT),
                      OPTIONAL("destination", Q_FIELD_TEXT), OPTIONAL("candidate", Q_FIELD_TEXT),
                      OPTIONAL("options", Q_FIELD_OBJECT), OPTIONAL("priority", Q_FIELD_INTEGER),
                      OPTIONAL("key", Q_FIELD_TEXT), OPTIONAL("dry_run", Q_FIELD_FLAG),
                      OPTIONAL("after", Q_FIELD_INTEGERS))},
    {.name = "assemble",
     .pace = Q_IN_TURN,
     .run = q_method_assemble,
     .params = PARAMS(REQUIRED("parts", Q_FIELD_TEXT), OPTIONAL("options", Q_FIELD_OBJECT),
                      OPTIONAL("priority", Q_FIELD_INTEGER), OPTIONAL("key", Q_FIELD_TEXT),
                      OPTIONAL("dry_run", Q_FIELD_FLAG), OPTIONAL("after", Q_FIELD_INTEGERS))},
    {.name = "batch",
     .pace = Q_IN_TURN,
     .run = q_method_batch,
     .params = PARAMS(REQUIRED("file", Q_FIELD_TEXT), REQUIRED("steps", Q_FIELD_OBJECTS),
                      OPTIONAL("dry_run", Q_FIELD_FLAG), OPTIONAL("after", Q_FIELD_INTEGERS))},
    {.name = "watch", .pace = Q_ASIDE, .run = q_method_watch, .params = latest_job},
    {.name = "wait", .pace = Q_ASIDE, .run = q_method_wait, .params = latest_job},
    {.name = "pause", .pace = Q_IN_TURN, .run = q_method_pause, .params = latest_job},
    {.name = "resume", .pace = Q_IN_TURN, .run = q_method_resume, .params = latest_job},
    {.name = "retry", .pace = Q_IN_TURN, .run = q_method_retry, .params = latest_job},
    {.name = "cancel", .pace = Q_IN_TURN, .run = q_method_cancel, .params = named_job},
    {.name = "rm", .pace = Q_IN_TURN, .run = q_method_rm, .params = named_job},
    {.name = "prune",
     .pace = Q_IN_TURN,
     .run = q_method_prune,
     .params = PARAMS(REQUIRED("older_than_seconds", Q_FIELD_INTEGER))},
    {.name = "show", .pace = Q_IN_TURN, .run = q_method_show, .params = latest_job},
    {.name = "jobs",
     .pace = Q_IN_TURN,
     .run = q_method_jobs,
     .params = PARAMS(OPTIONAL("limit", Q_FIELD_INTEGER), OPTIONAL("unawaited", Q_FIELD_FLAG))},
    {.name = "results",
     .pace = Q_IN_TURN,
     .run = q_method_results,
     .params = PARAMS(OPTIONAL("job", Q_FIELD_INTEGER), OPTIONAL("worst", Q_FIELD_INTEGER),
                      OPTIONAL("gates", Q_FIELD_OBJECT), OPTIONAL("profiles", Q_FIELD_FLAG))},
    {.name = "diff",
     .pace = Q_IN_TURN,
     .run = q_method_diff,
     .params = PARAMS(REQUIRED("before", Q_FIELD_INTEGER), REQUIRED("after", Q_FIELD_INTEGER))},
    {.name = "selftest",
     .pace = Q_IN_TURN,
     .run = q_method_selftest,
     .params = PARAMS(OPTIONAL("device", Q_FIELD_TEXT), OPTIONAL(Q_VISIBILITY_KEY, Q_FIELD_TEXTS))},
    {.name = "formats", .pace = Q_IN_TURN, .run = q_method_formats, .params = none},
    {.name = "query",
     .pace = Q_IN_QUERY_SLOT,
     .run = q_method_query,
     .params = PARAMS(REQUIRED("sql", Q_FIELD_TEXT))},
    {.name = "inspect",
     .pace = Q_IN_TURN,
     .run = q_method_inspect,
     .params = PARAMS(REQUIRED("model", Q_FIELD_TEXT), OPTIONAL("tensor", Q_FIELD_TEXT),
                      OPTIONAL("against", Q_FIELD_TEXT), OPTIONAL("base", Q_FIELD_TEXT))},
    {0},
};
