#include "client/job/params.h"

#include <stdlib.h>

#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/job/architecture.h"
#include "client/job/name_map.h"
#include "client/job/recipe.h"
#include "common/visibility.h"

const char *job_path(struct client *client, size_t index) {
    const bool is_destination = client->command->writes && index + 1 == client->word_count;
    const char *word = client->words[index];
    return is_destination ? plain_path(client, word) : model_path(client, word);
}

bool is_for_job(const struct q_option *option) {
    return (option->places & Q_IN_JOB) || option->type == Q_OPTION_RECIPE;
}

bool has_job_options(const struct client *client) {
    EACH_GIVEN (given, client)
        if (is_for_job(given->option)) return true;
    return false;
}

static void put_every_value(const struct client *client, const struct q_option *option,
                            struct q_writer *options) {
    q_put_array(options, option->name);
    EACH_GIVEN (given, client)
        if (given->option == option) q_put_text(options, NULL, given->value);
    q_put_end(options);
}

static void put_option(struct client *client, const struct q_option *option, const char *value,
                       struct q_writer *options) {
    switch (option->type) {
    case Q_OPTION_FLAG: q_put_flag(options, option->name, true); break;
    case Q_OPTION_INTEGER:
    case Q_OPTION_SIZE: put_integer_option(client, option->name, options); break;
    case Q_OPTION_REAL: q_put_real(options, option->name, strtod(value, NULL)); break;
    case Q_OPTION_TEXTS: put_every_value(client, option, options); break;
    case Q_OPTION_RECIPE: put_recipe(client, value, options); break;
    case Q_OPTION_NAME_MAP: put_name_map(client, value, option->name, options); break;
    case Q_OPTION_ARCHITECTURE: put_architecture(client, value, option->name, options); break;
    default: q_put_text(options, option->name, absolute_value(client, option, value));
    }
}

void put_job_options(struct client *client, struct q_writer *options) {
    Q_EACH_OPTION (option) {
        if (!(option->places & Q_ON_COMMAND_LINE) || !is_for_job(option)) continue;
        const char *value = option_value(client, option->name);
        if (value) put_option(client, option, value, options);
    }
}

void put_gpu_environment(struct client *client, struct q_writer *options) {
    struct q_visibility visibility;
    if (!q_visibility_of_process(&visibility, &client->err)) client_fail(client);
    q_visibility_put(&visibility, options);
}

void put_job_paths(struct client *client, struct q_writer *params) {
    const char *second = q_job_second_path(client->command);
    q_put_text(params, "kind", q_command_kind(client->command));
    q_put_text(params, "source", job_path(client, 0));
    if (second) q_put_text(params, second, job_path(client, 1));
}

void put_job(struct client *client, struct q_writer *params) {
    put_job_paths(client, params);
    q_put_object(params, "options");
    put_job_options(client, params);
    put_gpu_environment(client, params);
    q_put_end(params);
}
