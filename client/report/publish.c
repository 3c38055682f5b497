#include "client/report/publish.h"

#include "client/core/given.h"
#include "client/core/paths.h"
#include "client/core/save.h"
#include "client/report/page.h"

void check_report_path(struct client *client, const char *path) {
    if (has_option(client, "force")) return;
    if (probe_path(client, path) == Q_PATH_ABSENT) return;
    if (!is_report_file(path))
        client_fail_with(client, Q_OUTPUT_EXISTS,
                         "%s exists, and is not a report; name another file, or add --force", path);
}

bool publish_report(struct client *client, const char *path, const struct q_buffer *data) {
    if (!q_buffer_ok(data, &client->err)) return false;
    struct q_buffer page = {0};
    add_report_page(&page, q_buffer_text(data));
    const bool saved = save_file(client, path, &page);
    q_buffer_free(&page);
    return saved;
}
