/* Threads and the monotonic clock. */
#pragma once

#include <pthread.h>

#include "common/error.h"

double q_seconds_now(void);

/* The thread takes no signals but its own faults: the others belong to the main thread. */
bool q_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                    struct q_error *err);

void q_condition_init(pthread_cond_t *condition);
/* False once q_seconds_now has reached `deadline`. */
bool q_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);
