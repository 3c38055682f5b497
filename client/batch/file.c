#include "client/batch/file.h"

#include <fnmatch.h>
#include <string.h>

#include "client/batch/names.h"
#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/job/yaml_file.h"
#include "common/endpoint.h"
#include "common/numbers.h"
#include "common/yaml_tree.h"

struct reader {
    struct client *client;
    const char *file; /* as the user typed it */
    struct batch batch;
    struct values models; /* for the steps that name none */
    struct step step;
    size_t earlier_count; /* of the jobs that come from earlier steps */
};

#define EACH_EARLIER(job, reader)                                                                  \
    for (const struct batch_job *(job) = (reader)->batch.jobs;                                     \
         (job) < (reader)->batch.jobs + (reader)->earlier_count; (job)++)

bool comes_after(const struct batch_job *job, const struct batch_job *earlier) {
    EACH_VALUE (name, job->after)
        if (earlier->name && strcmp(name->text, earlier->name) == 0) return true;
    return false;
}

static void set_place(struct reader *reader, const struct q_json *node) {
    reader->client->place = client_printf(reader->client, "%s:%u", reader->file, node->line);
}

static const char *path_of(struct reader *reader, const struct batch_job *job, const char *text) {
    return locate_path(reader->client, &reader->batch,
                       fill_placeholders(reader->client, job, text));
}

static bool has_setting(const struct batch_job *job, const struct q_option *option) {
    for (size_t i = 0; i < job->given_count; i++)
        if (job->given[i].option == option) return true;
    return false;
}

/* What changed how the source was read must do so again when the output is judged. */
static void inherit(struct reader *reader, struct batch_job *job, const struct batch_job *writer) {
    for (size_t i = 0; i < writer->given_count; i++) {
        const struct q_option *option = writer->given[i].option;
        const bool is_adapter = strcmp(option->name, "adapter") == 0;
        if (!is_adapter && option->type != Q_OPTION_ARCHITECTURE) continue;
        if (!q_option_applies(option, job->kind, Q_ON_COMMAND_LINE)) {
            if (is_adapter && job->kind->has_reference)
                client_fail_with(reader->client, Q_INVALID,
                                 "%s has an adapter merged in, so its source is no reference for "
                                 "it; give this step the merged `model`",
                                 writer->title);
        } else if (!has_setting(job, option)) {
            job->given[job->given_count++] = writer->given[i];
        }
    }
}

/* `draft` has the values as they are written. `writer` is the job that writes the subject, if this
 * one is to take its source from there. */
static void add_job(struct reader *reader, const struct batch_job *draft,
                    const struct batch_job *writer) {
    enum { MOST_INHERITED = 2 };
    struct client *client = reader->client;
    struct batch *batch = &reader->batch;
    if (batch->job_count == Q_MOST_STEPS)
        client_fail_with(client, Q_LIMIT, "the batch comes to more than %s jobs; split it",
                         q_count_label(Q_MOST_STEPS).text);
    struct batch_job *job = &batch->jobs[batch->job_count++];
    *job = *draft;
    job->given = must(client, q_arena_alloc(&client->arena, draft->given_count + MOST_INHERITED,
                                            sizeof *job->given, &client->err));
    for (size_t i = 0; i < draft->given_count; i++) {
        const struct q_option *option = draft->given[i].option;
        const char *value = draft->given[i].value;
        if (takes_path(option)) value = path_of(reader, draft, value);
        if (option->type != Q_OPTION_FLAG) value = checked_value(client, option, value);
        job->given[i] = (struct given_option){.option = option, .value = value};
    }
    if (writer) inherit(reader, job, writer);
    if (job->kind->has_reference && !job->source)
        client_fail_with(client, Q_INVALID,
                         "this step has no model; add `model: PATH` to it, or to the top");
}

static void use_model(struct reader *reader, struct batch_job *job, const char *text) {
    job->model = NULL;
    job->source = path_of(reader, job, text);
    job->model = short_name(reader->client, job->source);
}

static void use_subject(struct reader *reader, struct batch_job *job, const char *text) {
    if (strcmp(text, "-") == 0)
        client_fail_with(reader->client, Q_INVALID,
                         "a step takes a path, and not -; write ./- if that is the name");
    job->title = fill_placeholders(reader->client, job, text);
    job->subject = locate_path(reader->client, &reader->batch, job->title);
}

static bool writes_model(const struct batch_job *job) {
    return job->kind->writes && !job->kind->runs_model;
}

/* Adds a job for each earlier output that matches, or with no pattern for every one. */
static size_t judge_outputs(struct reader *reader, struct batch_job job, const char *pattern,
                            const char *path) {
    const size_t before = reader->batch.job_count;
    const bool has_own_model = reader->step.models.count;
    EACH_EARLIER (writer, reader) {
        if (!writes_model(writer)) continue;
        if (pattern && strcmp(path, writer->subject) != 0 &&
            fnmatch(pattern, writer->title, 0) != 0)
            continue;
        job.subject = writer->subject;
        job.title = writer->title;
        if (!has_own_model) {
            job.source = writer->source;
            job.model = writer->model;
        }
        add_job(reader, &job, has_own_model ? NULL : writer);
    }
    return reader->batch.job_count - before;
}

static void add_for_path(struct reader *reader, struct batch_job job, const char *text) {
    use_subject(reader, &job, text);
    if (job.kind->writes || !judge_outputs(reader, job, job.title, job.subject))
        add_job(reader, &job, NULL);
}

/* A step that takes its models from the outputs that it judges runs once, however many models the
 * batch has. */
static void add_for_models(struct reader *reader, struct batch_job job, const char *text) {
    const struct step *step = &reader->step;
    const bool follows_outputs = !job.kind->writes && !step->models.count;
    if (follows_outputs && (!text || !strchr(text, '{'))) {
        const char *path = text ? locate_path(reader->client, &reader->batch, text) : NULL;
        if (judge_outputs(reader, job, text, path)) return;
    }
    const struct values models = step->models.count ? step->models : reader->models;
    if (!text && (!step->models.count || !reader->earlier_count))
        client_fail_with(reader->client, Q_INVALID,
                         "no earlier step writes a model; name the one to %s", job.kind->name);
    if (text && (!models.count || (!job.kind->has_reference && !strchr(text, '{')))) {
        add_for_path(reader, job, text);
        return;
    }
    EACH_VALUE (model, models) {
        use_model(reader, &job, model->text);
        if (text)
            add_for_path(reader, job, text);
        else if (!judge_outputs(reader, job, NULL, NULL))
            client_fail_with(reader->client, Q_INVALID,
                             "no earlier step writes a model; name the one to %s", job.kind->name);
    }
}

static void give(struct reader *reader, struct batch_job *job, const struct q_option *option,
                 const struct q_json *value) {
    bool truth = true;
    if (option->type == Q_OPTION_FLAG && !q_yaml_truth(value, &truth))
        client_fail_with(reader->client, Q_INVALID, "%s is \"%.200s\", but must be true or false",
                         option->name, value->text);
    if (truth) job->given[job->given_count++] = (struct given_option){option, value->text};
}

/* Makes a job for each choice of one value from each list, from the setting `next` on. */
static void expand(struct reader *reader, struct batch_job job, size_t next) {
    const struct step *step = &reader->step;
    if (next == step->setting_count) {
        if (!step->paths.count) add_for_models(reader, job, NULL);
        EACH_VALUE (path, step->paths)
            add_for_models(reader, job, path->text);
        return;
    }
    const struct setting *setting = &step->settings[next];
    const bool is_one_value = setting->option->type == Q_OPTION_TEXTS;
    EACH_VALUE (value, setting->values) {
        struct batch_job choice = job;
        give(reader, is_one_value ? &job : &choice, setting->option, value);
        if (!is_one_value) expand(reader, choice, next + 1);
    }
    if (is_one_value) expand(reader, job, next + 1);
}

static bool is_named_earlier(const struct reader *reader, const char *name) {
    EACH_EARLIER (job, reader)
        if (job->name && strcmp(job->name, name) == 0) return true;
    return false;
}

static void check_names(const struct reader *reader) {
    const struct step *step = &reader->step;
    if (step->name && is_named_earlier(reader, step->name))
        client_fail_with(reader->client, Q_INVALID, "an earlier step is also named \"%.200s\"",
                         step->name);
    EACH_VALUE (name, step->after)
        if (!is_named_earlier(reader, name->text))
            client_fail_with(reader->client, Q_INVALID,
                             "no earlier step has `name: %.200s`; a step can only come after those "
                             "above it",
                             name->text);
}

static void check_outputs_differ(const struct reader *reader) {
    const struct batch_job *first = reader->batch.jobs + reader->earlier_count,
                           *end = reader->batch.jobs + reader->batch.job_count;
    for (const struct batch_job *job = first; job < end && job->kind->writes; job++)
        for (const struct batch_job *other = first; other < job; other++)
            if (strcmp(job->subject, other->subject) == 0)
                client_fail_with(reader->client, Q_INVALID,
                                 "this step writes %s more than once; put each key that has a list "
                                 "into the name, as in {codec}, {size} or {model}",
                                 job->title);
}

static void add_step(struct reader *reader, const struct q_json *node) {
    struct client *client = reader->client;
    reader->step = read_step(client, reader->file, node);
    const struct step *step = &reader->step;
    set_place(reader, node);
    check_names(reader);
    size_t most = 0;
    for (size_t i = 0; i < step->setting_count; i++)
        most += step->settings[i].values.count;
    struct batch_job job = {
        .place = client->place, .name = step->name, .kind = step->kind, .after = step->after};
    job.given =
        must(client, q_arena_alloc(&client->arena, most + 1, sizeof *job.given, &client->err));
    expand(reader, job, 0);
    check_outputs_differ(reader);
    reader->earlier_count = reader->batch.job_count;
    client->place = NULL;
}

/* Gives the list of steps, or NULL. */
static const struct q_json *read_top(struct reader *reader, const struct q_json *root) {
    static const char *const keys[] = {"model", "report", "steps"};
    struct client *client = reader->client;
    const struct q_json *steps = NULL;
    Q_JSON_EACH (entry, root->type == Q_JSON_OBJECT ? root : NULL) {
        struct q_nearest nearest = {.typed = entry->key};
        for (size_t i = 0; i < Q_COUNT(keys); i++) {
            if (q_spells(entry->key, keys[i]))
                refuse_repeated_key(client, reader->file, root, entry, keys[i]);
            q_nearest_offer(&nearest, keys[i]);
        }
        if (q_spells(entry->key, "steps")) {
            steps = entry;
        } else if (q_spells(entry->key, "model")) {
            reader->models = read_values(client, reader->file, entry);
        } else if (q_spells(entry->key, "report")) {
            const struct values paths = read_values(client, reader->file, entry);
            if (paths.count > 1) refuse_at(client, reader->file, entry, "a batch has one report");
            reader->batch.report = locate_path(client, &reader->batch, paths.first->text);
        } else {
            refuse_at(
                client, reader->file, entry,
                "unknown key \"%.200s\"; did you mean \"%s\"? A job's options go into its step",
                entry->key, nearest.best);
        }
    }
    return steps;
}

struct batch read_batch_file(struct client *client, const char *word) {
    struct reader reader = {.client = client, .file = word};
    struct batch *batch = &reader.batch;
    const struct q_json *root = load_yaml_file(client, word);
    const char *path = plain_path(client, word);
    const char *folder = must(client, q_path_parent(&client->arena, path, &client->err));
    folder = must(client, q_path_resolve(&client->arena, folder, &client->err));
    batch->path =
        must(client, q_path_join(&client->arena, folder, q_path_name(path), &client->err));
    batch->report =
        locate_path(client, batch, client_printf(client, "./%s.html", short_name(client, path)));
    batch->jobs = must(
        client, q_arena_alloc(&client->arena, Q_MOST_STEPS, sizeof *batch->jobs, &client->err));
    const struct q_json *steps = read_top(&reader, root);
    if (!steps || steps->type != Q_JSON_ARRAY || !steps->count)
        refuse_at(client, word, (steps ? steps : root),
                  "a batch needs `steps:` and then a list, each step starting with `- `; see `qctl "
                  "batch --help`");
    Q_JSON_EACH (node, steps)
        add_step(&reader, node);
    return *batch;
}
