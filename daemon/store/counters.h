/* Totals since the store was opened, for `qctl metrics`. They are kept in memory, so removing a job
 * does not lower them, and reading them waits for no transaction. */
#pragma once

#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>

#include "common/json_write.h"

struct q_counters {
    /* Each has a place for every command, of which the job kinds use theirs. */
    struct q_kind_totals *committed, *in_transaction;
    pthread_mutex_t lock; /* for `committed` */
    _Atomic uint64_t failed_writes;
};

/* From now on, counts each job that ends on this connection. */
bool q_counters_attach(struct q_counters *counters, sqlite3 *database, struct q_error *err);
/* Call it after each transaction, before another can begin. */
void q_counters_end_transaction(struct q_counters *counters, bool committed);
/* The member "kinds". */
void q_counters_describe(struct q_counters *counters, struct q_writer *writer);
void q_counters_free(struct q_counters *counters);
