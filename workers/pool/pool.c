#include "workers/pool/pool.h"

#include <sys/resource.h>
#include <unistd.h>

#include "common/numbers.h"
#include "common/threads.h"

enum { IDLE_SECONDS_BEFORE_FREEING = 10, WORKER_NICENESS = 5 };

struct slot {
    struct q_buffer held;
    bool worked;
};

struct q_pass {
    struct q_pool *pool;
    struct q_pass *next;
    struct q_pass_plan plan;
    pthread_cond_t progress;
    uint64_t issued, committed, allowed, wanted;
    uint64_t failed_at; /* the lowest chunk that failed, so that the error is the same every run */
    uint64_t turn;
    unsigned in_hand;
    bool committing;
    struct q_error error;
    struct slot *ring;
    struct q_buffer *spares; /* a stack: the buffer used last is the one still in cache */
    size_t spare_count;
};

struct q_pool {
    const struct q_kernels *kernels;
    size_t ring_size;
    pthread_mutex_t lock; /* over the pool and all its passes */
    pthread_cond_t work_waiting;
    struct q_pass *passes;
    uint64_t turns;
    bool stopping;
    unsigned thread_count;
    pthread_t threads[];
};

static bool has_failed(const struct q_pass *pass) {
    return pass->failed_at != UINT64_MAX;
}

static struct q_pass *most_urgent(const struct q_pool *pool) {
    struct q_pass *best = NULL;
    for (struct q_pass *pass = pool->passes; pass; pass = pass->next) {
        if (has_failed(pass) || pass->issued >= pass->allowed ||
            pass->issued - pass->committed >= pool->ring_size)
            continue;
        if (!best || pass->plan.priority > best->plan.priority ||
            (pass->plan.priority == best->plan.priority && pass->turn < best->turn))
            best = pass;
    }
    return best;
}

static void note_failure(struct q_pass *pass, uint64_t chunk, const struct q_error *err) {
    if (chunk > pass->failed_at) return;
    pass->failed_at = chunk;
    pass->error = *err;
}

/* Whoever finishes the oldest chunk commits it and those waiting behind it. The bytes are usually
 * still in that worker's cache, and no thread beyond the configured number does heavy work. */
static void commit_ready(struct q_pass *pass) {
    struct q_pool *pool = pass->pool;
    if (pass->committing) return;
    pass->committing = true;
    for (;;) {
        const uint64_t chunk = pass->committed;
        struct slot *slot = &pass->ring[chunk % pool->ring_size];
        if (has_failed(pass) || !slot->worked) break;
        struct q_error err;
        pthread_mutex_unlock(&pool->lock);
        const bool ok = !pass->plan.commit || pass->plan.commit(pass->plan.context, chunk, &err);
        pthread_mutex_lock(&pool->lock);
        pass->spares[pass->spare_count++] = slot->held;
        *slot = (struct slot){0};
        if (ok)
            pass->committed++;
        else
            note_failure(pass, chunk, &err);
        pthread_cond_signal(&pool->work_waiting);
    }
    pass->committing = false;
}

/* Called and returns with the lock held. */
static void take_chunk(struct q_pass *pass, struct q_scratch *scratch) {
    struct q_pool *pool = pass->pool;
    const uint64_t chunk = pass->issued++;
    struct slot *slot = &pass->ring[chunk % pool->ring_size];
    if (pass->spare_count) slot->held = pass->spares[--pass->spare_count];
    pass->turn = ++pool->turns;
    pass->in_hand++;

    struct q_error err;
    pthread_mutex_unlock(&pool->lock);
    const bool ok = pass->plan.work(pass->plan.context, chunk, &slot->held, scratch, &err);
    pthread_mutex_lock(&pool->lock);
    slot->worked = ok;
    if (ok)
        commit_ready(pass);
    else
        note_failure(pass, chunk, &err);
    pass->in_hand--;
    if (has_failed(pass) || pass->committed >= pass->wanted) pthread_cond_signal(&pass->progress);
}

static void *run_worker(void *argument) {
    struct q_pool *pool = argument;
    struct q_scratch scratch = {.kernels = pool->kernels};
    /* Below the daemon's other threads, so that it answers at once while every core is busy. */
    const id_t self = (id_t)gettid();
    setpriority(PRIO_PROCESS, self, getpriority(PRIO_PROCESS, self) + WORKER_NICENESS);

    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        struct q_pass *pass = most_urgent(pool);
        if (pass)
            take_chunk(pass, &scratch);
        else if (!q_condition_wait_until(&pool->work_waiting, &pool->lock,
                                         q_seconds_now() + IDLE_SECONDS_BEFORE_FREEING))
            q_scratch_free(&scratch);
    }
    pthread_mutex_unlock(&pool->lock);
    q_scratch_free(&scratch);
    return NULL;
}

struct q_pool *q_pool_start(unsigned threads, const struct q_kernels *kernels,
                            struct q_error *err) {
    struct q_pool *pool = q_alloc(1, sizeof *pool + threads * sizeof *pool->threads, err);
    if (!pool) return NULL;
    pool->kernels = kernels;
    pool->ring_size = 2 * (size_t)threads + 4;
    pthread_mutex_init(&pool->lock, NULL);
    q_condition_init(&pool->work_waiting);
    for (; pool->thread_count < threads; pool->thread_count++) {
        if (q_thread_start(&pool->threads[pool->thread_count], "worker", run_worker, pool, err))
            continue;
        q_pool_stop(pool);
        return NULL;
    }
    return pool;
}

void q_pool_stop(struct q_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->work_waiting);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->work_waiting);
    pthread_mutex_destroy(&pool->lock);
    q_free(pool);
}

unsigned q_pool_threads(const struct q_pool *pool) {
    return pool->thread_count;
}

const struct q_kernels *q_pool_kernels(const struct q_pool *pool) {
    return pool->kernels;
}

size_t q_pool_ring_size(const struct q_pool *pool) {
    return pool->ring_size;
}

struct q_pass *q_pass_begin(struct q_pool *pool, const struct q_pass_plan *plan,
                            struct q_error *err) {
    const size_t per_slot = sizeof(struct slot) + sizeof(struct q_buffer);
    struct q_pass *pass = q_alloc(1, sizeof *pass + pool->ring_size * per_slot, err);
    if (!pass) return NULL;
    pass->pool = pool;
    pass->plan = *plan;
    pass->issued = pass->committed = pass->allowed = plan->first;
    pass->failed_at = UINT64_MAX;
    pass->ring = (struct slot *)(pass + 1);
    pass->spares = (struct q_buffer *)(pass->ring + pool->ring_size);
    q_condition_init(&pass->progress);
    pthread_mutex_lock(&pool->lock);
    pass->next = pool->passes;
    pool->passes = pass;
    pthread_mutex_unlock(&pool->lock);
    return pass;
}

bool q_pass_advance(struct q_pass *pass, uint64_t allowed, uint64_t wanted, double deadline,
                    uint64_t *committed, struct q_error *err) {
    struct q_pool *pool = pass->pool;
    pthread_mutex_lock(&pool->lock);
    pass->allowed = q_min(allowed, pass->plan.end);
    pass->wanted = q_min(wanted, pass->allowed);
    pthread_cond_broadcast(&pool->work_waiting);
    for (bool in_time = true; in_time && pass->committed < pass->wanted && !has_failed(pass);)
        in_time = q_condition_wait_until(&pass->progress, &pool->lock, deadline);
    while (has_failed(pass) && pass->in_hand)
        pthread_cond_wait(&pass->progress, &pool->lock);
    const bool ok = !has_failed(pass);
    if (!ok) *err = pass->error;
    *committed = pass->committed;
    pthread_mutex_unlock(&pool->lock);
    return ok;
}

void q_pass_end(struct q_pass *pass) {
    struct q_pool *pool = pass->pool;
    pthread_mutex_lock(&pool->lock);
    struct q_pass **link = &pool->passes;
    while (*link != pass)
        link = &(*link)->next;
    *link = pass->next;
    pass->wanted = 0;
    while (pass->in_hand)
        pthread_cond_wait(&pass->progress, &pool->lock);
    pthread_mutex_unlock(&pool->lock);

    for (size_t i = 0; i < pool->ring_size; i++)
        q_buffer_free(&pass->ring[i].held);
    for (size_t i = 0; i < pass->spare_count; i++)
        q_buffer_free(&pass->spares[i]);
    pthread_cond_destroy(&pass->progress);
    q_free(pass);
}
