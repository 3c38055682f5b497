#include "workers/run/delta_bases.h"

#include <string.h>

#include "common/path.h"
#include "lib/deltas/chain.h"
#include "lib/open.h"
#include "workers/run/overlap.h"

/* One that cannot be read now may be readable later. */
static bool is_still_delta_of(const char *path, const char *base) {
    struct q_model model;
    struct q_error err;
    const bool is_open = q_model_list(&model, path, false, &err) && q_model_open(&model, &err);
    const char *recorded = is_open ? q_model_base_path(&model) : NULL;
    const bool answer = is_open ? recorded && strcmp(recorded, base) == 0 : err.code != Q_NOT_FOUND;
    q_model_close(&model);
    return answer;
}

static bool spare_base(const char *destination, const char *delta, const char *base,
                       struct q_arena *arena, struct q_error *err) {
    struct stat status;
    struct q_error out_of_reach;
    bool replaces = false, enters = false;
    if (!q_path_status(base, &status, &out_of_reach)) return true;
    if (!q_would_replace(destination, base, arena, &replaces, err)) return false;
    if (!q_is_or_lies_in(destination, base, arena, &enters, err)) return false;
    if (!(replaces || enters) || q_path_within(delta, destination) ||
        !is_still_delta_of(delta, base))
        return true;
    return q_fail(err, Q_OUTPUT_CONFLICT,
                  "%s %s the base of the delta %s, so not even --force replaces it; name another "
                  "output, or first decompress that delta and remove it",
                  destination, replaces ? "is or holds" : "is part of", delta);
}

bool q_spare_bases(const char *destination, const struct q_job_host *host, struct q_arena *arena,
                   struct q_error *err) {
    struct q_buffer paths = {0};
    bool ok = host->list_deltas ? host->list_deltas(host->context, &paths, err) : true;
    for (size_t at = 0; ok && at < paths.length;) {
        const char *delta = paths.data + at, *base = delta + strlen(delta) + 1;
        at = (size_t)(base - paths.data) + strlen(base) + 1;
        ok = spare_base(destination, delta, base, arena, err);
    }
    q_buffer_free(&paths);
    return ok;
}
