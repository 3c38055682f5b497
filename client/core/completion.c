#include "client/core/completion.h"

#include <stdio.h>
#include <string.h>

#include "common/options.h"

static void offer(const char *word, const char *typed) {
    if (q_starts_with(word, typed)) puts(word);
}

/* The option that `word` spells, if the next word is its value. */
static const struct q_option *option_awaiting_value(const char *word) {
    Q_EACH_OPTION (option) {
        if (!(option->places & Q_ON_COMMAND_LINE) || option->type == Q_OPTION_FLAG) continue;
        if (strcmp(word, q_option_flag(option).text) == 0) return option;
    }
    return NULL;
}

static void offer_choices(const struct q_option *option, const char *typed) {
    struct q_label choice;
    for (const char *rest = option->choices; q_next_name(&rest, &choice);)
        offer(choice.text, typed);
}

static void offer_options(const struct q_command *command, const char *typed) {
    Q_EACH_OPTION (option)
        if (q_option_applies(option, command, Q_ON_COMMAND_LINE))
            offer(q_option_flag(option).text, typed);
}

static void offer_commands(const char *typed) {
    Q_EACH_COMMAND (command)
        offer(command->name, typed);
}

void print_completions(const char *const *words, size_t count) {
    const char *typed = count ? words[count - 1] : "";
    const struct q_option *option = count > 1 ? option_awaiting_value(words[count - 2]) : NULL;
    const struct q_command *command = NULL;
    for (size_t i = 0; i + 1 < count; i++) {
        if (!command)
            command = q_command_named(words[i]);
        else if (command->wraps_job && strcmp(words[i], "--") == 0)
            command = NULL; /* a job's command follows */
    }

    if (option)
        offer_choices(option, typed);
    else if (*typed == '-')
        offer_options(command, typed);
    else if (!command)
        offer_commands(typed);
}
