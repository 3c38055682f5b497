#include "client/core/paths.h"

#include <string.h>

#include "client/core/given.h"
#include "client/core/hub.h"

const char *plain_path(struct client *client, const char *word) {
    if (!*word || is_hub_name(word))
        client_fail_with(client, Q_INVALID, "\"%s\" is not a path; name a file or directory", word);
    const char *path = must(client, q_path_absolute(&client->arena, word, &client->err));
    if (!q_is_utf8(path))
        client_fail_with(client, Q_UNSUPPORTED, "%s: the path is not UTF-8; rename it", path);
    return path;
}

/* Other programs take a URL, or a bare ORG/NAME. */
static void check_not_meant_for_hub(struct client *client, const char *word, const char *path) {
    struct q_error ignored;
    enum q_path_type type;
    if (*word == '/' || !q_path_probe(path, &type, &ignored) || type != Q_PATH_ABSENT) return;
    if (strstr(word, "://"))
        client_fail_with(client, Q_NOT_FOUND,
                         "%s: qctl downloads nothing; run `hf download ORG/NAME`, and then name "
                         "the model as hf://ORG/NAME",
                         word);
    const char *hub_name = client_printf(client, "hf://%s", word);
    if (find_in_hub_cache(hub_name, &client->arena, &ignored))
        client_fail_with(client, Q_NOT_FOUND,
                         "%s: No such file or directory; for the model in your Hugging Face cache, "
                         "write %s",
                         path, hub_name);
}

const char *model_path(struct client *client, const char *word) {
    if (!is_hub_name(word)) {
        const char *path = plain_path(client, word);
        check_not_meant_for_hub(client, word, path);
        return path;
    }
    return plain_path(client, must(client, find_in_hub_cache(word, &client->arena, &client->err)));
}

const char *absolute_value(struct client *client, const struct q_option *option,
                           const char *value) {
    switch (option->type) {
    case Q_OPTION_MODEL: return model_path(client, value);
    case Q_OPTION_PATH:
    case Q_OPTION_RECIPE:
    case Q_OPTION_ARCHITECTURE:
    case Q_OPTION_NAME_MAP: return plain_path(client, value);
    default: return value;
    }
}

const char *option_path(struct client *client, const char *name) {
    const char *value = option_value(client, name);
    return value ? absolute_value(client, q_option_named(name, Q_ON_COMMAND_LINE), value) : NULL;
}

enum q_path_type probe_path(struct client *client, const char *path) {
    enum q_path_type type;
    if (!q_path_probe(path, &type, &client->err)) client_fail(client);
    return type;
}
