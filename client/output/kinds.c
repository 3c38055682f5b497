#include "client/output/kinds.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/output/print.h"
#include "client/output/table.h"
#include "common/json_write.h"

enum { MOST_LINES = 60 };

struct entry {
    const struct q_json *row;
    const char *name, *kind, *reason;
    struct q_label outcome;
};

/* The name with * for the number of its layer or expert. */
static const char *kind_of(const char *name, struct q_arena *arena, struct q_error *err) {
    char *kind = q_arena_alloc(arena, strlen(name) + 1, 1, err);
    if (!kind) return NULL;
    char *end = kind;
    for (const char *at = name; *at;) {
        const bool starts_word = at == name || at[-1] == '.';
        const size_t digits = starts_word ? strspn(at, "0123456789") : 0;
        if (digits && (at[digits] == '.' || !at[digits])) {
            *end++ = '*';
            at += digits;
        } else {
            *end++ = *at++;
        }
    }
    *end = '\0';
    return kind;
}

static struct q_label outcome_of(const struct q_json *row) {
    struct q_label label = {.text = "kept exactly"};
    if (q_json_flag(row, "kept")) return label;
    if (q_json_get(row, "bits") && !q_json_get(row, "type"))
        snprintf(label.text, sizeof label.text, "%s bits, group %s", q_json_text(row, "bits", ""),
                 q_json_text(row, "group", ""));
    else
        snprintf(label.text, sizeof label.text, "%s",
                 q_json_text(row, "type", q_json_text(row, "codec", "")));
    return label;
}

static int compare_lines(const struct entry *a, const struct entry *b) {
    const int by_reason = strcmp(a->reason, b->reason);
    return by_reason ? by_reason : strverscmp(a->kind, b->kind);
}

static int compare_entries(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    const int by_line = compare_lines(a, b);
    return by_line ? by_line : strverscmp(a->outcome.text, b->outcome.text);
}

static struct entry *sorted_entries(const struct q_json *rows, const char *name_key,
                                    struct q_arena *arena, struct q_error *err) {
    struct entry *entries = q_arena_alloc(arena, rows->count, sizeof *entries, err);
    if (!entries) return NULL;
    struct entry *entry = entries;
    Q_JSON_EACH (row, rows) {
        *entry = (struct entry){.row = row,
                                .name = q_json_text(row, name_key, ""),
                                .reason = q_json_text(row, "reason", ""),
                                .outcome = outcome_of(row)};
        entry->kind = kind_of(entry->name, arena, err);
        if (!entry->kind) return NULL;
        entry++;
    }
    qsort(entries, rows->count, sizeof *entries, compare_entries);
    return entries;
}

/* "q5_0" if all get the same, or else "q5_0 (16), q8_0 (14)". */
static void put_outcomes(struct q_writer *writer, const struct entry *entries, size_t count) {
    struct q_buffer text = {0};
    for (size_t first = 0, end = 0; first < count; first = end) {
        const char *outcome = entries[first].outcome.text;
        while (end < count && strcmp(entries[end].outcome.text, outcome) == 0)
            end++;
        q_buffer_printf(&text, "%s%s", first ? ", " : "", outcome);
        if (end - first < count) q_buffer_printf(&text, " (%zu)", end - first);
    }
    q_put_text(writer, "becomes", q_buffer_text(&text));
    q_buffer_free(&text);
}

static void put_line(struct q_writer *writer, const struct entry *entries, size_t count) {
    double bytes = 0, elements = 0, divergence = 0;
    for (size_t i = 0; i < count; i++) {
        const struct q_json *row = entries[i].row;
        const double stored = q_json_real(row, "stored_bytes", 0);
        bytes += stored;
        elements += 8 * stored / q_json_real(row, "bits_per_weight", INFINITY);
        divergence += q_json_real(row, "divergence", NAN);
    }
    q_put_object(writer, NULL);
    q_put_text(writer, "tensor", count == 1 ? entries->name : entries->kind);
    q_put_count(writer, "count", count);
    put_outcomes(writer, entries, count);
    q_put_real(writer, "size", bytes);
    q_put_real(writer, "bits", 8 * bytes / elements);
    q_put_real(writer, "divergence", divergence);
    q_put_text(writer, "because", entries->reason);
    q_put_end(writer);
}

/* Gives how many entries the lines hold. */
static size_t put_lines(struct q_writer *writer, const struct entry *entries, size_t count) {
    size_t end = 0;
    q_put_array(writer, NULL);
    for (size_t line = 0; line < MOST_LINES && end < count; line++) {
        const size_t first = end;
        while (end < count && compare_lines(&entries[first], &entries[end]) == 0)
            end++;
        put_line(writer, &entries[first], end - first);
    }
    q_put_end(writer);
    return end;
}

static struct column last_column(const struct q_json *row) {
    if (q_json_get(row, "reason")) return (struct column){.key = "because"};
    if (q_json_get(row, "divergence"))
        return (struct column){.key = "divergence", .cell = CELL_ERROR};
    return (struct column){0};
}

static bool print_lines(const struct q_json *rows, const char *name_key, struct q_arena *arena,
                        struct q_error *err) {
    const struct entry *entries = sorted_entries(rows, name_key, arena, err);
    if (!entries) return false;
    struct q_writer writer;
    q_writer_open(&writer);
    const size_t shown = put_lines(&writer, entries, rows->count);
    const struct q_json *lines =
        q_json_parse(q_buffer_text(&writer.text), writer.text.length, arena, err);
    q_writer_close(&writer);
    if (!lines) return false;
    const struct column columns[] = {
        {.key = "tensor"},
        {.key = "count", .cell = CELL_COUNT},
        {.key = "becomes"},
        {.key = "size", .cell = CELL_SIZE},
        {.key = "bits", .cell = CELL_BITS},
        last_column(rows->first),
        {0},
    };
    print_indented_table(columns, lines);
    if (shown < rows->count)
        say("  and %s more, which --json lists", q_count_label(rows->count - shown).text);
    return true;
}

void print_by_kind(const struct q_json *rows, const char *name_key) {
    if (!q_json_first(rows)) return;
    struct q_arena arena = {0};
    struct q_error err;
    if (!print_lines(rows, name_key, &arena, &err)) complain("%s", err.message);
    q_arena_free(&arena);
}
