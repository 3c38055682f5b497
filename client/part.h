#pragma once

#include "client/client.h"

/* A job command with --part. */
enum exit_status run_part(struct client *client);
