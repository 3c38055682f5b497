#include "common/state_owner.h"

#include <string.h>
#include <unistd.h>

#include "common/file.h"
#include "common/json_write.h"
#include "common/mounts.h"
#include "common/path.h"

enum { LONGEST_NOTE = 1 << 20 };

struct q_host q_this_host(void) {
    struct q_host host = {0};
    gethostname(host.name, sizeof host.name);
    return host;
}

struct q_buffer q_state_owner_text(const struct q_state_owner *owner) {
    struct q_writer writer;
    q_writer_open_indented(&writer);
    q_put_object(&writer, NULL);
    q_put_text(&writer, "host", owner->host);
    q_put_integer(&writer, "pid", owner->pid);
    q_put_text(&writer, "socket", owner->socket);
    q_put_integer(&writer, "socket_pin", owner->socket_pin);
    q_put_end(&writer);
    return q_writer_finish(&writer);
}

bool q_state_owner_read(const char *state_directory, struct q_state_owner *owner,
                        struct q_arena *arena) {
    struct q_error ignored;
    const char *path = q_path_join(arena, state_directory, Q_OWNER_FILE, &ignored);
    if (!path) return false;
    q_mount_refresh(path);
    size_t size;
    const char *text = q_file_load(path, LONGEST_NOTE, arena, &size, &ignored);
    if (!text) return false;
    const struct q_json *note = q_json_parse(text, size, arena, &ignored);
    *owner = (struct q_state_owner){.host = q_json_text(note, "host", NULL),
                                    .socket = q_json_text(note, "socket", NULL),
                                    .pid = (int)q_json_integer(note, "pid", 0),
                                    .socket_pin = (int)q_json_integer(note, "socket_pin", -1)};
    return owner->host && owner->socket;
}

bool q_state_owner_is_here(const struct q_state_owner *owner) {
    return strcmp(owner->host, q_this_host().name) == 0;
}

void q_state_owner_explain(const struct q_state_owner *owner, const char *state_directory,
                           struct q_error *err) {
    q_error_set(err, Q_ALREADY_RUNNING,
                "%s belongs to a quantd on the host %s (process %d), and this is %s; run qctl "
                "there, or give this host its own state on a local disk, with `export "
                "XDG_STATE_HOME=/var/tmp/$USER` or the setting `state_dir`. If no quantd runs on "
                "%s any more, remove %s/" Q_OWNER_FILE,
                state_directory, owner->host, owner->pid, q_this_host().name, owner->host,
                state_directory);
}
