#include "client/batch/step.h"

#include <string.h>

#include "client/job/params.h"
#include "client/job/yaml_file.h"
#include "common/numbers.h"

static const char *const own_keys[] = {"model", "name", "after"};

void refuse_repeated_key(struct client *client, const char *file, const struct q_json *mapping,
                         const struct q_json *entry, const char *key) {
    for (const struct q_json *first = mapping->first; first != entry; first = first->next)
        if (q_spells(first->key, key))
            refuse_at(client, file, entry, "%s is also set on line %u; keep one", key, first->line);
}

struct values read_values(struct client *client, const char *file, const struct q_json *entry) {
    const bool is_list = entry->type == Q_JSON_ARRAY;
    const struct values values = {.first = is_list ? entry->first : entry,
                                  .count = is_list ? entry->count : 1};
    if (!values.count || entry->type == Q_JSON_NULL)
        refuse_at(client, file, entry, "%.200s has no value; give one, or leave it out",
                  entry->key);
    EACH_VALUE (value, values)
        if (value->type != Q_JSON_STRING || !*value->text)
            refuse_at(client, file, value,
                      "%.200s takes a value or a list of values; quote one that starts with {",
                      entry->key);
    return values;
}

/* `set: {general.name: Mine}` stands for `set: [general.name=Mine]`. */
static struct values read_pairs(struct client *client, const char *file,
                                const struct q_json *mapping) {
    struct q_json *pairs =
        must(client, q_arena_alloc(&client->arena, mapping->count, sizeof *pairs, &client->err));
    size_t count = 0;
    Q_JSON_EACH (entry, mapping) {
        if (entry->type != Q_JSON_STRING)
            refuse_at(client, file, entry, "%.200s takes one value", entry->key);
        pairs[count] = *entry;
        pairs[count].text = client_printf(client, "%s=%s", entry->key, entry->text);
        pairs[count].next = entry->next ? &pairs[count + 1] : NULL;
        count++;
    }
    return (struct values){.first = pairs, .count = count};
}

static const struct q_command *command_spelt(const char *key) {
    Q_EACH_COMMAND (command)
        if ((command->is_job_kind || command->kind) && q_spells(key, command->name)) return command;
    return NULL;
}

static const struct q_json *find_command(struct client *client, const char *file,
                                         const struct q_json *node, const struct q_command **kind) {
    const struct q_json *found = NULL;
    Q_JSON_EACH (entry, node->type == Q_JSON_OBJECT ? node : NULL) {
        const struct q_command *named = command_spelt(entry->key);
        if (!named) continue;
        if (found)
            refuse_at(client, file, entry, "this step has both %s and %s; start each with a `- `",
                      found->key, entry->key);
        found = entry;
        *kind = named;
    }
    if (found) return found;
    struct q_nearest nearest = {.typed = node->first && node->first->key ? node->first->key : ""};
    Q_EACH_COMMAND (command)
        if (command->is_job_kind || command->kind) q_nearest_offer(&nearest, command->name);
    refuse_at(client, file, node,
              "a step needs a command and its path, as in `- %s: PATH`; see `qctl batch --help`",
              nearest.best);
}

static bool is_for_step(const struct q_option *option, const struct q_command *kind) {
    return q_option_applies(option, kind, Q_ON_COMMAND_LINE) &&
           (is_for_job(option) || strcmp(option->name, "priority") == 0);
}

static const struct q_option *option_spelt(struct client *client, const char *file,
                                           const struct q_command *kind,
                                           const struct q_json *entry) {
    struct q_nearest nearest = {.typed = entry->key};
    Q_EACH_OPTION (option) {
        if (!is_for_step(option, kind)) continue;
        if (q_spells(entry->key, option->name)) return option;
        q_nearest_offer(&nearest, option->name);
    }
    Q_EACH_OPTION (option)
        if ((option->places & Q_ON_COMMAND_LINE) && q_spells(entry->key, option->name))
            refuse_at(client, file, entry, "a step of %s does not take %s; leave it out",
                      kind->name, option->name);
    for (size_t i = 0; i < Q_COUNT(own_keys); i++)
        q_nearest_offer(&nearest, own_keys[i]);
    refuse_at(client, file, entry, "unknown key \"%.200s\"; did you mean \"%s\"?", entry->key,
              nearest.best);
}

static void read_setting(struct client *client, const char *file, const struct q_json *entry,
                         struct step *step) {
    const struct q_option *option = option_spelt(client, file, step->kind, entry);
    refuse_repeated_key(client, file, step->node, entry, option->name);
    const bool has_pairs = option->metavar && strcmp(option->metavar, "KEY=VALUE") == 0 &&
                           entry->type == Q_JSON_OBJECT && entry->count;
    step->settings[step->setting_count++] = (struct setting){
        .option = option, .values = (has_pairs ? read_pairs : read_values)(client, file, entry)};
}

static void read_entry(struct client *client, const char *file, const struct q_json *entry,
                       struct step *step) {
    for (size_t i = 0; i < Q_COUNT(own_keys); i++)
        if (q_spells(entry->key, own_keys[i]))
            refuse_repeated_key(client, file, step->node, entry, own_keys[i]);
    if (q_spells(entry->key, "model")) {
        step->models = read_values(client, file, entry);
    } else if (q_spells(entry->key, "after")) {
        step->after = read_values(client, file, entry);
    } else if (q_spells(entry->key, "name")) {
        const struct values names = read_values(client, file, entry);
        if (names.count > 1) refuse_at(client, file, entry, "a step has one name");
        step->name = names.first->text;
    } else {
        read_setting(client, file, entry, step);
    }
}

static bool means_all(const struct q_json *command) {
    return command->type == Q_JSON_NULL ||
           (command->type == Q_JSON_STRING && q_spells(command->text, "all"));
}

struct step read_step(struct client *client, const char *file, const struct q_json *node) {
    struct step step = {.node = node};
    const struct q_json *command = find_command(client, file, node, &step.kind);
    if (step.kind->writes && command->type == Q_JSON_NULL)
        refuse_at(client, file, command, "name what this step writes, as in `%s: OUTPUT`",
                  step.kind->name);
    if (step.kind->writes || !means_all(command)) step.paths = read_values(client, file, command);
    step.settings = must(
        client, q_arena_alloc(&client->arena, node->count, sizeof *step.settings, &client->err));
    Q_JSON_EACH (entry, node)
        if (entry != command) read_entry(client, file, entry, &step);
    return step;
}
