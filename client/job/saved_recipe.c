#include "client/job/saved_recipe.h"

#include <string.h>

#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/core/save.h"
#include "common/path.h"

/* JSON's quoted text is YAML's too. */
static void add_setting(struct q_buffer *out, const struct q_json *setting) {
    struct q_writer value;
    q_writer_open(&value);
    q_put_tree(&value, NULL, setting);
    q_buffer_printf(out, "%s: %s", setting->key, q_buffer_text(&value.text));
    out->failed |= value.text.failed;
    q_writer_close(&value);
}

static void add_recipe(struct q_buffer *out, const struct q_json *recipe) {
    Q_JSON_EACH (setting, recipe) {
        if (strcmp(setting->key, "rules") == 0) continue;
        add_setting(out, setting);
        q_buffer_add_text(out, "\n");
    }
    const struct q_json *rules = q_json_get(recipe, "rules");
    if (q_json_first(rules)) q_buffer_add_text(out, "rules:\n");
    Q_JSON_EACH (rule, rules) {
        Q_JSON_EACH (setting, rule) {
            q_buffer_add_text(out, setting == rule->first ? "  - {" : ", ");
            add_setting(out, setting);
        }
        q_buffer_add_text(out, "}\n");
    }
}

void save_recipe(struct client *client, const struct q_json *recipe) {
    const char *path = option_path(client, "save_recipe");
    if (!recipe)
        client_fail_with(
            client, Q_INVALID,
            "--save-recipe needs a choice to save; give --codec gguf or mlx, and --size");
    if (!has_option(client, "force") && probe_path(client, path) != Q_PATH_ABSENT)
        client_fail_with(client, Q_OUTPUT_EXISTS, "%s exists; name another file, or add --force",
                         path);
    struct q_buffer text = {0};
    add_recipe(&text, recipe);
    const bool saved = save_file(client, path, &text);
    q_buffer_free(&text);
    if (!saved) client_fail(client);
}
