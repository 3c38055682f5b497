/* Asking the daemon for its metrics, in a way that always comes back. */
#pragma once

#include "client/core/client.h"

/* The result of the method `metrics`. NULL, with client->err set, if no daemon gave one in time. */
const struct q_json *scrape_metrics(struct client *client);
