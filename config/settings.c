#include <ctype.h>
#include <grp.h>
#include <inttypes.h>
#include <sched.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/endpoint.h"
#include "common/log.h"
#include "common/numbers.h"
#include "common/path.h"
#include "config/config.h"
#include "kernels/kernels.h"

enum type { COUNT, COUNT_OR_AUTO, SECONDS, CHOICE, NAME, PATH, PROGRAM, PATHS, DEVICES };

struct setting {
    const char *key;
    size_t offset;
    bool needs_restart;
    enum type type;
    int64_t least, most;
    const char *const *choices; /* from 0 to `most` */
};

static const char *const kernel_names[] = {"auto", "portable", "avx2", "avx512"};

#define FIELD(name) .key = #name, .offset = offsetof(struct q_config, name)
#define FIXED(name) FIELD(name), .needs_restart = true
static const struct setting settings[] = {
    {FIXED(threads), .type = COUNT_OR_AUTO, .least = 1, .most = 1024},
    {FIELD(memory_mib), .type = COUNT_OR_AUTO, .least = 1, .most = 1 << 26},
    {FIELD(max_running_jobs), .type = COUNT, .least = 1, .most = 256},
    {FIELD(checkpoint_seconds), .type = SECONDS, .least = 0, .most = 3600},
    {FIELD(idle_exit_seconds), .type = COUNT, .least = 0, .most = 31536000},
    {FIELD(retention_days), .type = COUNT, .least = 0, .most = 36500},
    {FIELD(query_seconds), .type = COUNT, .least = 1, .most = 86400},
    {FIELD(query_temp_mib), .type = COUNT, .least = 1, .most = 1 << 20},
    {FIXED(cpu_kernels), .type = CHOICE, .least = 0, .most = Q_COUNT(kernel_names) - 1,
     .choices = kernel_names},
    {FIXED(gpus), .type = DEVICES, .least = 0, .most = 15},
    {FIXED(gpu_memory_mib), .type = COUNT, .least = 32, .most = 1 << 20},
    {FIELD(gpu_patience_seconds), .type = COUNT, .least = 1, .most = 86400},
    {FIELD(gpu_retry_seconds), .type = COUNT, .least = 1, .most = 86400},
    {FIXED(python), .type = PROGRAM},
    {FIELD(evaluation_cache_mib), .type = COUNT, .least = 0, .most = 1 << 26},
    {FIELD(runner_patience_seconds), .type = COUNT, .least = 1, .most = 604800},
    {FIELD(log_level), .type = CHOICE, .least = 0, .most = Q_LOG_LEVELS - 1,
     .choices = q_log_level_names},
    {FIXED(group), .type = NAME},
    {FIELD(roots), .type = PATHS},
    {FIXED(state_dir), .type = PATH},
    {FIXED(socket), .type = PATH},
};

void q_config_init(struct q_config *config) {
    *config = (struct q_config){.max_running_jobs = 4,
                                .checkpoint_seconds = 5,
                                .query_seconds = 60,
                                .query_temp_mib = 256,
                                .gpus = UINT64_MAX,
                                .gpu_memory_mib = 512,
                                .gpu_patience_seconds = 60,
                                .gpu_retry_seconds = 30,
                                .evaluation_cache_mib = 4096,
                                .runner_patience_seconds = 900,
                                .log_level = Q_LOG_INFO};
}

static const struct setting *find_setting(const char *typed, struct q_error *err) {
    struct q_nearest nearest = {.typed = typed};
    for (size_t i = 0; i < Q_COUNT(settings); i++) {
        if (q_spells(typed, settings[i].key)) return &settings[i];
        q_nearest_offer(&nearest, settings[i].key);
    }
    q_error_set(err, Q_BAD_CONFIG, "unknown key \"%.200s\"; did you mean \"%s\"?", typed,
                nearest.best);
    return NULL;
}

const char *q_config_key(const char *typed, struct q_error *err) {
    const struct setting *setting = find_setting(typed, err);
    return setting ? setting->key : NULL;
}

static bool set_devices(const struct setting *setting, const char *value, uint64_t *field,
                        struct q_error *err) {
    *field = strcasecmp(value, "auto") == 0 || strcasecmp(value, "all") == 0 ? UINT64_MAX : 0;
    if (*field || strcasecmp(value, "none") == 0) return true;
    for (const char *at = value; *at; at += strspn(at, ", ")) {
        if (strncasecmp(at, "gpu", 3) == 0) at += 3;
        char *end;
        const unsigned long number = strtoul(at, &end, 10);
        if (!isdigit((unsigned char)*at) || number > (unsigned long)setting->most)
            return q_fail(
                err, Q_BAD_CONFIG,
                "%s is \"%.200s\", but must be auto, none, or device numbers from 0 to %" PRId64
                " such as [0, 2]",
                setting->key, value, setting->most);
        *field |= (uint64_t)1 << number;
        at = end;
    }
    return true;
}

static void print_devices(uint64_t chosen, struct q_buffer *out) {
    if (!chosen || chosen == UINT64_MAX) {
        q_buffer_add_text(out, chosen ? "auto" : "none");
        return;
    }
    for (const char *before = "["; chosen; chosen &= chosen - 1, before = ", ")
        q_buffer_printf(out, "%s%d", before, __builtin_ctzll(chosen));
    q_buffer_add_text(out, "]");
}

static bool set_choice(const struct setting *setting, const char *value, int64_t *field,
                       struct q_error *err) {
    struct q_buffer choices = {0};
    for (*field = 0; *field <= setting->most; ++*field) {
        if (strcasecmp(value, setting->choices[*field]) == 0) break;
        q_buffer_printf(&choices, "%s%s", *field ? ", " : "", setting->choices[*field]);
    }
    q_error_set(err, Q_BAD_CONFIG, "%s is \"%.200s\", but must be one of: %s", setting->key, value,
                q_buffer_text(&choices));
    q_buffer_free(&choices);
    return *field <= setting->most;
}

static bool set_path(struct q_arena *arena, const char *value, const char *directory,
                     const char **field, struct q_error *err) {
    if (*value == '$')
        return q_fail(err, Q_BAD_CONFIG,
                      "variables are not expanded; write the path out, or start it with ~/");
    if (q_starts_with(value, "~/") && q_environment("HOME")) {
        directory = q_environment("HOME");
        value += strlen("~/");
    }
    if (*value != '/' && directory) value = q_path_join(arena, directory, value, err);
    *field = value ? q_path_absolute(arena, value, err) : NULL;
    return *field != NULL;
}

static bool set_number(const struct setting *setting, const char *value, void *field) {
    if (setting->type != SECONDS)
        return q_parse_integer(value, setting->least, setting->most, field);
    double *seconds = field;
    if (!q_parse_real(value, seconds)) return false;
    return *seconds >= (double)setting->least && *seconds <= (double)setting->most;
}

static bool is_text(const struct setting *setting) {
    return setting->type == NAME || setting->type == PATH || setting->type == PROGRAM;
}

bool q_config_set(struct q_config *config, const char *key, const char *value,
                  const char *directory, struct q_error *err) {
    const struct setting *setting = find_setting(key, err);
    if (!setting) return false;
    void *field = (char *)config + setting->offset;
    if (!*value)
        return q_fail(err, Q_BAD_CONFIG, "%s has no value; give one, or leave the key out",
                      setting->key);
    if (setting->type == PATHS) return q_config_set_list(config, key, &value, 1, directory, err);
    if (setting->type == NAME || (setting->type == PROGRAM && !strchr(value, '/'))) {
        *(const char **)field = q_arena_copy(&config->arena, value, strlen(value), err);
        return *(const char **)field != NULL;
    }
    if (is_text(setting)) return set_path(&config->arena, value, directory, field, err);
    if (setting->type == DEVICES) return set_devices(setting, value, field, err);
    if (setting->type == CHOICE) return set_choice(setting, value, field, err);
    if (setting->type == COUNT_OR_AUTO && strcasecmp(value, "auto") == 0) {
        *(int64_t *)field = 0;
        return true;
    }
    if (set_number(setting, value, field)) return true;
    return q_fail(err, Q_BAD_CONFIG,
                  "%s is \"%.200s\", but must be a %s from %" PRId64 " to %" PRId64 "%s",
                  setting->key, value, setting->type == SECONDS ? "number" : "whole number",
                  setting->least, setting->most, setting->type == COUNT_OR_AUTO ? ", or auto" : "");
}

static bool set_paths(struct q_config *config, const char *const *values, size_t count,
                      const char *directory, const char *const **field, struct q_error *err) {
    const char **paths = q_arena_alloc(&config->arena, count + 1, sizeof *paths, err);
    for (size_t i = 0; paths && i < count; i++) {
        if (!*values[i] || strstr(values[i], ",/") || strstr(values[i], " /") ||
            strstr(values[i], ":/"))
            return q_fail(err, Q_BAD_CONFIG,
                          "\"%.200s\" is not one directory; write several as a list, such as "
                          "[/srv/models, /data]",
                          values[i]);
        if (!set_path(&config->arena, values[i], directory, &paths[i], err)) return false;
    }
    *field = count ? paths : NULL;
    return paths != NULL;
}

bool q_config_set_list(struct q_config *config, const char *key, const char *const *values,
                       size_t count, const char *directory, struct q_error *err) {
    const struct setting *setting = find_setting(key, err);
    if (!setting) return false;
    void *field = (char *)config + setting->offset;
    if (setting->type == PATHS) return set_paths(config, values, count, directory, field, err);
    if (setting->type != DEVICES)
        return q_fail(err, Q_BAD_CONFIG, "%s takes one value, on the same line", setting->key);
    uint64_t all = 0, one;
    for (size_t i = 0; i < count; i++) {
        if (!set_devices(setting, values[i], &one, err)) return false;
        all |= one;
    }
    *(uint64_t *)field = all;
    return true;
}

static bool differs(const struct setting *setting, const void *a, const void *b) {
    if (!is_text(setting)) return *(const int64_t *)a != *(const int64_t *)b;
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    return first && second ? strcmp(first, second) != 0 : first != second;
}

const char *q_config_next_needing_restart(const struct q_config *a, const struct q_config *b,
                                          const char *last) {
    for (const struct setting *setting = settings; setting < settings + Q_COUNT(settings);
         setting++) {
        if (!last && setting->needs_restart &&
            differs(setting, (const char *)a + setting->offset, (const char *)b + setting->offset))
            return setting->key;
        if (last == setting->key) last = NULL;
    }
    return NULL;
}

static bool choose_cpu_features(struct q_config *config, struct q_error *err) {
    static const unsigned allowed[] = {[Q_KERNELS_AUTO] = ~0U,
                                       [Q_KERNELS_PORTABLE] = 0,
                                       [Q_KERNELS_AVX2] = Q_CPU_AVX2,
                                       [Q_KERNELS_AVX512] = Q_CPU_AVX2 | Q_CPU_AVX512};
    config->cpu_features = q_cpu_features() & allowed[config->cpu_kernels];
    const char *asked = kernel_names[config->cpu_kernels];
    /* By name, as the bits mean other features on other kinds of processor. */
    const char *found = q_kernels_for(config->cpu_features).name;
    if (config->cpu_kernels == Q_KERNELS_AUTO || strcmp(asked, found) == 0) return true;
    return q_fail(err, Q_BAD_CONFIG,
                  "this processor cannot run the %s kernels that `cpu_kernels` asks for; set it "
                  "to auto, which uses the %s kernels here",
                  asked, q_kernels_for(q_cpu_features()).name);
}

bool q_config_complete(struct q_config *config, struct q_error *err) {
    if (!choose_cpu_features(config, err)) return false;
    cpu_set_t usable;
    if (!config->threads)
        config->threads =
            sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
    if (!config->memory_mib) config->memory_mib = sysconf(_SC_PHYS_PAGES) * getpagesize() / 2 >> 20;
    if (config->group && !getgrnam(config->group))
        return q_fail(err, Q_BAD_CONFIG,
                      "there is no group \"%.200s\"; create it, or remove the `group` setting",
                      config->group);
    if (!config->state_dir) config->state_dir = q_default_state_directory(&config->arena, err);
    if (!config->state_dir) return false;
    if (!config->socket) config->socket = q_default_socket(&config->arena, config->state_dir, err);
    if (!config->socket) return false;
    return q_socket_check_path(config->socket, err);
}

static void print_paths(const char *const *paths, struct q_buffer *out) {
    q_buffer_add_text(out, "[");
    for (; paths && *paths; paths++) {
        q_add_printable(out, *paths);
        if (paths[1]) q_buffer_add_text(out, ", ");
    }
    q_buffer_add_text(out, "]");
}

void q_config_print(const struct q_config *config, struct q_buffer *out) {
    for (const struct setting *setting = settings; setting < settings + Q_COUNT(settings);
         setting++) {
        const void *field = (const char *)config + setting->offset;
        if (is_text(setting) && !*(const char *const *)field) {
            q_buffer_printf(out, "# %s: none, so %s\n", setting->key,
                            setting->type == NAME ? "the daemon is personal" : "it is looked for");
            continue;
        }
        q_buffer_printf(out, "%s: ", setting->key);
        if (setting->type == PATHS)
            print_paths(*(const char *const *const *)field, out);
        else if (is_text(setting))
            q_add_printable(out, *(const char *const *)field);
        else if (setting->type == CHOICE)
            q_buffer_add_text(out, setting->choices[*(const int64_t *)field]);
        else if (setting->type == DEVICES)
            print_devices(*(const uint64_t *)field, out);
        else if (setting->type == SECONDS)
            q_buffer_printf(out, "%g", *(const double *)field);
        else
            q_buffer_printf(out, "%" PRId64, *(const int64_t *)field);
        q_buffer_add_text(out, "\n");
    }
}

void q_config_free(struct q_config *config) {
    q_arena_free(&config->arena);
}
