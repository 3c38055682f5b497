/* Errors. A function that can fail returns false (or NULL) and fills the caller's q_error. The
 * origin says what broke and how to mend it; each caller adds only what it alone knows. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The names reach users' programs as `error.code`, so they never change. */
#define Q_ERROR_CODES(X)                                                                           \
    X(Q_OK, "ok")                                                                                  \
    X(Q_INVALID, "invalid_request")                                                                \
    X(Q_NOT_FOUND, "not_found")                                                                    \
    X(Q_DENIED, "permission_denied")                                                               \
    X(Q_NOT_A_MODEL, "not_a_model")                                                                \
    X(Q_CORRUPT, "corrupt")                                                                        \
    X(Q_TRUNCATED, "truncated")                                                                    \
    X(Q_MISSING_FILE, "missing_file")                                                              \
    X(Q_UNSUPPORTED, "unsupported")                                                                \
    X(Q_LIMIT, "limit_exceeded")                                                                   \
    X(Q_SOURCE_CHANGED, "source_changed")                                                          \
    X(Q_OUTPUT_EXISTS, "output_exists")                                                            \
    X(Q_OUTPUT_CONFLICT, "output_conflict")                                                        \
    X(Q_NO_MATCH, "no_match")                                                                      \
    X(Q_NO_SPACE, "no_space")                                                                      \
    X(Q_IO, "io_error")                                                                            \
    X(Q_NO_MEMORY, "no_memory")                                                                    \
    X(Q_NO_DEVICE, "no_device")                                                                    \
    X(Q_NO_SUCH_JOB, "no_such_job")                                                                \
    X(Q_WRONG_STATE, "wrong_state")                                                                \
    X(Q_CANCELLED, "cancelled")                                                                    \
    X(Q_STOPPED, "stopped")                                                                        \
    X(Q_DATABASE, "database_error")                                                                \
    X(Q_BAD_QUERY, "bad_query")                                                                    \
    X(Q_BAD_CONFIG, "bad_config")                                                                  \
    X(Q_NO_DAEMON, "no_daemon")                                                                    \
    X(Q_ALREADY_RUNNING, "already_running")                                                        \
    X(Q_CRASHED, "crashed")                                                                        \
    X(Q_PARTS_NOT_READY, "parts_not_ready")                                                        \
    X(Q_NO_RUNNER, "no_runner")                                                                    \
    X(Q_WRONG_BASE, "wrong_base")                                                                  \
    X(Q_NOT_STARTED, "cancelled")       /* as a job that it came after did not succeed */          \
    X(Q_LOCKED, "database_error")       /* it may pass */                                          \
    X(Q_OUT_OF_RANGE, "internal_error") /* a job plans again, and so never ends with this */       \
    X(Q_INTERNAL, "internal_error")

enum q_code {
#define Q_CODE_ID(id, name) id,
    Q_ERROR_CODES(Q_CODE_ID)
#undef Q_CODE_ID
};

enum { Q_MESSAGE_SIZE = 2048 };

struct q_error {
    enum q_code code;
    int64_t byte; /* where in a file the damage is, or -1 */
    char message[Q_MESSAGE_SIZE];
};

#define Q_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

const char *q_code_name(enum q_code code);
enum q_code q_code_named(const char *name);

/* Whether the fault lies in a model's files. That is a finding in a candidate, and a reason to
 * refuse in a source. */
bool q_code_is_damage(enum q_code code);

Q_PRINTF(3) void q_error_set(struct q_error *err, enum q_code code, const char *format, ...);
/* Appends the text of the system error `number`, and a remedy where one is known. */
Q_PRINTF(3) void q_error_set_system(struct q_error *err, int number, const char *format, ...);
/* In place of an errno: for a path outside the roots, and for one of the daemon's own files. */
enum { Q_EOUTSIDE = 4095, Q_ERESERVED = 4094 };
/* Makes refusals name the account of a shared daemon. Before any thread starts. */
void q_error_name_account(const char *account);
/* Puts "context: " before the message. */
Q_PRINTF(2) void q_error_prefix(struct q_error *err, const char *format, ...);
/* Puts "; remedy" after the message. */
Q_PRINTF(2) void q_error_suffix(struct q_error *err, const char *format, ...);

/* If the message starts with `path`, makes it start with `known_as` instead. */
void q_error_rename(struct q_error *err, const char *path, const char *known_as);

/* The same as expressions that are false, for `return q_fail(...)`. */
#define q_fail(...) (q_error_set(__VA_ARGS__), false)
#define q_fail_system(...) (q_error_set_system(__VA_ARGS__), false)
#define q_fail_in(...) (q_error_prefix(__VA_ARGS__), false)
