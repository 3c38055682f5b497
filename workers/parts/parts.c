#include "workers/parts/parts.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/checksum.h"
#include "common/numbers.h"

enum { LONGEST_DESCRIPTION = 4 << 20 };

const char *q_part_path(const struct q_request *request, unsigned number, const char *kind,
                        struct q_arena *arena, struct q_error *err) {
    return q_arena_printf(arena, err, "%s/part-%u.%s", request->parts, number, kind);
}

uint64_t q_parts_identity(const struct q_request *request) {
    return q_checksum_chain(q_request_hash(request), Q_VERSION, sizeof Q_VERSION);
}

uint64_t q_part_hash(const struct q_request *request, uint64_t plan_hash, unsigned number) {
    const uint64_t facts[] = {q_parts_identity(request), number};
    return q_checksum_chain(plan_hash, facts, sizeof facts);
}

static struct q_label identity_label(const struct q_request *request) {
    struct q_label label;
    snprintf(label.text, sizeof label.text, "%016" PRIx64, q_parts_identity(request));
    return label;
}

/* Only the last description must outlast a power cut. */
static bool save(const struct q_request *request, unsigned number, const struct q_buffer *text,
                 bool is_last, struct q_arena *arena, struct q_error *err) {
    const char *partial = q_part_path(request, number, "new", arena, err);
    if (!partial) return false;
    const char *path = q_part_path(request, number, "json", arena, err);
    if (!path) return false;
    if (!q_buffer_ok(text, err)) return false;
    if (!q_file_replace(path, partial, 0666, text->length, text->data, err)) return false;
    return is_last ? q_path_sync_name(path, err) : true;
}

bool q_part_describe(const struct q_job *job, unsigned number, struct q_part_state state,
                     struct q_error *err) {
    const struct q_request *request = &job->request;
    struct q_writer writer;
    q_writer_open_indented(&writer);
    q_put_object(&writer, NULL);
    q_put_count(&writer, "part", number);
    q_put_count(&writer, "parts", request->part_count);
    q_put_flag(&writer, "finished", state.finished);
    q_put_flag(&writer, "replanned", state.replanned);
    q_put_count(&writer, "bytes_done", state.bytes_done);
    q_put_count(&writer, "bytes_total", state.bytes_total);
    q_put_text(&writer, "identity", identity_label(request).text);
    q_put_text(&writer, "version", Q_VERSION);
    q_put_text(&writer, "command", job->command);
    q_put_text(&writer, "kind", request->kind->name);
    q_put_text(&writer, "source", q_request_input(request, Q_INPUT_SOURCE));
    q_put_text(&writer, "second",
               request->destination ? request->destination
                                    : q_request_input(request, Q_INPUT_CANDIDATE));
    q_put_tree(&writer, "options", request->options);
    q_put_end(&writer);
    struct q_buffer text = q_writer_finish(&writer);
    struct q_arena arena = {0};
    const bool ok = save(request, number, &text, state.finished, &arena, err);
    q_arena_free(&arena);
    q_buffer_free(&text);
    return ok;
}

static const struct q_json *load(const char *path, struct q_arena *arena, struct q_error *err) {
    size_t size;
    const char *text = q_file_load(path, LONGEST_DESCRIPTION, arena, &size, err);
    if (!text) return NULL;
    return q_json_parse(text, size, arena, err);
}

/* One that is damaged counts as missing, but one that could not be read may be sound. */
static bool counts_as_missing(const struct q_error *err) {
    return err->code != Q_DENIED && err->code != Q_IO && err->code != Q_NO_MEMORY;
}

bool q_part_description(const struct q_request *request, unsigned number, struct q_arena *arena,
                        const struct q_json **description, struct q_error *err) {
    *description = NULL;
    const char *path = q_part_path(request, number, "json", arena, err);
    if (!path) return false;
    const struct q_json *found = load(path, arena, err);
    if (!found) return counts_as_missing(err);
    if (strcmp(q_json_text(found, "identity", ""), identity_label(request).text) == 0)
        *description = found;
    return true;
}

struct listed_part {
    uint64_t identity;
    int64_t part, parts;
    bool finished;
};

struct listing {
    const char *directory;
    struct q_buffer parts;
};

static bool list_part(void *context, const char *name, struct q_error *err) {
    struct listing *listing = context;
    if (!q_starts_with(name, "part-") || !q_has_suffix(name, ".json")) return true;
    struct q_arena arena = {0};
    const char *path = q_path_join(&arena, listing->directory, name, err);
    const struct q_json *found = path ? load(path, &arena, err) : NULL;
    const struct listed_part part = {.identity =
                                         strtoull(q_json_text(found, "identity", ""), NULL, 16),
                                     .part = strtoll(name + strlen("part-"), NULL, 10),
                                     .parts = q_json_integer(found, "parts", 0),
                                     .finished = q_json_flag(found, "finished")};
    q_arena_free(&arena);
    if (part.identity) q_buffer_add(&listing->parts, &part, sizeof part);
    return found || counts_as_missing(err);
}

static int by_identity(const void *a, const void *b) {
    const struct listed_part *first = a, *second = b;
    return first->identity != second->identity
               ? q_order(first->identity, second->identity)
               : q_order((uint64_t)first->part, (uint64_t)second->part);
}

/* Chooses a job that is complete, or else the one with the most parts. Gives the number of its
 * lowest part, or 0 if there is none. */
static int64_t choose_job(struct listed_part *parts, size_t count) {
    int64_t chosen = 0, most = 0;
    if (count) qsort(parts, count, sizeof *parts, by_identity);
    for (size_t first = 0, end; first < count; first = end) {
        int64_t finished = 0;
        for (end = first; end < count && parts[end].identity == parts[first].identity; end++)
            finished += parts[end].finished;
        const int64_t score = finished == parts[first].parts ? INT64_MAX : (int64_t)(end - first);
        if (score < most || (score == most && parts[first].part > chosen)) continue;
        most = score;
        chosen = parts[first].part;
    }
    return chosen;
}

const struct q_json *q_parts_find_job(const char *directory, struct q_arena *arena,
                                      struct q_error *err) {
    struct listing listing = {.directory = directory};
    bool listed = q_directory_each(directory, list_part, &listing, err);
    if (listed) listed = q_buffer_ok(&listing.parts, err);
    const size_t count = listed ? listing.parts.length / sizeof(struct listed_part) : 0;
    const int64_t chosen = choose_job((struct listed_part *)listing.parts.data, count);
    q_buffer_free(&listing.parts);
    if (!listed) return NULL;
    if (!chosen) {
        q_error_set(err, Q_PARTS_NOT_READY,
                    "%s holds no part of a job; name the directory that --parts named, and if no "
                    "part got as far as starting, see the parts' own errors",
                    directory);
        return NULL;
    }
    const char *path = q_arena_printf(arena, err, "%s/part-%" PRId64 ".json", directory, chosen);
    if (!path) return NULL;
    return load(path, arena, err);
}
