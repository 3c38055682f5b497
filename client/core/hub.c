#include "client/core/hub.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "client/core/hub_cache.h"
#include "common/file.h"
#include "common/numbers.h"
#include "common/path.h"

#define SCHEME "hf://"

enum { LONGEST_REF = 1 << 20 };

struct hub_name {
    const char *repository; /* ORG/NAME, or NAME */
    const char *revision;   /* NULL for the default */
    const char *path;       /* in the repository; empty for all of it */
};

bool is_hub_name(const char *word) {
    return q_starts_with(word, SCHEME);
}

static bool is_plain_name(const char *name) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./";
    return *name && *name != '/' && !name[strspn(name, allowed)] && !strstr(name, "..");
}

static bool starts_with_part(const char *text, const char *part) {
    return q_starts_with(text, part) && (!text[strlen(part)] || text[strlen(part)] == '/');
}

static bool refuse_other_types(const char *word, const char *text, struct q_error *err) {
    static const char *const types[] = {"datasets", "spaces", "kernels", "buckets"};
    for (size_t i = 0; i < Q_COUNT(types); i++)
        if (starts_with_part(text, types[i]))
            return q_fail(err, Q_INVALID,
                          "%s: only models are looked up, and not %s; download the files, and "
                          "give their path",
                          word, types[i]);
    return true;
}

/* The length of the first `count` parts of a path. */
static size_t span_parts(const char *path, int count) {
    size_t length = strcspn(path, "/");
    for (int part = 1; part < count && path[length]; part++)
        length += 1 + strcspn(path + length + 1, "/");
    return length;
}

/* Ends `text` after `length` bytes, and gives what follows the separator there. */
static char *cut(char *text, size_t length) {
    if (!text[length]) return text + length;
    text[length] = '\0';
    return text + length + 1;
}

static void decode_percents(char *text) {
    char *out = text;
    for (const char *in = text; *in; in++) {
        const bool is_escape = *in == '%' && isxdigit((unsigned char)in[1]) &&
                               isxdigit((unsigned char)in[2]) && !q_starts_with(in, "%00");
        if (is_escape) {
            const char digits[] = {in[1], in[2], '\0'};
            *out++ = (char)strtol(digits, NULL, 16);
            in += 2;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
}

/* A slash ends a revision, except in the Hub's own refs. Any other is written as %2F. */
static void parse_revision(char *text, struct hub_name *name) {
    const bool is_hub_ref = q_starts_with(text, "refs/pr/") || q_starts_with(text, "refs/convert/");
    name->path = cut(text, span_parts(text, is_hub_ref ? 3 : 1));
    decode_percents(text);
    name->revision = text;
}

static bool stays_inside(const char *path) {
    return !starts_with_part(path, "..") && !strstr(path, "/../") && !q_has_suffix(path, "/..");
}

static bool parse_name(const char *word, struct hub_name *name, struct q_arena *arena,
                       struct q_error *err) {
    char *text = q_arena_printf(arena, err, "%s", word + strlen(SCHEME));
    if (!text) return false;
    if (!refuse_other_types(word, text, err)) return false;
    if (q_has_suffix(text, "/")) text[strlen(text) - 1] = '\0';
    if (starts_with_part(text, "models")) text = cut(text, strlen("models"));
    /* An @ further on belongs to a file's name. */
    const size_t length = q_min(span_parts(text, 2), strcspn(text, "@"));
    const bool has_revision = text[length] == '@';
    char *rest = cut(text, length);
    *name = (struct hub_name){.repository = text, .path = rest};
    if (has_revision) parse_revision(rest, name);
    const bool is_sound = is_plain_name(text) && stays_inside(name->path) &&
                          (!has_revision || is_plain_name(name->revision));
    return is_sound ||
           q_fail(err, Q_INVALID,
                  "%s: write hf://ORG/NAME, which @REVISION and then /FILE may follow", word);
}

static const char *repository_directory(const char *cache, const char *repository,
                                        struct q_arena *arena, struct q_error *err) {
    const char *slash = strchr(repository, '/');
    if (!slash) return q_arena_printf(arena, err, "%s/models--%s", cache, repository);
    return q_arena_printf(arena, err, "%s/models--%.*s--%s", cache, (int)(slash - repository),
                          repository, slash + 1);
}

/* A branch or tag is a file in refs/ that holds a commit. Any other revision is a commit itself. */
static const char *commit_of(const char *directory, const char *revision, struct q_arena *arena,
                             struct q_error *err) {
    const char *ref = q_arena_printf(arena, err, "%s/refs/%s", directory, revision);
    if (!ref) return NULL;
    enum q_path_type type;
    if (!q_path_probe(ref, &type, err)) return NULL;
    if (type != Q_PATH_OTHER) return revision;
    size_t size;
    char *commit = q_file_load(ref, LONGEST_REF, arena, &size, err);
    if (!commit) return NULL;
    commit[strcspn(commit, " \r\n")] = '\0';
    return is_plain_name(commit) ? commit : revision;
}

/* A branch such as @fix/rope may also be written with its slash, if the cache has it. */
static bool take_path_as_branch(struct hub_name *name, const char *directory, struct q_arena *arena,
                                struct q_error *err) {
    if (!name->revision || !is_plain_name(name->path)) return true;
    const char *branch = q_path_join(arena, name->revision, name->path, err);
    if (!branch) return false;
    const char *commit = commit_of(directory, branch, arena, err);
    if (!commit) return false;
    if (commit == branch) return true;
    name->revision = branch;
    name->path = "";
    return true;
}

static void explain_absence(const char *word, const struct hub_name *name, const char *cache,
                            struct q_error *err) {
    struct q_buffer options = {0};
    if (name->revision) q_buffer_printf(&options, " --revision %s", name->revision);
    /* A pattern, as the path may be a folder. */
    if (is_plain_name(name->path)) q_buffer_printf(&options, " --include '%s*'", name->path);
    q_error_set(err, Q_NOT_FOUND, "%s is not in %s; download it with: hf download %s%s", word,
                cache, name->repository, q_buffer_text(&options));
    q_buffer_free(&options);
}

const char *find_in_hub_cache(const char *word, struct q_arena *arena, struct q_error *err) {
    struct hub_name name;
    if (!parse_name(word, &name, arena, err)) return NULL;
    const char *cache = hub_cache_directory(arena, err);
    if (!cache) return NULL;
    const char *directory = repository_directory(cache, name.repository, arena, err);
    if (!directory) return NULL;
    if (!take_path_as_branch(&name, directory, arena, err)) return NULL;
    const char *commit = commit_of(directory, name.revision ? name.revision : "main", arena, err);
    if (!commit) return NULL;
    const char *path =
        q_arena_printf(arena, err, "%s/snapshots/%s/%s", directory, commit, name.path);
    if (!path) return NULL;
    enum q_path_type type;
    if (!q_path_probe(path, &type, err)) return NULL;
    if (type != Q_PATH_ABSENT) return path;
    explain_absence(word, &name, cache, err);
    return NULL;
}
