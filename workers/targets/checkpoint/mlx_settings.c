#include "workers/targets/checkpoint/mlx_settings.h"

#include <math.h>
#include <string.h>

#include "common/numbers.h"
#include "lib/architectures/rewriting.h"

#define SCALING "rope_scaling"
#define TIED "tie_word_embeddings"

struct spelling {
    const struct q_architecture *architecture;
    struct q_writer writer;
    struct q_arena *arena;
};

static void put_value(struct spelling *spelling, const char *key, const char *value) {
    struct q_error is_plain_text;
    const struct q_json *parsed =
        q_json_parse(value, strlen(value), spelling->arena, &is_plain_text);
    if (parsed)
        q_put_tree(&spelling->writer, key, parsed);
    else
        q_put_text(&spelling->writer, key, value);
}

static const char *rope_type(const struct q_architecture *architecture) {
    const struct q_setting *type = q_setting_named(&architecture->settings, SCALING ".rope_type");
    return type ? type->value : "default";
}

static void put_scaling(struct spelling *spelling, bool is_required) {
    const struct q_settings *settings = &spelling->architecture->settings;
    const char *type = rope_type(spelling->architecture);
    if (strcmp(type, "default") == 0) {
        if (is_required) q_put_text(&spelling->writer, SCALING, NULL);
        return;
    }
    q_put_object(&spelling->writer, SCALING);
    q_put_text(&spelling->writer, "type", type);
    for (const struct q_setting *setting = settings->all; setting < settings->all + settings->count;
         setting++)
        if (q_starts_with(setting->key, SCALING "."))
            put_value(spelling, setting->key + strlen(SCALING "."), setting->value);
    q_put_end(&spelling->writer);
}

static bool has_key(const struct q_json *object, const char *key) {
    Q_JSON_EACH (member, object)
        if (strcmp(member->key, key) == 0) return true;
    return false;
}

/* Each entry of `defaults` is a key that mlx-lm reads, with what it assumes if that is absent. */
static bool put_missing(struct spelling *spelling, const struct q_json *object,
                        const struct q_json *defaults, struct q_error *err) {
    const struct q_architecture *architecture = spelling->architecture;
    Q_JSON_EACH (entry, defaults) {
        if (has_key(object, entry->key)) continue;
        if (strcmp(entry->key, SCALING) == 0) {
            put_scaling(spelling, strcmp(entry->text, "required") == 0);
            continue;
        }
        const char *key = q_rewrite(q_json_get(architecture->rules, "setting_names"), entry->key,
                                    spelling->arena, err);
        if (!key) return false;
        const struct q_setting *setting = q_setting_named(&architecture->settings, key);
        if (setting && !q_same_value(setting->value, entry->text))
            put_value(spelling, entry->key, setting->value);
    }
    return true;
}

static bool put_config(struct spelling *spelling, const char *key, const struct q_json *object,
                       struct q_error *err) {
    const struct q_json *text_config = key ? NULL : q_json_get(object, "text_config");
    if (text_config && text_config->type != Q_JSON_OBJECT) text_config = NULL;
    q_put_object(&spelling->writer, key);
    /* transformers ties by the whole model's setting, and mlx-lm by the language model's. */
    const struct q_setting *tied = q_setting_named(&spelling->architecture->settings, TIED);
    Q_JSON_EACH (member, object) {
        if (key && tied && strcmp(member->key, TIED) == 0)
            put_value(spelling, TIED, tied->value);
        else if (member != text_config)
            q_put_tree(&spelling->writer, member->key, member);
        else if (!put_config(spelling, member->key, member, err))
            return false;
    }
    const char *section = text_config ? "top_settings" : "settings";
    if (!put_missing(spelling, object, q_target_rules(spelling->architecture, "mlx", section), err))
        return false;
    q_put_end(&spelling->writer);
    return q_buffer_ok(&spelling->writer.text, err);
}

const struct q_json *q_config_for_mlx(const struct q_architecture *architecture,
                                      struct q_arena *arena, struct q_error *err) {
    struct spelling spelling = {.architecture = architecture, .arena = arena};
    const struct q_json *config = NULL;
    q_writer_open(&spelling.writer);
    if (put_config(&spelling, NULL, architecture->config, err))
        config =
            q_json_parse_python(spelling.writer.text.data, spelling.writer.text.length, arena, err);
    q_writer_close(&spelling.writer);
    return config;
}

const char *q_setting_beyond_mlx(const struct q_architecture *architecture) {
    const struct q_settings *settings = &architecture->settings;
    Q_JSON_EACH (entry, q_target_rules(architecture, "mlx", "assumes")) {
        const struct q_setting *setting = q_setting_named(settings, entry->key);
        if (!setting || !setting->is_given) continue;
        const bool differs = *entry->text == '='
                                 ? fabs(q_settings_evaluate(settings, entry->key) -
                                        q_settings_evaluate(settings, entry->text + 1)) > 0
                                 : !q_same_value(setting->value, entry->text);
        if (differs) return entry->key;
    }
    return NULL;
}
