#include "workers/jobs/journal.h"

#include <stddef.h>

#include "common/bytes.h"
#include "common/checksum.h"
#include "common/numbers.h"
#include "common/path.h"

/* Records are stored as they lie in memory. Only the build that wrote a journal replays it. */
struct header {
    uint64_t plan_hash, record_size, sealed;
};

struct batch_header {
    uint64_t length, checksum;
};

bool q_journal_open(struct q_journal *journal, const char *path, uint64_t plan_hash,
                    struct q_error *err) {
    *journal = (struct q_journal){.file = {.path = path, .writable = true}, .plan_hash = plan_hash};
    struct stat status;
    struct header header;
    if (!q_path_exists(path)) return true;
    if (!q_path_status(path, &status, err)) return false;
    journal->file.stamp = q_stamp_of(&status);
    if (journal->file.stamp.size < sizeof header) return true;
    if (!q_file_read(&journal->file, 0, sizeof header, &header, err)) return false;
    journal->outdated =
        header.plan_hash != plan_hash || header.record_size != sizeof(struct q_record);
    journal->end = journal->outdated ? 0 : sizeof header;
    journal->sealed = !journal->outdated && header.sealed == 1;
    return true;
}

bool q_journal_reset(struct q_journal *journal, struct q_error *err) {
    journal->end = 0;
    journal->sealed = false;
    return q_path_remove_for_good(journal->file.path, err);
}

static bool replay_batch(struct q_cursor batch, q_record_visitor *visit, void *context,
                         struct q_error *err) {
    while (batch.left) {
        struct q_record record;
        size_t size;
        const char *bytes = q_take_string(&batch, &size);
        if (batch.overrun || size > sizeof record)
            return q_fail(err, Q_INTERNAL, "the job's journal is damaged; retry the job");
        memcpy(&record, bytes, size);
        if (!visit(context, &record, err)) return false;
    }
    return true;
}

bool q_journal_replay(struct q_journal *journal, q_record_visitor *visit, void *context,
                      struct q_error *err) {
    const uint64_t size = journal->file.stamp.size;
    struct batch_header header;
    while (size - journal->end >= sizeof header) {
        const uint64_t start = journal->end + sizeof header;
        if (!q_file_read(&journal->file, journal->end, sizeof header, &header, err)) return false;
        if (header.length > size - start) break;
        uint8_t *bytes = q_buffer_room(&journal->batch, header.length, err);
        if (!bytes || !q_file_read(&journal->file, start, header.length, bytes, err)) return false;
        if (q_checksum_chain(journal->end, bytes, header.length) != header.checksum) break;
        if (!replay_batch((struct q_cursor){bytes, header.length}, visit, context, err))
            return false;
        journal->end = start + header.length;
    }
    return q_file_truncate(&journal->file, journal->end, err);
}

void q_journal_add(struct q_journal *journal, const struct q_record *record) {
    const size_t size = q_record_size(record);
    q_add_varint(&journal->batch, size);
    q_buffer_add(&journal->batch, record, size);
}

static bool write_header(struct q_journal *journal, struct q_error *err) {
    const struct header header = {journal->plan_hash, sizeof(struct q_record), journal->sealed};
    return q_file_write(&journal->file, 0, sizeof header, &header, err);
}

static bool create(struct q_journal *journal, struct q_error *err) {
    const bool ok = q_file_create(&journal->file, 0600, err) && write_header(journal, err) &&
                    q_path_sync_name(journal->file.path, err);
    journal->end = ok ? sizeof(struct header) : 0;
    return ok;
}

bool q_journal_commit(struct q_journal *journal, struct q_error *err) {
    struct q_buffer *batch = &journal->batch;
    if (!q_buffer_ok(batch, err) || (!journal->end && !create(journal, err))) return false;
    if (!batch->length) return true;
    const struct batch_header header = {batch->length,
                                        q_checksum_chain(journal->end, batch->data, batch->length)};
    if (!q_file_write(&journal->file, journal->end, sizeof header, &header, err) ||
        !q_file_write(&journal->file, journal->end + sizeof header, batch->length, batch->data,
                      err) ||
        !q_file_sync(&journal->file, err))
        return false;
    journal->end += sizeof header + batch->length;
    q_buffer_clear(batch);
    return true;
}

bool q_journal_seal(struct q_journal *journal, struct q_error *err) {
    if (!q_journal_commit(journal, err)) return false;
    journal->sealed = true;
    return write_header(journal, err) && q_file_sync(&journal->file, err);
}

void q_journal_close(struct q_journal *journal) {
    q_buffer_free(&journal->batch);
}
