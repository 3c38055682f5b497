#pragma once

#include "client/core/client.h"

/* Finds the daemon, starting a personal one if need be, and sets client->socket. */
void connect_to_daemon(struct client *client);
/* Starts a quantd that does one part, and sets client->socket and client->child. */
void connect_to_child(struct client *client);
void disconnect(struct client *client);
/* Drops the connection, and does as connect_to_daemon does. False, with client->err, if no daemon
 * is to be had. */
bool connect_afresh(struct client *client);
/* One try, after the daemon was lost. A personal daemon that died is started again. */
bool connect_again(struct client *client);
