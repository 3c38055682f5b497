#pragma once

#include "client/core/client.h"

/* Follows the job (0 for the latest) to its end, and shows how it ended. On Ctrl-C, cancels it if
 * it is `ours`; if not, says that it goes on and exits. */
enum exit_status follow_job(struct client *client, int64_t job, bool ours);
/* Shows progress, after `prefix` if there is one, and gives the ended job as request_await would.
 */
const struct q_json *watch_job(struct client *client, int64_t job, const char *prefix);
