#pragma once

#include "client/core/rpc.h"

/* Adds what every way of submitting has, sends the request, and waits unless told not to. */
enum exit_status submit_and_follow(struct client *client, struct request *request);
void put_after_option(struct client *client, struct q_writer *params);
