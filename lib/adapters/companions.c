#include "lib/adapters/companions.h"

#include <string.h>

#include "common/path.h"
#include "lib/model/config.h"
#include "lib/model/format.h"
#include "lib/model/tokenizer_folder.h"
#include "lib/model/views.h"

/* A job that copies the file then copies these bytes. */
static bool give_bytes(struct q_model_file *file, struct q_tensor bytes, struct q_error *err) {
    bytes.file = file;
    file->in_manifest = false;
    file->tensor_count = 0;
    return q_file_add_tensor(file, bytes, err);
}

/* A model with a tower may have each setting at the top, in its text_config, or in both. */
static void put_revised(struct q_writer *writer, const struct q_json *config, uint64_t vocabulary,
                        bool is_untied) {
    const bool has_text = q_json_get(config, "text_config");
    bool has_size = false;
    Q_JSON_EACH (member, config) {
        if (strcmp(member->key, "text_config") == 0 && member->type == Q_JSON_OBJECT) {
            q_put_object(writer, member->key);
            put_revised(writer, member, vocabulary, is_untied);
            q_put_end(writer);
        } else if (vocabulary && strcmp(member->key, "vocab_size") == 0) {
            has_size = true;
        } else if (!is_untied || strcmp(member->key, "tie_word_embeddings") != 0) {
            q_put_tree(writer, member->key, member);
        }
    }
    if (is_untied) q_put_flag(writer, "tie_word_embeddings", false);
    if (vocabulary && (has_size || !has_text)) q_put_count(writer, "vocab_size", vocabulary);
}

static bool set_config(struct q_model *model, const struct q_model_file *main,
                       const struct q_buffer *text, struct q_error *err) {
    if (!q_buffer_ok(text, err)) return false;
    char *copy = q_arena_copy(&model->arena, text->data, text->length, err);
    if (!copy) return false;
    const struct q_json *config = q_json_parse_python(copy, text->length, &model->arena, err);
    if (!config) return false;
    for (struct q_model_file *file = model->files; file < model->files + model->file_count;
         file++) {
        if (!q_same_directory(file, main)) continue;
        file->config = config;
        if (strcmp(q_path_name(file->name), Q_CONFIG_NAME) != 0) continue;
        const struct q_tensor *bytes =
            q_tensor_of_bytes(file, text->data, text->length, &model->arena, err);
        if (!bytes || !give_bytes(file, *bytes, err)) return false;
    }
    return true;
}

bool q_revise_config(struct q_model *model, const struct q_architecture *architecture,
                     uint64_t vocabulary, bool is_untied, struct q_error *err) {
    const struct q_json *config;
    if (!vocabulary && !is_untied) return true;
    if (!q_config_beside(architecture->file, &model->arena, &config, err)) return false;
    if (!config) return true;
    struct q_writer writer;
    q_writer_open_indented(&writer);
    q_put_object(&writer, NULL);
    put_revised(&writer, config, vocabulary, is_untied);
    q_put_end(&writer);
    const bool ok = set_config(model, architecture->file, &writer.text, err);
    q_writer_close(&writer);
    return ok;
}

const struct q_model_file **q_tokenizer_files_of(const struct q_model *folder,
                                                 struct q_arena *arena, struct q_error *err) {
    size_t most = 0, count = 0;
    while (q_tokenizer_files[most])
        most++;
    const struct q_model_file **files =
        q_arena_alloc(arena, most + 1, sizeof(struct q_model_file *), err);
    for (size_t i = 0; files && i < most; i++) {
        const struct q_model_file *file = q_model_find_file(folder, q_tokenizer_files[i]);
        if (file && file->role == Q_ROLE_OTHER && file->tensor_count) files[count++] = file;
    }
    return files;
}

bool q_take_companions(struct q_model *model, const struct q_model_file *const *files,
                       struct q_error *err) {
    for (size_t i = 0; i < model->file_count; i++)
        if (!strchr(model->files[i].name, '/')) model->files[i].companions = files;
    for (; *files; files++) {
        struct q_model_file *namesake = q_model_find_file(model, (*files)->name);
        struct q_tensor bytes = *(*files)->tensors;
        if (!namesake || namesake->role != Q_ROLE_OTHER) continue;
        if (!q_tensor_slice(&bytes, &model->arena, err)) return false;
        if (!give_bytes(namesake, bytes, err)) return false;
    }
    return true;
}
