/* The table of which job comes after which. */
#pragma once

#include "common/memory.h"
#include "daemon/store/store.h"

/* To succeed is to end with exit status 0. */
enum q_standing { Q_JOB_ABSENT, Q_JOB_SUCCEEDED, Q_JOB_NOT_SUCCEEDED };

bool q_store_standing(const struct q_store *store, int64_t job, enum q_standing *standing,
                      struct q_error *err);
/* Adds to `ids`, as int64_t, each job that this one comes after and that has not succeeded. */
bool q_store_unmet(sqlite3 *reader, int64_t job, struct q_buffer *ids, struct q_error *err);

/* These are for use inside a transaction. */
bool q_store_add_dependency(struct q_store *store, int64_t job, int64_t after, struct q_error *err);
bool q_store_meet_dependencies(struct q_store *store, int64_t succeeded, struct q_error *err);
bool q_store_drop_dependencies(struct q_store *store, int64_t job, struct q_error *err);
