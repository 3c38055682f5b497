#include "lib/model/config.h"

#include <string.h>

#include "common/path.h"

enum { MAX_BYTES = 16 << 20 };

const char *q_path_beside(const struct q_model_file *file, const char *name, struct q_arena *arena,
                          struct q_error *err) {
    for (const struct q_model_file *const *other = file->companions; other && *other; other++)
        if (strcmp((*other)->name, name) == 0) return (*other)->io.path;
    const char *directory = q_path_parent(arena, file->io.path, err);
    if (!directory) return NULL;
    return q_path_join(arena, directory, name, err);
}

bool q_config_beside(const struct q_model_file *file, struct q_arena *arena,
                     const struct q_json **config, struct q_error *err) {
    *config = file->config;
    if (file->conventions || file->config) return true;
    return q_json_beside(file, Q_CONFIG_NAME, MAX_BYTES, arena, config, err);
}

static const struct q_json *parse_object(char *text, size_t size, struct q_arena *arena,
                                         struct q_error *err) {
    const struct q_json *root = q_json_parse_python(text, size, arena, err);
    if (!root || root->type == Q_JSON_OBJECT) return root;
    q_error_set(err, Q_CORRUPT, "not a JSON object");
    return NULL;
}

bool q_text_beside(const struct q_model_file *file, const char *name, size_t limit,
                   struct q_arena *arena, char **text, size_t *size, struct q_error *err) {
    *text = NULL;
    const char *path = q_path_beside(file, name, arena, err);
    if (!path) return false;
    enum q_path_type type;
    if (!q_path_probe(path, &type, err)) return false;
    if (type == Q_PATH_ABSENT) return true;
    *text = q_file_load(path, limit, arena, size, err);
    return *text != NULL;
}

bool q_json_beside(const struct q_model_file *file, const char *name, size_t limit,
                   struct q_arena *arena, const struct q_json **config, struct q_error *err) {
    char *text;
    size_t size;
    *config = NULL;
    if (!q_text_beside(file, name, limit, arena, &text, &size, err)) return false;
    if (!text) return true;
    const char *path = q_path_beside(file, name, arena, err);
    if (!path) return false;
    *config = parse_object(text, size, arena, err);
    if (*config) return true;
    q_error_suffix(err, "mend it, or download it again");
    return q_fail_in(err, "%s", path);
}

const struct q_json *q_config_setting(const struct q_json *config, const char *key) {
    const struct q_json *setting = q_json_get(config, key);
    return setting ? setting : q_json_get(q_json_get(config, "text_config"), key);
}

bool q_config_dtype(const struct q_json *config, enum q_dtype *dtype) {
    const struct q_json *named = q_config_setting(config, "dtype");
    if (!named) named = q_config_setting(config, "torch_dtype");
    const char *name = named ? named->text : "";
    *dtype = strcmp(name, "bfloat16") == 0 ? Q_BF16 : strcmp(name, "float16") == 0 ? Q_F16 : Q_F32;
    return *dtype != Q_F32 || strcmp(name, "float32") == 0;
}

static void put_plain_members(struct q_writer *writer, const struct q_json *object) {
    Q_JSON_EACH (member, object) {
        if (strcmp(member->key, "text_config") == 0 && member->type == Q_JSON_OBJECT) {
            q_put_object(writer, member->key);
            put_plain_members(writer, member);
            q_put_end(writer);
        } else if (strcmp(member->key, "quantization") != 0 &&
                   strcmp(member->key, "quantization_config") != 0 &&
                   strcmp(member->key, "compression_config") != 0) {
            q_put_tree(writer, member->key, member);
        }
    }
}

void q_config_begin_plain(struct q_writer *writer, const struct q_json *config) {
    q_writer_open_indented(writer);
    q_put_object(writer, NULL);
    put_plain_members(writer, config);
}
