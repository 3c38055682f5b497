#include "workers/jobs/look.h"

#include <math.h>

#include "common/threads.h"
#include "workers/jobs/residency.h"

bool q_coding_takes(const struct q_coding *coding, const struct q_sums *sums) {
    const struct q_codec *codec = coding->codec;
    const double largest = fmax(sums->a_max, -sums->a_min);
    return isfinite(sums->aa) && (largest == 0 || largest > codec->smallest) &&
           largest <= (coding->float_dtype == Q_F16 ? codec->largest_f16 : codec->largest);
}

bool q_survey_values(const struct q_values *values, struct q_sums *sums, struct q_scratch *scratch,
                     struct q_error *err) {
    enum q_float type;
    const void *data = values->data;
    if (!q_dtype_as_float(values->dtype, &type)) {
        float *wide = q_scratch_room(scratch, Q_ROOM_FIRST, values->count * sizeof *wide, err);
        if (!wide) return false;
        q_dtype_widen(scratch->kernels, values->dtype, data, values->count, wide);
        data = wide;
    }
    scratch->kernels->survey[type](data, values->count, sums);
    return true;
}

struct look {
    const struct q_plan *plan;
    atomic_bool *unfit; /* by item */
};

static bool look_at(void *context, uint64_t number, struct q_buffer *held,
                    struct q_scratch *scratch, struct q_error *err) {
    (void)held;
    const struct look *look = context;
    const struct q_chunk chunk = q_plan_chunk(look->plan, number);
    const struct q_item *item = chunk.item;
    if (!q_coding_is_lossy(&item->coding)) return true;
    const enum q_dtype dtype = item->reference->coding.dtype;
    void *room = q_scratch_room(scratch, Q_ROOM_REFERENCE, q_dtype_bytes(dtype, chunk.count), err);
    struct q_sums sums;
    if (!room || !q_tensor_read(item->reference, chunk.first, chunk.count, room, scratch, err) ||
        !q_survey_values(&(struct q_values){room, dtype, chunk.count}, &sums, scratch, err))
        return false;
    if (!q_coding_takes(&item->coding, &sums)) look->unfit[item - look->plan->items] = true;
    return true;
}

bool q_look_and_replan(struct q_plan *plan, const struct q_team *team, struct q_budget *budget,
                       struct q_error *err) {
    struct look look = {plan,
                        q_arena_alloc(&plan->arena, plan->item_count, sizeof *look.unfit, err)};
    const uint64_t end = plan->chunk_count;
    struct q_pass *pass =
        look.unfit
            ? q_pass_begin(team->pool,
                           &(struct q_pass_plan){0, end, team->priority, &look, look_at}, err)
            : NULL;
    if (!pass) return false;
    struct q_residency residency = {budget, team};
    bool ok = true;
    for (uint64_t done = 0; ok && done < end;)
        ok = q_team_goes_on(team, err) && q_residency_reach(&residency, plan, done, err) &&
             q_pass_advance(pass, residency.allowed, end, q_seconds_now() + 0.05, &done, err);
    q_pass_end(pass);
    q_residency_release(&residency);
    for (size_t i = 0; i < plan->item_count; i++)
        if (look.unfit[i]) ((struct q_tensor *)plan->items[i].reference)->unfit = true;
    return ok && q_plan_again(plan, err);
}
