#include "workers/plan/fingerprint.h"

#include <string.h>

#include "common/checksum.h"
#include "lib/deltas/chain.h"
#include "lib/open.h"
#include "workers/plan/shards.h"

uint64_t q_fingerprint_model(uint64_t hash, const struct q_model *model) {
    for (size_t i = 0; i < model->file_count; i++) {
        const struct q_model_file *file = &model->files[i];
        hash = q_checksum_chain(hash, file->name, strlen(file->name));
        if (file->role != Q_ROLE_DIRECTORY)
            hash = q_checksum_chain(hash, &file->io.stamp, sizeof file->io.stamp);
    }
    return model->base ? q_fingerprint_model(hash, model->base) : hash;
}

/* `spare` is where a delta's base went, or NULL. What is no model, such as a text, has no bases. */
static bool open_bases(struct q_model *model, const char *spare) {
    struct q_error err;
    bool uses_spare;
    if (!q_model_open(model, &err) || !q_model_base_path(model)) return true;
    return q_model_find_bases(model, spare, &uses_spare, &err);
}

static uint64_t add_path(uint64_t hash, const char *path, bool with_bases, const char *spare) {
    struct q_arena arena = {0};
    struct q_model model;
    struct q_error err;
    bool ok = q_shards_list(&model, path, false, &arena, &err);
    if (ok && with_bases) ok = open_bases(&model, spare);
    hash = ok ? q_fingerprint_model(hash, &model) : 0;
    q_model_close(&model);
    q_arena_free(&arena);
    return hash;
}

uint64_t q_fingerprint_inputs(const struct q_request *request) {
    const char *spare = q_request_input(request, Q_INPUT_BASE);
    uint64_t hash = 1;
    for (size_t i = 0; hash && i < request->input_count; i++)
        hash = add_path(hash, request->inputs[i].path, true, spare);
    return hash;
}

uint64_t q_fingerprint_output(const char *destination) {
    return add_path(1, destination, false, NULL);
}
