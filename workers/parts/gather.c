#include "workers/parts/gather.h"

#include <string.h>

#include "common/mounts.h"
#include "common/numbers.h"
#include "workers/parts/parts.h"
#include "workers/parts/spool.h"

enum trouble { READY, MISSING, UNFINISHED, MISMATCHED, TROUBLES };
enum { MOST_RUNS_LISTED = 12, MOST_COMMANDS = 3, LONGEST_COMMAND = 1200 };

/* Lists the parts in a state from `least` to `most`, in runs, and counts them. */
static unsigned list_parts(struct q_buffer *out, const uint8_t *troubles, unsigned parts,
                           enum trouble least, enum trouble most, bool for_shell) {
    unsigned count = 0, runs = 0;
    for (unsigned first = 1, end; first <= parts; first = end + 1) {
        for (end = first; end <= parts && troubles[end] >= least && troubles[end] <= most;)
            end++;
        count += end - first;
        if (end == first) continue;
        runs++;
        if (runs > MOST_RUNS_LISTED) continue;
        const char *between = for_shell ? " " : ", ";
        if (end - first > 4)
            q_buffer_printf(out, for_shell ? "%s$(seq %u %u)" : "%s%u to %u",
                            runs > 1 ? between : "", first, end - 1);
        for (unsigned part = first; end - first <= 4 && part < end; part++)
            q_buffer_printf(out, "%s%u", runs > 1 || part > first ? between : "", part);
    }
    if (runs > MOST_RUNS_LISTED && !for_shell) q_buffer_add_text(out, " and more");
    return count;
}

static const char *command_of(const struct q_request *request, struct q_arena *arena) {
    for (unsigned part = 1; part <= request->part_count; part++) {
        const struct q_json *description;
        struct q_error ignored;
        if (!q_part_description(request, part, arena, &description, &ignored)) continue;
        const char *command = q_json_text(description, "command", NULL);
        if (command && strlen(command) <= LONGEST_COMMAND) return command;
        q_arena_free(arena);
        if (command) break;
    }
    return "qctl COMMAND...";
}

static void add_remedy(struct q_buffer *out, const struct q_request *request,
                       const uint8_t *troubles) {
    struct q_arena arena = {0};
    struct q_buffer list = {0};
    const char *command = command_of(request, &arena), *before = "";
    const unsigned parts = request->part_count,
                   count = list_parts(&list, troubles, parts, MISSING, MISMATCHED, true);
    q_buffer_printf(out, "redo %s with: ", count > 1 ? "them" : "it");
    if (count > MOST_COMMANDS || count * strlen(command) > LONGEST_COMMAND)
        q_buffer_printf(out, "for i in %s; do %s --part $i/%u; done", q_buffer_text(&list), command,
                        parts);
    else
        for (unsigned part = 1; part <= parts; part++) {
            if (!troubles[part]) continue;
            q_buffer_printf(out, "%s%s --part %u/%u", before, command, part, parts);
            before = " && ";
        }
    q_buffer_free(&list);
    q_arena_free(&arena);
}

static bool refuse(const struct q_request *request, const uint8_t *troubles, struct q_error *err) {
    static const char *const words[TROUBLES] = {
        NULL, "missing", "unfinished", "from another source, other options or another version"};
    struct q_buffer text = {0}, list = {0};
    for (enum trouble trouble = MISSING; trouble < TROUBLES; trouble++) {
        q_buffer_clear(&list);
        const unsigned count =
            list_parts(&list, troubles, request->part_count, trouble, trouble, false);
        if (count)
            q_buffer_printf(&text, "part%s %s of %u %s %s; ", q_plural(count), q_buffer_text(&list),
                            request->part_count, count > 1 ? "are" : "is", words[trouble]);
    }
    add_remedy(&text, request, troubles);
    q_error_set(err, Q_PARTS_NOT_READY, "%.300s: %s", request->parts, q_buffer_text(&text));
    q_buffer_free(&text);
    q_buffer_free(&list);
    return false;
}

/* Turns damage that was found in a part into a refusal. Other errors stay as they are. */
static bool blame(const struct q_request *request, unsigned part, struct q_error *err) {
    if (err->code != Q_CORRUPT && err->code != Q_TRUNCATED) return false;
    struct q_arena arena = {0};
    q_error_set(err, Q_PARTS_NOT_READY,
                "%.300s: part %u of %u is damaged or cut short; redo it with: %s --part %u/%u",
                request->parts, part, request->part_count, command_of(request, &arena), part,
                request->part_count);
    q_arena_free(&arena);
    return false;
}

static bool open_journal(struct q_gathering *gathering, unsigned part, struct q_error *err) {
    const struct q_request *request = gathering->plan->request;
    const char *path = q_part_path(request, part, "journal", &gathering->arena, err);
    q_journal_close(&gathering->journal);
    if (!path) return false;
    return q_journal_open_to_read(&gathering->journal, path,
                                  q_part_hash(request, gathering->plan_hash, part), err);
}

static bool next_record(struct q_supply *supply, struct q_record *record,
                        struct q_supply_place *place, struct q_error *err) {
    struct q_gathering *gathering = (struct q_gathering *)supply;
    while (gathering->next == gathering->borders[gathering->part + 1]) {
        gathering->spool_at = 0;
        gathering->part++;
        if (!open_journal(gathering, gathering->part, err)) return false;
    }
    bool found = false;
    if (gathering->journal.sealed) {
        if (!q_journal_next(&gathering->journal, record, &found, err))
            return blame(gathering->plan->request, gathering->part, err);
    }
    if (!found) {
        q_error_set(err, Q_TRUNCATED, "its journal ends early");
        return blame(gathering->plan->request, gathering->part, err);
    }
    *place = (struct q_supply_place){.file = gathering->part, .at = gathering->spool_at};
    gathering->spool_at += q_spool_length(q_plan_chunk(gathering->plan, gathering->next), record);
    gathering->next++;
    record->stored.repeat = 0;
    return true;
}

static bool read_chunk(const struct q_supply *supply, struct q_supply_place place,
                       struct q_chunk chunk, const struct q_record *record,
                       struct q_stream streams[Q_MAX_STREAMS], const struct q_file *whole,
                       struct q_buffer *held, struct q_error *err) {
    enum { STRETCH = 4 << 20 };
    const struct q_gathering *gathering = (const struct q_gathering *)supply;
    const struct q_file *spool = &gathering->spools[place.file];
    /* The output then gets the pages that the spool has just left, and no more memory is taken. */
    const uint64_t stretch = place.at / STRETCH;
    if (stretch && (place.at + q_spool_length(chunk, record)) / STRETCH > stretch)
        q_file_uncache(spool, (stretch - 1) * STRETCH, STRETCH);
    if (q_spool_read(spool, place.at, chunk, record, streams, whole, held, err)) return true;
    return blame(gathering->plan->request, place.file, err);
}

static bool find_trouble(struct q_gathering *gathering, unsigned part, uint8_t *trouble,
                         struct q_error *err) {
    const struct q_journal *journal = &gathering->journal;
    const char *path = q_part_path(gathering->plan->request, part, "data", &gathering->arena, err);
    enum q_path_type type;
    if (!path) return false;
    gathering->spools[part].path = path;
    if (!open_journal(gathering, part, err)) return false;
    if (!q_path_probe(path, &type, err)) return false;
    *trouble = type == Q_PATH_ABSENT ? MISSING
               : journal->outdated   ? MISMATCHED
               : journal->sealed     ? READY
                                     : UNFINISHED;
    return true;
}

bool q_gather_open(struct q_gathering *gathering, const struct q_plan *plan, struct q_error *err) {
    const struct q_request *request = plan->request;
    const size_t slots = (size_t)request->part_count + 1;
    *gathering = (struct q_gathering){.supply = {.next = next_record, .read = read_chunk},
                                      .plan = plan,
                                      .plan_hash = q_plan_hash(plan)};
    struct q_arena *arena = &gathering->arena;
    uint8_t *troubles = q_arena_alloc(arena, slots, 1, err);
    gathering->borders = q_parts_borders(plan, arena, err);
    gathering->spools = q_arena_alloc(arena, slots, sizeof *gathering->spools, err);
    if (!troubles || !gathering->borders || !gathering->spools) return false;
    q_mount_refresh_directory(request->parts);
    bool ready = true;
    for (unsigned part = 1; part < slots; part++) {
        if (!find_trouble(gathering, part, &troubles[part], err)) return false;
        ready &= troubles[part] == READY;
        if (!ready || part > Q_FILES_HELD) continue;
        if (!q_file_hold(&gathering->spools[part], err)) return false;
    }
    return ready ? true : refuse(request, troubles, err);
}

void q_gather_close(struct q_gathering *gathering) {
    for (unsigned part = 1; gathering->spools && part <= gathering->plan->request->part_count;
         part++)
        q_file_release(&gathering->spools[part]);
    q_journal_close(&gathering->journal);
    q_arena_free(&gathering->arena);
    *gathering = (struct q_gathering){0};
}
