/* The input as the daemon's settings, a recipe, a name map, an architecture and a batch. */
#include <setjmp.h>

#include "client/batch/file.h"
#include "client/job/architecture.h"
#include "client/job/name_map.h"
#include "client/job/recipe.h"
#include "config/config.h"
#include "tests/fuzz/harness.h"

/* In place of qctl's own, which would exit. */
static jmp_buf refused;

void client_fail(struct client *client) {
    (void)client;
    longjmp(refused, 1);
}

static void put_map(struct client *client, const char *path, struct q_writer *options) {
    put_name_map(client, path, "map", options);
}

static void put_rules(struct client *client, const char *path, struct q_writer *options) {
    put_architecture(client, path, "architecture", options);
}

static void read_batch(struct client *client, const char *path, struct q_writer *unused) {
    (void)unused;
    read_batch_file(client, path);
}

static void read_with(struct client *client,
                      void (*put)(struct client *, const char *, struct q_writer *),
                      const char *path) {
    q_writer_open(&client->output);
    q_put_object(&client->output, NULL);
    if (!setjmp(refused)) put(client, path, &client->output);
    q_writer_close(&client->output);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct client client;
    const char *path = fuzz_write("input.yaml", data, size);
    struct q_config config;
    struct q_buffer text = {0};
    q_config_init(&config);
    if (q_config_load(&config, path, &client.err) && q_config_complete(&config, &client.err))
        q_config_print(&config, &text);
    q_buffer_free(&text);
    q_config_free(&config);

    client.command = q_command_named("compress");
    read_with(&client, put_recipe, path);
    read_with(&client, put_map, path);
    read_with(&client, put_rules, path);
    client.command = q_command_named("batch");
    read_with(&client, read_batch, path);
    client.place = NULL;
    q_arena_free(&client.arena);
    return 0;
}
