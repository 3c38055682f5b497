/* Which codecs fit the name of an output, for the refusals of both qctl and the daemon. */
#pragma once

#include "common/error.h"

/* Both set `err` and give false. */

/* For a command that needs a codec and has none. */
bool q_fail_no_codec(const char *command, const char *destination, struct q_error *err);
/* For a `codec` that cannot write a file with the `suffix` of `destination`. NULL stands for the
 * default codec. */
bool q_fail_wrong_suffix(const char *destination, const char *suffix, const char *codec,
                         const char *codec_suffix, struct q_error *err);
