#include "client/core/given.h"

#include <inttypes.h>
#include <string.h>

#include "common/codec_advice.h"
#include "common/numbers.h"

const char *option_value(const struct client *client, const char *name) {
    const char *value = NULL;
    EACH_GIVEN (given, client)
        if (strcmp(given->option->name, name) == 0) value = given->value;
    return value;
}

bool has_option(const struct client *client, const char *name) {
    return option_value(client, name) != NULL;
}

int64_t option_integer(const struct client *client, const char *name, int64_t otherwise) {
    const char *text = option_value(client, name);
    int64_t number;
    if (!text) return otherwise;
    return q_parse_integer(text, INT64_MIN, INT64_MAX, &number) ? number : otherwise;
}

void put_integer_option(const struct client *client, const char *name, struct q_writer *params) {
    if (has_option(client, name)) q_put_integer(params, name, option_integer(client, name, 0));
}

void forget_option(struct client *client, const char *name) {
    size_t kept = 0;
    EACH_GIVEN (given, client)
        if (strcmp(given->option->name, name) != 0) client->given[kept++] = *given;
    client->given_count = kept;
}

const struct q_option *given_among(const struct client *client, const char *names) {
    struct q_label name;
    while (q_next_name(&names, &name))
        if (has_option(client, name.text)) return q_option_named(name.text, Q_ON_COMMAND_LINE);
    return NULL;
}

_Noreturn static void refuse_value(struct client *client, const struct q_option *option,
                                   const char *value, const char *wanted) {
    client_fail_with(client, Q_INVALID, "%s takes %s, not \"%s\"", q_option_flag(option).text,
                     wanted, value);
}

const char *checked_value(struct client *client, const struct q_option *option, const char *value) {
    const bool is_flag = option->type == Q_OPTION_FLAG;
    if (is_flag && value)
        client_fail_with(client, Q_INVALID, "%s takes no value", q_option_flag(option).text);
    if (is_flag) return "";
    if (!value) client_fail_with(client, Q_INVALID, "%s needs a value", q_option_flag(option).text);

    int64_t integer;
    double real;
    switch (option->type) {
    case Q_OPTION_SIZE:
        if (!q_parse_size(value, &integer))
            refuse_value(client, option, value, "a size such as 4GB, 750MiB or 1000000");
        return client_printf(client, "%" PRId64, integer);
    case Q_OPTION_INTEGER:
        if (!q_parse_integer(value, INT64_MIN, INT64_MAX, &integer))
            refuse_value(client, option, value, "a whole number");
        return value;
    case Q_OPTION_REAL:
        if (!q_parse_real(value, &real))
            refuse_value(client, option, value, "a number such as 0.99 or 1e-6");
        return value;
    default: return value;
    }
}

int64_t job_named(struct client *client, const char *word) {
    int64_t job;
    if (!q_parse_integer(word, 1, INT64_MAX, &job))
        client_fail_with(client, Q_INVALID, "\"%s\" is not a job id; `qctl jobs` lists them", word);
    return job;
}

int64_t job_argument(struct client *client, size_t index) {
    return index < client->word_count ? job_named(client, client->words[index]) : 0;
}

void check_codec_given(struct client *client) {
    if (!client->command->kind || has_option(client, "codec")) return;
    q_fail_no_codec(client->command->name, client->words[client->word_count - 1], &client->err);
    client_fail(client);
}
