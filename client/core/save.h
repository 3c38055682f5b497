/* A file that qctl writes itself. */
#pragma once

#include "client/core/client.h"

/* Replaces the file in one step, and leaves nothing behind if it fails. client->err then says why.
 * The partial file has another suffix, so a reader that picks files by theirs never sees it. */
bool save_file(struct client *client, const char *path, const struct q_buffer *text);
