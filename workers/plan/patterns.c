#include "workers/plan/patterns.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "common/numbers.h"

struct q_pattern_key {
    const char *text; /* with no NUL at its end */
    size_t length;
    const struct q_pattern *first;
};

/* A run of literal text in a pattern. */
struct piece {
    struct q_pattern_key key;
    size_t pattern;
};

static void add_piece(struct q_buffer *pieces, const char *text, size_t length, size_t pattern) {
    const struct piece piece = {.key = {.text = text, .length = length}, .pattern = pattern};
    q_buffer_add(pieces, &piece, sizeof piece);
}

/* All from the first bracket or backslash to the last is passed over, so none is parsed here. A
 * pattern that has no literal text gets an empty piece. */
static void add_pieces(struct q_buffer *pieces, const char *text, size_t pattern) {
    static const char syntax[] = "[]\\";
    const size_t before = pieces->length;
    const char *after_syntax = text + strlen(text);
    while (after_syntax > text && !strchr(syntax, after_syntax[-1]))
        after_syntax--;
    for (const char *at = text; *at;) {
        const size_t length = strcspn(at, "*?[]\\");
        if (length) add_piece(pieces, at, length, pattern);
        at += length;
        if (*at) at = strchr(syntax, *at) ? after_syntax : at + 1;
    }
    if (pieces->length == before) add_piece(pieces, text, 0, pattern);
}

static int by_text(const void *left, const void *right) {
    const struct q_pattern_key *a = &((const struct piece *)left)->key,
                               *b = &((const struct piece *)right)->key;
    const int order = memcmp(a->text, b->text, q_min(a->length, b->length));
    return order ? order : q_order(a->length, b->length);
}

/* Makes a key of each distinct piece. A pattern takes the one that the fewest others share. */
static bool choose_keys(struct q_patterns *patterns, struct piece *pieces, size_t count,
                        struct q_arena *arena, struct q_error *err) {
    patterns->keys = q_arena_alloc(arena, count, sizeof *patterns->keys, err);
    if (!patterns->keys) return false;
    size_t *sharers = q_alloc(patterns->count, sizeof *sharers, err);
    if (!sharers) return false;
    qsort(pieces, count, sizeof *pieces, by_text);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && by_text(&pieces[first], &pieces[end]) == 0)
            end++;
        for (size_t i = first; i < end; i++) {
            const size_t number = pieces[i].pattern;
            if (sharers[number] && sharers[number] <= end - first) continue;
            sharers[number] = end - first;
            patterns->all[number].key = patterns->key_count;
        }
        patterns->keys[patterns->key_count++] = pieces[first].key;
    }
    q_free(sharers);
    for (size_t number = patterns->count; number-- > 0;) {
        struct q_pattern *pattern = &patterns->all[number];
        pattern->next = patterns->keys[pattern->key].first;
        patterns->keys[pattern->key].first = pattern;
    }
    return true;
}

bool q_patterns_index(struct q_patterns *patterns, const struct q_json *list, const char *member,
                      struct q_arena *arena, struct q_error *err) {
    *patterns = (struct q_patterns){0};
    if (!q_json_first(list)) return true;
    patterns->all = q_arena_alloc(arena, list->count, sizeof *patterns->all, err);
    if (!patterns->all) return false;
    struct q_buffer pieces = {0};
    Q_JSON_EACH (entry, list) {
        const char *text = member ? q_json_text(entry, member, "") : entry->text;
        add_pieces(&pieces, text, patterns->count);
        patterns->all[patterns->count++] = (struct q_pattern){.text = text, .entry = entry};
    }
    bool ok = q_buffer_ok(&pieces, err);
    const size_t count = pieces.length / sizeof(struct piece);
    if (ok && count) ok = choose_keys(patterns, (struct piece *)pieces.data, count, arena, err);
    q_buffer_free(&pieces);
    return ok;
}

/* The first key whose byte at `depth` is `least` or more. They all agree up to that byte. */
static size_t lower_bound(const struct q_pattern_key *keys, size_t low, size_t high, size_t depth,
                          unsigned least) {
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if ((uint8_t)keys[middle].text[depth] < least)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The sorted keys serve as a trie, which is walked from each place in the name. */
void q_patterns_visit_keys(const struct q_patterns *patterns, const char *name,
                           q_key_visitor *visit, void *context) {
    const struct q_pattern_key *keys = patterns->keys;
    if (!patterns->key_count) return;
    const bool has_empty_key = keys->length == 0;
    if (has_empty_key) visit(context, 0);
    for (; *name; name++) {
        size_t low = has_empty_key, high = patterns->key_count;
        for (size_t depth = 0; low < high && name[depth]; depth++) {
            const unsigned byte = (uint8_t)name[depth];
            low = lower_bound(keys, low, high, depth, byte);
            high = lower_bound(keys, low, high, depth, byte + 1);
            if (low == high || keys[low].length > depth + 1) continue;
            if (keys[low].first) visit(context, low);
            low++;
        }
    }
}

bool q_glob_matches(const char *pattern, const char *name) {
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

struct search {
    const struct q_patterns *patterns;
    const char *name;
    const struct q_pattern *first;
    bool *matched;
};

static void search_names(struct search *search, const struct q_tensor *tensor,
                         q_key_visitor *visit) {
    const char *const names[] = {tensor->name, tensor->stored_name};
    for (size_t i = 0; i < Q_COUNT(names) && names[i]; i++) {
        search->name = names[i];
        q_patterns_visit_keys(search->patterns, names[i], visit, search);
    }
}

static void find_first(void *context, size_t key) {
    struct search *search = context;
    const struct q_pattern *pattern = search->patterns->keys[key].first;
    for (; pattern && (!search->first || pattern < search->first); pattern = pattern->next)
        if (q_glob_matches(pattern->text, search->name)) search->first = pattern;
}

const struct q_json *q_patterns_find(const struct q_patterns *patterns,
                                     const struct q_tensor *tensor) {
    struct search search = {.patterns = patterns};
    search_names(&search, tensor, find_first);
    return search.first ? search.first->entry : NULL;
}

static void mark_all(void *context, size_t key) {
    const struct search *search = context;
    const struct q_pattern *pattern = search->patterns->keys[key].first;
    for (; pattern; pattern = pattern->next) {
        bool *matched = &search->matched[pattern - search->patterns->all];
        if (!*matched) *matched = q_glob_matches(pattern->text, search->name);
    }
}

void q_patterns_mark(const struct q_patterns *patterns, const struct q_tensor *tensor,
                     bool *matched) {
    struct search search = {.patterns = patterns};
    search.matched = matched;
    search_names(&search, tensor, mark_all);
}
