#include "client/core/arguments.h"

#include <string.h>

#include "client/core/given.h"
#include "client/core/help.h"
#include "client/core/unknown.h"

static bool is_short_form(const char *word, const struct q_option *option) {
    return option->letter && word[1] == option->letter && !word[2];
}

static const struct q_option *find_option(struct client *client, const char *word) {
    const char *name = word + strspn(word, "-");
    const char *typed = client_printf(client, "--%.*s", (int)strcspn(name, "="), name);
    Q_EACH_OPTION (option) {
        if (!(option->places & Q_ON_COMMAND_LINE)) continue;
        if (strcmp(typed, q_option_flag(option).text) == 0 || is_short_form(word, option))
            return option;
    }
    refuse_unknown_option(client, word, typed + strlen("--"));
}

/* `next` is the word after it, or NULL. Gives whether that was the option's value. */
static bool add_option(struct client *client, const char *word, const char *next) {
    const struct q_option *option = find_option(client, word);
    const char *equals = strchr(word, '=');
    const bool takes_next = !equals && option->type != Q_OPTION_FLAG;
    const char *value = NULL;
    if (equals) value = equals + 1;
    if (takes_next) value = next;
    value = checked_value(client, option, value);
    client->given[client->given_count++] = (struct given_option){.option = option, .value = value};
    return takes_next;
}

static void sort_words(struct client *client, const char *const *words, size_t count) {
    bool wants_help = false, options_ended = false;
    for (size_t i = 0; i < count; i++) {
        const char *word = words[i];
        if (!options_ended && strcmp(word, "--") == 0) {
            options_ended = true;
        } else if (!options_ended && word[0] == '-' && word[1]) {
            const bool took_next = add_option(client, word, i + 1 < count ? words[i + 1] : NULL);
            if (took_next) i++;
        } else if (client->command) {
            client->words[client->word_count++] = word;
        } else if (strcmp(word, "help") == 0) {
            wants_help = true;
        } else {
            client->command = q_command_named(word);
            if (!client->command) refuse_unknown_command(client, word);
        }
    }
    if (wants_help || has_option(client, "help")) exit_with_help(client);
    if (has_option(client, "version")) exit_with_version(client);
}

static bool takes_word_count(const struct q_command *command, size_t count) {
    if (command->is_job_kind) return count == q_job_path_count(command);
    return count >= command->least_words && count <= command->most_words;
}

static void check_not_dash(struct client *client, const char *what, const char *path) {
    if (!path || strcmp(path, "-") != 0) return;
    client_fail_with(client, Q_INVALID,
                     "%s is \"-\", but qctl cannot write it to standard output; give a path, or "
                     "./- if that is the name you want",
                     what);
}

static void check_outputs(struct client *client) {
    if (client->command->writes)
        check_not_dash(client, "the output", client->words[client->word_count - 1]);
    check_not_dash(client, "--output", option_value(client, "output"));
    check_not_dash(client, "--save-recipe", option_value(client, "save_recipe"));
    check_not_dash(client, "--parts", option_value(client, "parts"));
}

/* llama-quantize takes the type as a third word, and many programs take the output as -o. */
static void check_habits(struct client *client) {
    const struct q_command *command = client->command;
    const struct q_option *codec = q_option_named("codec", Q_ON_COMMAND_LINE);
    struct q_error ignored;
    size_t index;
    if (command->writes && has_option(client, "output"))
        client_fail_with(client, Q_INVALID, "%s does not take -o or --output; write `qctl %s %s`",
                         command->name, command->name, command->arguments);
    if (client->word_count != 3 || !q_option_applies(codec, command, Q_ON_COMMAND_LINE)) return;
    if (q_option_choose(codec, client->words[2], &index, &ignored))
        client_fail_with(client, Q_INVALID, "the codec is an option; write --codec %s",
                         client->words[2]);
}

static void check_usage(struct client *client) {
    const struct q_command *command = client->command;
    if (!command) client_fail_with(client, Q_INVALID, "name a command; `qctl --help` lists them");
    check_habits(client);
    EACH_GIVEN (given, client)
        if (!q_option_applies(given->option, command, Q_ON_COMMAND_LINE))
            client_fail_with(client, Q_INVALID, "%s does not take %s; see `qctl %s --help`",
                             command->name, q_option_flag(given->option).text, command->name);
    if (!takes_word_count(command, client->word_count))
        client_fail_with(client, Q_INVALID, "usage: qctl %s %s; see `qctl %s --help`",
                         command->name, command->arguments, command->name);
    if (client->json && has_option(client, "csv"))
        client_fail_with(client, Q_INVALID, "give --json or --csv, not both");
    check_outputs(client);
    /* A recipe may name the codec, so that case is checked when the recipe is read. */
    if (!has_option(client, "recipe")) check_codec_given(client);
}

void parse_arguments(struct client *client, const char *const *words, size_t count) {
    /* First, so that a mistake in an earlier word is reported as JSON too. */
    for (size_t i = 0; i < count && strcmp(words[i], "--") != 0; i++)
        if (strcmp(words[i], "--json") == 0) client->json = true;
    struct q_arena *arena = &client->arena;
    client->words =
        must(client, q_arena_alloc(arena, count + 1, sizeof *client->words, &client->err));
    client->given =
        must(client, q_arena_alloc(arena, count + 1, sizeof *client->given, &client->err));
    sort_words(client, words, count);
    check_usage(client);
}
