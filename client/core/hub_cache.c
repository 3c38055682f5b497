#include "client/core/hub_cache.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/endpoint.h"
#include "common/path_text.h"

/* As Python's os.path.expanduser: ~ or ~USER at the start. An unknown user stays as written. */
static const char *expand_home(const char *path, struct q_arena *arena, struct q_error *err) {
    if (*path != '~') return path;
    const size_t length = strcspn(path, "/");
    const char *name = q_arena_copy(arena, path + 1, length - 1, err);
    if (!name) return NULL;
    const char *home = *name ? NULL : q_environment("HOME");
    if (!home) {
        const struct passwd *user = *name ? getpwnam(name) : getpwuid(getuid());
        if (!user) return path;
        home = user->pw_dir;
    }
    return q_arena_printf(arena, err, "%s%s", home, path + length);
}

/* Finds the name in a $NAME or ${NAME} at the start of `text`, and gives the whole one's length.
 * That is 0 if there is none. */
static size_t match_variable(const char *text, const char **name, size_t *name_length) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    if (*text != '$') return 0;
    if (text[1] == '{') {
        *name = text + 2;
        *name_length = strcspn(*name, "}");
        return (*name)[*name_length] ? *name_length + 3 : 0;
    }
    *name = text + 1;
    *name_length = strspn(*name, letters);
    return *name_length ? *name_length + 1 : 0;
}

/* As os.path.expandvars. A variable that is not set stays as written. */
static const char *expand_variables(const char *path, struct q_arena *arena, struct q_error *err) {
    for (size_t at = 0; path[at];) {
        const char *start;
        size_t name_length;
        const size_t length = match_variable(path + at, &start, &name_length);
        if (!length) {
            at++;
            continue;
        }
        const char *name = q_arena_copy(arena, start, name_length, err);
        if (!name) return NULL;
        const char *value = getenv(name);
        if (value) {
            path = q_arena_printf(arena, err, "%.*s%s%s", (int)at, path, value, path + at + length);
            if (!path) return NULL;
        }
        at += value ? strlen(value) : length;
    }
    return path;
}

static const char *expand(const char *path, struct q_arena *arena, struct q_error *err) {
    path = expand_home(path, arena, err);
    return path ? expand_variables(path, arena, err) : NULL;
}

static const char *hub_home(struct q_arena *arena, struct q_error *err) {
    const char *home = q_environment("HF_HOME");
    if (home) return expand(home, arena, err);
    const char *caches = q_environment("XDG_CACHE_HOME");
    home = q_path_join(arena, caches ? caches : "~/.cache", "huggingface", err);
    return home ? expand(home, arena, err) : NULL;
}

const char *hub_cache_directory(struct q_arena *arena, struct q_error *err) {
    const char *cache = q_environment("HF_HUB_CACHE");
    if (!cache) cache = q_environment("HUGGINGFACE_HUB_CACHE");
    if (cache) return expand(cache, arena, err);
    const char *home = hub_home(arena, err);
    if (!home) return NULL;
    /* huggingface_hub expands this a second time too. */
    cache = q_path_join(arena, home, "hub", err);
    return cache ? expand(cache, arena, err) : NULL;
}
