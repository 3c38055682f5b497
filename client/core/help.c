#include "client/core/help.h"

#include <stdio.h>
#include <string.h>

static void add_options(struct q_buffer *out, const struct q_command *command) {
    enum { USAGE_WIDTH = 23 };
    q_buffer_add_text(out, "\nOptions:\n");
    Q_EACH_OPTION (option) {
        if (!q_option_applies(option, command, Q_ON_COMMAND_LINE)) continue;
        const struct q_label flag = q_option_flag(option);
        q_buffer_printf(out, "  %s %-*s %s\n", flag.text, USAGE_WIDTH - (int)strlen(flag.text),
                        option->metavar ? option->metavar : "", option->help);
    }
}

static void add_command_help(struct q_buffer *out, const struct q_command *command) {
    q_buffer_printf(out, "Usage: qctl %s %s%s%s[OPTION]...\n\n%s\n", command->name,
                    command->arguments, *command->arguments ? " " : "",
                    command->kind ? "--codec NAME " : "", command->description);
    add_options(out, command);
    q_buffer_printf(out, "\nExamples:\n%s", command->examples);
}

static void add_general_help(struct q_buffer *out) {
    q_buffer_add_text(
        out, "Usage: qctl COMMAND [ARGUMENT]... [OPTION]...\n\n"
             "Quantizes, converts, compresses and verifies model weights. It writes GGUF for\n"
             "llama.cpp, checkpoints for MLX, vLLM and transformers, and compact .qz archives.\n\n"
             "A model is a file, a directory, or hf://ORG/NAME in your Hugging Face cache. The\n"
             "quantd daemon does the work, and qctl starts one if none is running.\n");
    Q_EACH_COMMAND (command) {
        if (command->heading) q_buffer_printf(out, "\n%s:\n", command->heading);
        q_buffer_printf(out, "  %-10s %-20s %s\n", command->name, command->arguments,
                        command->summary);
    }
    add_options(out, NULL);
    q_buffer_add_text(
        out, "\nExamples:\n"
             "  qctl quantize hf://HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --codec q4_k_m\n"
             "  qctl quantize model/ model-mlx --codec mlx --bits 4\n"
             "  qctl verify model/ downloaded.gguf\n"
             "  qctl compress model/ model.qz\n"
             "\n`qctl COMMAND --help` gives a command's options and more examples.\n"
             "Exit status: 0 fine, 1 verification failed, 2 the job could not be done.\n");
}

void exit_with_help(struct client *client) {
    struct q_buffer text = {0};
    if (client->command)
        add_command_help(&text, client->command);
    else
        add_general_help(&text);
    if (client->json) {
        q_put_object(&client->output, NULL);
        q_put_text(&client->output, "help", q_buffer_text(&text));
    } else {
        fputs(q_buffer_text(&text), stdout);
    }
    q_buffer_free(&text);
    client_exit(client, EXIT_FINE);
}

void exit_with_version(struct client *client) {
    if (client->json) {
        q_put_object(&client->output, NULL);
        q_put_text(&client->output, "version", Q_VERSION);
    } else {
        puts("qctl " Q_VERSION);
    }
    client_exit(client, EXIT_FINE);
}
