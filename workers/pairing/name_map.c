#include "workers/pairing/name_map.h"

#include <string.h>

#include "lib/model/views.h"
#include "workers/plan/patterns.h"

enum { MOST_STARS = 8 };

static size_t stars_in(const char *pattern) {
    size_t count = 0;
    for (; *pattern; pattern++)
        count += *pattern == '*';
    return count;
}

bool q_name_map_check(const struct q_json *map, struct q_error *err) {
    static const struct q_field fields[] = {
        {.name = "reference", .type = Q_FIELD_TEXT, .required = true},
        {.name = "candidate", .type = Q_FIELD_TEXT, .required = true},
        {.name = "transpose", .type = Q_FIELD_FLAG},
        {0}};
    Q_JSON_EACH (rule, map) {
        if (!q_json_check(rule, fields, err)) return q_fail_in(err, "a rule of the map");
        const char *from = q_json_text(rule, "reference", ""),
                   *to = q_json_text(rule, "candidate", "");
        if (stars_in(from) != stars_in(to) || stars_in(from) > MOST_STARS)
            return q_fail(
                err, Q_INVALID,
                "the map's \"%.300s\" and \"%.300s\" need as many * as each other, and %d at most",
                from, to, MOST_STARS);
    }
    return true;
}

/* Each * takes as little as it can, and the last takes the rest, so nothing is tried twice. */
static bool translate(const char *name, const char *from, const char *to, struct q_buffer *out) {
    size_t literal = strcspn(from, "*");
    if (strncmp(name, from, literal) != 0) return false;
    for (;;) {
        q_buffer_add(out, to, strcspn(to, "*"));
        name += literal;
        from += literal;
        if (!*from) return !*name;
        to += strcspn(to, "*") + 1;
        from++;
        literal = strcspn(from, "*");
        const size_t left = strlen(name);
        const char *end = from[literal]     ? memmem(name, left, from, literal)
                          : left >= literal ? name + left - literal
                                            : NULL;
        if (!end || memcmp(end, from, literal) != 0) return false;
        q_buffer_add(out, name, (size_t)(end - name));
        name = end;
    }
}

struct mapping {
    const struct q_model *reference, *candidate;
    bool *settled; /* by the reference's `by_name`: the first rule that finds a tensor wins */
    struct choice {
        const char *name;
        bool transpose;
    } * choices; /* by the candidate's */
    struct q_buffer name;
    struct q_patterns rules;
    struct q_buffer *holders; /* for each key of those, the places in `by_name` that hold it */
    size_t place;             /* the one that is being listed */
};

static void add_holder(void *context, size_t key) {
    struct mapping *mapping = context;
    struct q_buffer *holders = &mapping->holders[key];
    const size_t *places = (const size_t *)holders->data, count = holders->length / sizeof *places;
    if (count && places[count - 1] == mapping->place) return;
    q_buffer_add(holders, &mapping->place, sizeof mapping->place);
}

static bool list_holders(struct mapping *mapping, struct q_error *err) {
    const struct q_model *reference = mapping->reference;
    mapping->holders = q_alloc(mapping->rules.key_count, sizeof *mapping->holders, err);
    if (!mapping->holders) return false;
    for (; mapping->place < reference->tensor_count; mapping->place++)
        q_patterns_visit_keys(&mapping->rules, reference->by_name[mapping->place]->name, add_holder,
                              mapping);
    return true;
}

static bool follow_rule(struct mapping *mapping, const struct q_pattern *pattern,
                        struct q_error *err) {
    const struct q_model *reference = mapping->reference;
    const struct q_json *rule = pattern->entry;
    const char *from = pattern->text, *to = q_json_text(rule, "candidate", "");
    const struct q_buffer *holders = &mapping->holders[pattern->key];
    if (!q_buffer_ok(holders, err)) return false;
    size_t matched = 0;
    for (size_t i = 0; i < holders->length / sizeof(size_t); i++) {
        const size_t r = ((const size_t *)holders->data)[i];
        q_buffer_clear(&mapping->name);
        if (!translate(reference->by_name[r]->name, from, to, &mapping->name)) continue;
        if (!q_buffer_ok(&mapping->name, err)) return false;
        matched++;
        size_t found;
        size_t c = q_model_find(mapping->candidate, q_buffer_text(&mapping->name), &found);
        while (found && mapping->choices[c].name) {
            c++;
            found--;
        }
        if (!found || mapping->settled[r]) continue;
        mapping->choices[c] = (struct choice){.name = reference->by_name[r]->name,
                                              .transpose = q_json_flag(rule, "transpose")};
        mapping->settled[r] = true;
    }
    return matched || q_fail(err, Q_NO_MATCH,
                             "%s: no tensor matches the map's \"%.300s\"; the reference's name "
                             "goes on the left, and `qctl inspect` lists the names",
                             reference->path, from);
}

static bool rename_chosen(const struct mapping *mapping, struct q_model *candidate,
                          struct q_error *err) {
    /* A tensor that merely has a name which a rule gave to another must make way. */
    for (size_t c = 0; c < candidate->tensor_count; c++) {
        struct q_tensor *tensor = q_model_edit(candidate, candidate->by_name[c]);
        const char *name = mapping->choices[c].name;
        size_t count;
        const size_t r = q_model_find(mapping->reference, tensor->name, &count);
        if (!name && count == 1 && mapping->settled[r]) {
            name = q_arena_printf(&candidate->arena, err, "%s (unmapped)", tensor->name);
            if (!name) return false;
        }
        if (mapping->choices[c].transpose && !q_tensor_transpose(tensor, &candidate->arena, err))
            return false;
        if (name) q_tensor_rename(tensor, name);
    }
    return q_model_sort_names(candidate, err);
}

static bool apply(const struct q_json *map, struct mapping *mapping, struct q_model *candidate,
                  struct q_error *err) {
    mapping->settled = q_alloc(mapping->reference->tensor_count + 1, sizeof *mapping->settled, err);
    if (!mapping->settled) return false;
    mapping->choices = q_alloc(candidate->tensor_count + 1, sizeof *mapping->choices, err);
    if (!mapping->choices) return false;
    if (!q_patterns_index(&mapping->rules, map, "reference", &candidate->arena, err)) return false;
    if (!list_holders(mapping, err)) return false;
    for (size_t i = 0; i < mapping->rules.count; i++)
        if (!follow_rule(mapping, &mapping->rules.all[i], err)) return false;
    return rename_chosen(mapping, candidate, err);
}

bool q_name_map_apply(const struct q_json *map, const struct q_model *reference,
                      struct q_model *candidate, struct q_error *err) {
    if (!q_json_first(map)) return true;
    struct mapping mapping = {.reference = reference, .candidate = candidate};
    const bool ok = apply(map, &mapping, candidate, err);
    for (size_t key = 0; mapping.holders && key < mapping.rules.key_count; key++)
        q_buffer_free(&mapping.holders[key]);
    q_free(mapping.holders);
    q_free(mapping.settled);
    q_free(mapping.choices);
    q_buffer_free(&mapping.name);
    return ok;
}
