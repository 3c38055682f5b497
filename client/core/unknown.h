/* Refusing a word that qctl does not know, with what was probably meant. */
#pragma once

#include "client/core/client.h"

_Noreturn void refuse_unknown_command(struct client *client, const char *word);
/* `name` is the word without its dashes and its value. */
_Noreturn void refuse_unknown_option(struct client *client, const char *word, const char *name);
