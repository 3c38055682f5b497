/* The folders that a batch's outputs go into. */
#pragma once

#include "client/batch/jobs.h"

struct made_folder {
    const char *path;
    const struct made_folder *before;
};

/* Makes those that are missing, and gives the last. If one cannot be made, none stays. */
const struct made_folder *make_folders(struct client *client, const struct batch *batch);
/* For a batch that does not run after all. */
void remove_folders(const struct made_folder *last);
