#include "common/options.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/numbers.h"
#include "common/suggestion.h"

const struct q_option q_options[] = {
#define Q_OPTION(id, ...) {.name = #id, __VA_ARGS__},
#include "common/command_table.h"
};

const size_t q_option_count = Q_COUNT(q_options);

bool q_next_name(const char **list, struct q_label *name) {
    if (!*list || !**list) return false;
    const size_t length = strcspn(*list, ", ");
    snprintf(name->text, sizeof name->text, "%.*s", (int)length, *list);
    *list += length;
    *list += strspn(*list, ", ");
    return true;
}

const struct q_option *q_option_named(const char *name, enum q_option_place place) {
    Q_EACH_OPTION (option)
        if ((option->places & place) && strcmp(option->name, name) == 0) return option;
    return NULL;
}

bool q_option_applies(const struct q_option *option, const struct q_command *command,
                      enum q_option_place place) {
    if (!(option->places & place)) return false;
    if (option->group == Q_EVERY_COMMAND) return true;
    if (!command) return false;
    if (option->group == Q_EVERY_JOB && command->submits) return true;
    if (option->group == Q_JOBS_IN_PARTS && command->runs_in_parts) return true;
    struct q_label name;
    for (const char *rest = option->commands; q_next_name(&rest, &name);)
        if (strcmp(name.text, q_command_kind(command)) == 0) return true;
    return false;
}

struct q_label q_option_flag(const struct q_option *option) {
    struct q_label flag;
    snprintf(flag.text, sizeof flag.text, "--%s", option->name);
    for (char *letter = flag.text; *letter; letter++)
        if (*letter == '_') *letter = '-';
    return flag;
}

enum q_field_type q_option_field_type(const struct q_option *option) {
    switch (option->type) {
    case Q_OPTION_FLAG: return Q_FIELD_FLAG;
    case Q_OPTION_INTEGER:
    case Q_OPTION_SIZE: return Q_FIELD_INTEGER;
    case Q_OPTION_REAL: return Q_FIELD_REAL;
    case Q_OPTION_TEXTS: return Q_FIELD_TEXTS;
    case Q_OPTION_RULES:
    case Q_OPTION_NAME_MAP: return Q_FIELD_OBJECTS;
    case Q_OPTION_ARCHITECTURE: return Q_FIELD_OBJECT;
    case Q_OPTION_TEXT:
    case Q_OPTION_PATH:
    case Q_OPTION_MODEL:
    case Q_OPTION_RECIPE: break;
    }
    return Q_FIELD_TEXT;
}

bool q_option_has_range(const struct q_option *option) {
    return option->least < option->most;
}

static void suggest_choice(const struct q_option *option, const char *value, struct q_error *err) {
    struct q_nearest nearest = {.typed = value};
    struct q_label choice, best;
    for (const char *rest = option->choices; q_next_name(&rest, &choice);) {
        q_nearest_offer(&nearest, choice.text);
        if (nearest.best != choice.text) continue;
        best = choice;
        nearest.best = best.text;
    }
    if (q_suggestion(&nearest)) q_error_suffix(err, "the nearest is %s", nearest.best);
}

bool q_option_choose(const struct q_option *option, const char *value, size_t *index,
                     struct q_error *err) {
    struct q_label choice;
    *index = 0;
    for (const char *rest = option->choices; q_next_name(&rest, &choice); ++*index)
        if (strcasecmp(value, choice.text) == 0) return true;
    q_error_set(err, Q_INVALID, "there is no %s \"%.200s\"", option->name, value);
    suggest_choice(option, value, err);
    q_error_suffix(err, "use one of: %s", option->choices);
    if (option->remedy) q_error_suffix(err, "%s", option->remedy);
    return false;
}

bool q_check_job_path(const char *path, struct q_error *err) {
    if (strlen(path) >= PATH_MAX) return q_fail(err, Q_LIMIT, "%.200s...: path too long", path);
    return *path == '/' || q_fail(err, Q_INVALID, "\"%s\" must be an absolute path", path);
}

static bool check_range(const struct q_option *option, double value, struct q_error *err) {
    if (value >= option->least && value <= option->most) return true;
    if (isinf(option->most))
        return q_fail(err, Q_INVALID, "%s is %g, but must be %g or more", option->name, value,
                      option->least);
    return q_fail(err, Q_INVALID, "%s is %g, but must be from %g to %g", option->name, value,
                  option->least, option->most);
}

static bool check_value(const struct q_option *option, const struct q_json *object,
                        struct q_error *err) {
    const char *text = q_json_text(object, option->name, NULL);
    size_t index;
    if (!text) return true;
    if (option->type == Q_OPTION_PATH || option->type == Q_OPTION_MODEL)
        return q_check_job_path(text, err);
    if (option->choices) return q_option_choose(option, text, &index, err);
    if (q_option_has_range(option))
        return check_range(option, q_json_real(object, option->name, NAN), err);
    return true;
}

bool q_options_check(const struct q_json *object, const struct q_command *command,
                     enum q_option_place place, struct q_error *err) {
    struct q_field fields[Q_COUNT(q_options) + 1] = {0};
    size_t count = 0;
    Q_EACH_OPTION (option) {
        if (!q_option_applies(option, command, place)) continue;
        fields[count++] = (struct q_field){.name = option->name,
                                           .type = q_option_field_type(option),
                                           .required = option->required};
    }
    if (!q_json_check(object, fields, err)) return false;

    Q_EACH_OPTION (option) {
        if (!q_option_applies(option, command, place)) continue;
        if (!check_value(option, object, err)) return false;
    }
    return true;
}
