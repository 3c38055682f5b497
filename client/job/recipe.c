#include "client/job/recipe.h"

#include "client/core/given.h"
#include "client/job/yaml_file.h"
#include "common/numbers.h"
#include "common/yaml_tree.h"

struct recipe {
    struct client *client;
    const char *path;
    struct q_writer *out;
};

#define refuse(recipe, node, ...) refuse_at((recipe)->client, (recipe)->path, node, __VA_ARGS__)

static const struct q_option *option_of(const struct recipe *recipe, const struct q_json *entry,
                                        enum q_option_place place) {
    struct q_nearest nearest = {.typed = entry->key};
    Q_EACH_OPTION (option) {
        if (!q_option_applies(option, recipe->client->command, place)) continue;
        if (q_spells(entry->key, option->name)) return option;
        q_nearest_offer(&nearest, option->name);
    }
    refuse(recipe, entry, "unknown key \"%.200s\"; did you mean \"%s\"?", entry->key, nearest.best);
}

/* The first entry that sets the option, or NULL. */
static const struct q_json *entry_for(const struct q_json *mapping, const struct q_option *option) {
    Q_JSON_EACH (entry, mapping)
        if (q_spells(entry->key, option->name)) return entry;
    return NULL;
}

_Noreturn static void refuse_value(const struct recipe *recipe, const struct q_json *entry,
                                   const struct q_option *option, const char *wanted) {
    refuse(recipe, entry, "%s is \"%.200s\", but must be %s", option->name, entry->text, wanted);
}

static void put_scalar(const struct recipe *recipe, const struct q_json *entry,
                       const struct q_option *option) {
    bool truth;
    int64_t integer;
    double real;
    if (entry->type != Q_JSON_STRING) refuse(recipe, entry, "%s takes one value", option->name);
    switch (option->type) {
    case Q_OPTION_FLAG:
        if (!q_yaml_truth(entry, &truth)) refuse_value(recipe, entry, option, "true or false");
        q_put_flag(recipe->out, option->name, truth);
        break;
    case Q_OPTION_INTEGER:
        if (!q_parse_integer(entry->text, 1, INT32_MAX, &integer))
            refuse_value(recipe, entry, option, "a whole number above 0");
        q_put_integer(recipe->out, option->name, integer);
        break;
    case Q_OPTION_SIZE:
        if (!q_parse_size(entry->text, &integer))
            refuse_value(recipe, entry, option, "a size such as 4GB");
        q_put_integer(recipe->out, option->name, integer);
        break;
    case Q_OPTION_REAL:
        if (!q_parse_real(entry->text, &real))
            refuse_value(recipe, entry, option, "a number such as 4 or 0.45");
        q_put_real(recipe->out, option->name, real);
        break;
    default: q_put_text(recipe->out, option->name, entry->text);
    }
}

/* The command line wins, and a target there replaces any kind of target here. */
static bool is_overridden(const struct client *client, const struct q_option *option) {
    EACH_GIVEN (given, client) {
        if (given->option == option) return true;
        if (given->option->is_target && option->is_target) return true;
    }
    return false;
}

static void put_mapping(const struct recipe *recipe, const struct q_json *mapping,
                        enum q_option_place place);

static void put_rules(const struct recipe *recipe, const struct q_json *rules,
                      const struct q_option *option) {
    if (rules->type != Q_JSON_ARRAY)
        refuse(recipe, rules, "%s is a list, each starting `- match: \"GLOB\"`", option->name);
    q_put_array(recipe->out, option->name);
    Q_JSON_EACH (rule, rules) {
        q_put_object(recipe->out, NULL);
        put_mapping(recipe, rule, Q_IN_RULE);
        q_put_end(recipe->out);
        Q_EACH_OPTION (key)
            if (key->required && (key->places & Q_IN_RULE) && !entry_for(rule, key))
                refuse(recipe, rule, "this rule has no `%s`", key->name);
    }
    q_put_end(recipe->out);
}

static void put_mapping(const struct recipe *recipe, const struct q_json *mapping,
                        enum q_option_place place) {
    if (mapping->type != Q_JSON_OBJECT)
        refuse(recipe, mapping,
               "expected lines of `key: value`; `qctl compress --help` shows a recipe");
    Q_JSON_EACH (entry, mapping) {
        const struct q_option *option = option_of(recipe, entry, place);
        const struct q_json *first = entry_for(mapping, option);
        if (first != entry)
            refuse(recipe, entry, "%s is also set on line %u; keep one", option->name, first->line);
        if (option->type == Q_OPTION_RULES)
            put_rules(recipe, entry, option);
        else if (place == Q_IN_RULE || !is_overridden(recipe->client, option))
            put_scalar(recipe, entry, option);
    }
}

void put_recipe(struct client *client, const char *path, struct q_writer *options) {
    const struct recipe recipe = {.client = client, .path = path, .out = options};
    const struct q_json *document = load_yaml_file(client, path);
    put_mapping(&recipe, document, Q_IN_RECIPE);
    if (!entry_for(document, q_option_named("codec", Q_IN_RECIPE))) check_codec_given(client);
}
