#include "client/batch/names.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "client/core/hub.h"
#include "client/core/paths.h"
#include "common/numbers.h"

static const char KEY_LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-";

bool takes_path(const struct q_option *option) {
    return option->type == Q_OPTION_PATH || option->type == Q_OPTION_MODEL ||
           option->type == Q_OPTION_RECIPE || option->type == Q_OPTION_NAME_MAP ||
           option->type == Q_OPTION_ARCHITECTURE;
}

const char *short_name(struct client *client, const char *path) {
    /* A dot is no sign of a suffix: folders have names such as Llama-3.2-1B. */
    static const char *const suffixes[] = {".qz",  ".safetensors", ".gguf", ".bin", ".pt",   ".pth",
                                           ".hct", ".yaml",        ".yml",  ".txt", ".jsonl"};
    char *copy = client_printf(client, "%.*s",
                               (int)(is_hub_name(path) ? strcspn(path, "@") : strlen(path)), path);
    for (size_t i = 0; i < Q_COUNT(suffixes); i++)
        if (q_has_suffix(copy, suffixes[i])) copy[strlen(copy) - strlen(suffixes[i])] = '\0';
    return q_path_name(copy);
}

static const char *value_of(struct client *client, const struct batch_job *job, const char *key) {
    if (q_spells(key, "model") && job->model) return job->model;
    for (const struct given_option *given = job->given; given < job->given + job->given_count;
         given++) {
        if (!q_spells(key, given->option->name)) continue;
        return takes_path(given->option) ? short_name(client, given->value) : given->value;
    }
    client_fail_with(client, Q_INVALID, "{%s} stands for nothing, as this step sets no %s", key,
                     key);
}

static char *in_capitals(struct client *client, const char *text) {
    char *copy = client_printf(client, "%s", text);
    for (char *letter = copy; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return copy;
}

const char *fill_placeholders(struct client *client, const struct batch_job *job,
                              const char *text) {
    if (strlen(text) >= PATH_MAX)
        client_fail_with(client, Q_LIMIT, "%.200s...: path too long", text);
    const char *filled = "";
    for (const char *open = strchr(text, '{'); open; open = strchr(open + 1, '{')) {
        const size_t length = strspn(open + 1, KEY_LETTERS);
        if (!length || open[length + 1] != '}') continue;
        const char *key = client_printf(client, "%.*s", (int)length, open + 1);
        const char *value = value_of(client, job, key);
        if (strcmp(key, in_capitals(client, key)) == 0) value = in_capitals(client, value);
        filled = client_printf(client, "%s%.*s%s", filled, (int)(open - text), text, value);
        if (strlen(filled) >= PATH_MAX)
            client_fail_with(client, Q_LIMIT, "%.200s...: path too long", filled);
        text = open + length + 2;
    }
    return client_printf(client, "%s%s", filled, text);
}

/* So that `./out//a` and `out/a` are one output. */
static const char *without_empty_parts(struct client *client, const char *path) {
    char *tidy = client_printf(client, "%s", path), *end = tidy;
    while (*path) {
        const size_t length = 1 + strcspn(path + 1, "/");
        const bool is_empty = length == 1 || (length == 2 && path[1] == '.');
        if (!is_empty) end = (char *)memcpy(end, path, length) + length;
        path += length;
    }
    *end = '\0';
    return *tidy ? tidy : "/";
}

const char *locate_path(struct client *client, const struct batch *batch, const char *text) {
    if (is_hub_name(text)) return text;
    const char *home = getenv("HOME");
    if (home && q_starts_with(text, "~/"))
        text = client_printf(client, "%s%s", home, text + 1);
    else if (*text != '/')
        text = client_printf(client, "%.*s%s", (int)(q_path_name(batch->path) - batch->path),
                             batch->path, text);
    return without_empty_parts(client, plain_path(client, text));
}
