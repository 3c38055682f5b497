#include "client/core/save.h"

#include <unistd.h>

#include "common/file.h"
#include "common/path.h"

bool save_file(struct client *client, const char *path, const struct q_buffer *text) {
    struct q_error *err = &client->err, ignored;
    if (!q_buffer_ok(text, err)) return false;
    const char *partial = client_printf(client, "%s.%d.partial", path, getpid());
    if (q_file_replace(path, partial, 0666, text->length, text->data, err)) return true;
    q_path_remove(partial, &ignored);
    q_error_rename(err, partial, path);
    return false;
}
