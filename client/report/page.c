#include "client/report/page.h"

#include <string.h>

#include "common/file.h"
#include "common/text.h"

extern const char *const report_parts[];
enum { PAGE, STYLE, EVALUATION_SCRIPT, BATCH_SCRIPT, SCRIPT };

static void add_data(struct q_buffer *page, const char *data) {
    for (;;) {
        const size_t safe = strcspn(data, "<");
        q_buffer_add(page, data, safe);
        if (!data[safe]) return;
        q_buffer_add_text(page, "\\u003c");
        data += safe + 1;
    }
}

void add_report_page(struct q_buffer *page, const char *data) {
    const char *rest = report_parts[PAGE];
    for (const char *mark = strchr(rest, '@'); mark; mark = strchr(rest, '@')) {
        q_buffer_add(page, rest, (size_t)(mark - rest));
        if (q_starts_with(mark, "@STYLE@")) q_buffer_add_text(page, report_parts[STYLE]);
        if (q_starts_with(mark, "@SCRIPT@"))
            q_buffer_printf(page, "%s%s%s", report_parts[EVALUATION_SCRIPT],
                            report_parts[BATCH_SCRIPT], report_parts[SCRIPT]);
        if (q_starts_with(mark, "@DATA@")) add_data(page, data);
        rest = strchr(mark + 1, '@') + 1;
    }
    q_buffer_add_text(page, rest);
}

bool is_report_file(const char *path) {
    const struct q_file file = {.path = path};
    char head[128];
    struct q_error unreadable;
    if (!q_file_read(&file, 0, sizeof head, head, &unreadable)) return false;
    return memcmp(head, report_parts[PAGE], sizeof head) == 0;
}
