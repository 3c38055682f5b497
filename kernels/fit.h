/* Choosing a group's scale and bias. Each lane of a `lane` holds one group and lanes never mix, so
 * this one text is the plain kernel where a lane is a float, and the AVX2 kernel where it is eight.
 * The file that includes it defines `lane` and its operations. */
#pragma once

/* Both were chosen by the KL divergence of a real model. They raise the weights' own error a
 * little. */
#define OUTLIER_WEIGHT 0.01F
#define ZERO_WEIGHT 0.1F

struct fit {
    lane scale, bias, error;
};

struct group {
    const struct q_grid *grid;
    const lane *values, *weights;
    lane lo, hi, zero_weight, total_weight;
    lane per_largest; /* errors are in units of the largest value, so that they cannot overflow */
    lane lowest_code, highest_code;
};

static inline lane absolute(lane value) {
    return larger(value, -value);
}

static inline lane clamp(lane value, lane least, lane most) {
    return smaller(larger(value, least), most);
}

static inline void keep_better(struct fit *best, struct fit other) {
    best->scale = if_less(other.error, best->error, other.scale, best->scale);
    best->bias = if_less(other.error, best->error, other.bias, best->bias);
    best->error = smaller(other.error, best->error);
}

/* Never so small that it cannot be stored, or divided by. */
static inline lane stored_scale(const struct group *group, lane scale) {
    const enum q_float storage = group->grid->storage;
    return stored(storage, larger(scale, all(storage == Q_FLOAT_F16 ? 0x1p-24F : 0x1p-125F)));
}

/* Weighted sums over codes q and their residuals r, in steps. */
struct moments {
    lane rr, rq, qq, r_sum, q_sum;
};

Q_SPECIALISED void add_value(bool symmetric, const struct group *group, struct moments *sums,
                             lane exact, lane weight) {
    const lane q = clamp(nearest(exact), group->lowest_code, group->highest_code);
    const lane r = exact - q, weighted_r = weight * r, weighted_q = weight * q;
    sums->rr = fused(weighted_r, r, sums->rr);
    sums->rq = fused(weighted_r, q, sums->rq);
    sums->qq = fused(weighted_q, q, sums->qq);
    if (symmetric) return;
    sums->r_sum += weighted_r;
    sums->q_sum += weighted_q;
}

/* Measures the fit, and returns the least-squares fit to the codes that it gives, with the error
 * that is to be expected of that. */
Q_SPECIALISED struct fit try_fit(bool symmetric, const struct group *group, struct fit *fit) {
    const lane inverse = all(1) / fit->scale, shift = -fit->bias * inverse;
    struct moments sums = {all(0)};
    if (!symmetric) add_value(false, group, &sums, shift, group->zero_weight);
    for (size_t i = 0; i < group->grid->group; i++)
        add_value(symmetric, group, &sums, fused(group->values[i], inverse, shift),
                  group->weights[i]);
    const lane rr = sums.rr, rq = sums.rq, qq = sums.qq, r_sum = sums.r_sum, q_sum = sums.q_sum;
    const lane r_mean = r_sum / group->total_weight, q_mean = q_sum / group->total_weight;
    const lane covariance = rq - q_mean * r_sum;
    const lane growth =
        clamp(covariance / larger(qq - q_mean * q_sum, all(0.25F)), all(-0.5F), all(0.5F));
    const lane step = fit->scale * group->per_largest;
    struct fit next = {stored_scale(group, fused(fit->scale, growth, fit->scale))};
    next.bias = stored(group->grid->storage,
                       fit->bias + fit->scale * r_mean - (next.scale - fit->scale) * q_mean);
    next.error = (rr - growth * covariance - r_mean * r_sum) * step * step;
    fit->error = rr * step * step;
    return next;
}

/* The grid that reaches `below` and `above` steps short of the group's ends. */
Q_SPECIALISED struct fit starting_fit(bool symmetric, const struct group *group, float below,
                                      float above) {
    if (symmetric)
        return (struct fit){
            stored_scale(group, larger(group->hi / (group->highest_code + all(above)),
                                       group->lo / (group->lowest_code - all(above)))),
            all(0)};
    const lane step = (group->hi - group->lo) / (group->highest_code + all(below + above));
    return (struct fit){stored_scale(group, step),
                        stored(group->grid->storage, fused(step, all(below), group->lo))};
}

/* Tries several starts once each, then refines the most promising one. */
Q_SPECIALISED struct fit search(bool symmetric, const struct group *group) {
    static const float clips[][2] = {{0, 0}, {0.6F, 0}, {0, 0.6F}, {0.6F, 0.6F}, {0.3F, 0.3F}};
    const float more = group->grid->bits == 2 ? 0.3F : 0;
    struct fit best = starting_fit(symmetric, group, 0, 0), promising = best;
    best.error = promising.error = all(INFINITY);
    for (int start = 0; start < (symmetric ? 8 : 5); start++) {
        struct fit fit =
            symmetric ? starting_fit(true, group, 0, (float)start * 0.25F - 0.75F)
                      : starting_fit(false, group, clips[start][0] + more, clips[start][1] + more);
        keep_better(&promising, try_fit(symmetric, group, &fit));
        keep_better(&best, fit);
    }
    for (int round = 0; round < 2; round++) {
        const struct fit next = try_fit(symmetric, group, &promising);
        keep_better(&best, promising);
        promising = next;
    }
    return best;
}

/* Two kinds of weight matter to a model more than least squares thinks: outliers, which it would
 * clip, and weights near zero, which often meet the largest activations. So outliers count for
 * more, and zero counts as a value of any group that spans it. */
static inline void weigh(struct group *group, lane *weights) {
    const size_t count = group->grid->group;
    lane squares = all(0);
    for (size_t i = 0; i < count; i++) {
        const lane relative = group->values[i] * group->per_largest;
        weights[i] = relative * relative;
        squares += weights[i];
    }
    const lane per_mean = all((float)count) / larger(squares, all(0x1p-20F));
    group->weights = weights;
    group->zero_weight =
        if_less(larger(group->lo, -group->hi), all(0), all(ZERO_WEIGHT * (float)count), all(0));
    group->total_weight = group->zero_weight;
    for (size_t i = 0; i < count; i++) {
        const lane ratio = weights[i] * per_mean;
        weights[i] = fused(ratio * ratio, all(OUTLIER_WEIGHT), all(1));
        group->total_weight += weights[i];
    }
}

/* MLX anchors the grid on the larger end, and bends the step so that zero is on it. */
static inline struct fit mlx_rule(const struct group *group) {
    const lane step = larger((group->hi - group->lo) / group->highest_code, all(1e-7F));
    const lane lo = absolute(group->lo), hi = absolute(group->hi);
    const lane anchor = if_less(hi, lo, group->lo, group->hi),
               signed_step = if_less(hi, lo, step, -step);
    const lane steps = nearest(anchor / signed_step);
    return (struct fit){if_less(all(0), absolute(steps), anchor / steps, signed_step),
                        if_less(all(0), absolute(steps), anchor, all(0))};
}

static inline struct fit compressed_tensors_rule(const struct group *group) {
    static const float epsilons[] = {
        [Q_FLOAT_F32] = 0x1p-23F, [Q_FLOAT_BF16] = 0x1p-7F, [Q_FLOAT_F16] = 0x1p-10F};
    const lane scale = stored(group->grid->storage,
                              larger(group->hi, -group->lo) / (group->highest_code + all(0.5F)));
    return (struct fit){if_less(all(0), scale, scale, all(epsilons[group->grid->storage])), all(0)};
}

static struct fit fit_group(const struct q_grid *grid, const lane *values) {
    const float codes = (float)(1U << grid->bits), lowest = grid->symmetric ? -codes / 2 : 0;
    struct group group = {.grid = grid,
                          .values = values,
                          .lo = values[0],
                          .hi = values[0],
                          .lowest_code = all(lowest),
                          .highest_code = all(lowest + codes - 1)};
    for (size_t i = 1; i < grid->group; i++) {
        group.lo = smaller(values[i], group.lo);
        group.hi = larger(values[i], group.hi);
    }
    if (grid->plain) return grid->symmetric ? compressed_tensors_rule(&group) : mlx_rule(&group);
    lane weights[Q_MAX_GROUP];
    group.per_largest = all(1) / larger(larger(group.hi, -group.lo), all(0x1p-120F));
    weigh(&group, weights);
    return grid->symmetric ? search(true, &group) : search(false, &group);
}
