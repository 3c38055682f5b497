/* A job that Slurm runs in parts. */
#pragma once

#include "client/core/client.h"

struct submission {
    struct client *client, *job; /* as `slurm` and the command after -- were given */
    const char *directory;
    bool is_own_directory; /* the user named none */
    int64_t tasks;
    long array_id, assembly_id; /* Slurm's, once it has been submitted */
    const char *cluster;        /* that those ids belong to, or NULL for the usual one */
};

/* Reads the command line of `slurm`. */
struct submission read_submission(struct client *client);
const char *path_in_parts(const struct submission *submission, const char *name);
