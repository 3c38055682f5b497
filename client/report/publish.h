/* Writing a report to its file. */
#pragma once

#include "client/core/client.h"

/* Only an earlier report is replaced without --force, so a slip of the hand cannot cost a model. */
void check_report_path(struct client *client, const char *path);
/* `data` is the page's JSON. */
bool publish_report(struct client *client, const char *path, const struct q_buffer *data);
