#include "workers/hct/transform.h"

#include "common/numbers.h"

enum { VALUES_PER_TASK = 1 << 17 };

struct axis {
    const struct q_dct_plan *plan;
    struct q_lines all;
    size_t per_task, room_size;
    bool back;
};

static uint64_t least_memory(uint64_t length) {
    return length > 1 ? q_dct_plan_size(length) + q_dct_room_size(length) : 0;
}

uint64_t q_transform_memory(uint64_t rows, uint64_t columns) {
    return q_max(rows * columns * 33 / 8, q_max(least_memory(rows), least_memory(columns)));
}

static bool transform_lines(void *context, uint64_t task, struct q_buffer *held,
                            struct q_scratch *scratch, struct q_error *err) {
    const struct axis *axis = context;
    void *room = q_aligned_room(held, axis->room_size, err);
    const size_t end = q_min((task + 1) * axis->per_task, axis->all.count);
    for (size_t line = task * axis->per_task; room && line < end; line += Q_DCT_LINES) {
        struct q_lines lines = axis->all;
        lines.first += line * lines.between_lines;
        lines.count = q_min(Q_DCT_LINES, end - line);
        scratch->kernels->dct(axis->plan, &lines, axis->back, room);
    }
    return room != NULL;
}

static bool transform_axis(struct q_lines all, size_t length, bool back, uint64_t memory,
                           const struct q_team *team, struct q_error *err) {
    if (length == 1) return true;
    void *tables = q_alloc(q_dct_plan_size(length), 1, err);
    if (!tables) return false;
    struct axis axis = {q_dct_make_plan(length, tables), all,
                        q_divide_up(VALUES_PER_TASK, length * Q_DCT_LINES) * Q_DCT_LINES,
                        q_dct_room_size(length), back};
    const bool ok = q_team_run(
        team,
        (struct q_pass_plan){.end = q_divide_up(all.count, axis.per_task),
                             .context = &axis,
                             .work = transform_lines,
                             .most_held = (memory - q_dct_plan_size(length)) / axis.room_size},
        err);
    q_free(tables);
    return ok;
}

bool q_transform(float *matrix, uint64_t rows, uint64_t columns, bool back,
                 const struct q_team *team, struct q_error *err) {
    const uint64_t memory = q_transform_memory(rows, columns);
    return !rows || !columns ||
           (transform_axis((struct q_lines){matrix, columns, 1, columns}, rows, back, memory, team,
                           err) &&
            transform_axis((struct q_lines){matrix, rows, columns, 1}, columns, back, memory, team,
                           err));
}
