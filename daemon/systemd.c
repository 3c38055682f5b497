/* The protocols are a few variables and a datagram, so libsystemd is not needed. */
#include "daemon/systemd.h"

#include <errno.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/endpoint.h"
#include "common/numbers.h"

enum { FIRST_PASSED_DESCRIPTOR = 3 };

static int64_t number_in(const char *variable, int64_t otherwise) {
    int64_t number;
    const char *text = q_environment(variable);
    return text && q_parse_integer(text, 0, INT64_MAX, &number) ? number : otherwise;
}

int q_systemd_socket(void) {
    return number_in("LISTEN_PID", 0) == getpid() && number_in("LISTEN_FDS", 0)
               ? FIRST_PASSED_DESCRIPTOR
               : -1;
}

double q_systemd_watchdog_seconds(void) {
    return number_in("WATCHDOG_PID", getpid()) == getpid()
               ? (double)number_in("WATCHDOG_USEC", 0) / 1e6
               : 0;
}

bool q_systemd_notify(const char *format, ...) {
    const char *path = q_environment("NOTIFY_SOCKET");
    struct sockaddr_un address;
    struct q_error ignored;
    if (!path || !q_socket_address(path, &address, &ignored)) return true;
    if (*path == '@') *address.sun_path = '\0';
    char message[Q_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    const int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (sender < 0) return false;
    const ssize_t sent = sendto(sender, message, strlen(message), 0, (struct sockaddr *)&address,
                                (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
    const bool may_pass = sent < 0 && (errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM);
    close(sender);
    return !may_pass;
}

static pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;
static const char *unsent_state;

void q_systemd_resend(void) {
    pthread_mutex_lock(&state_lock);
    if (unsent_state && q_systemd_notify("%s", unsent_state)) unsent_state = NULL;
    pthread_mutex_unlock(&state_lock);
}

void q_systemd_announce(const char *state) {
    pthread_mutex_lock(&state_lock);
    unsent_state = state;
    pthread_mutex_unlock(&state_lock);
    q_systemd_resend();
}

bool q_systemd_has_journal(void) {
    struct stat status;
    char ours[48];
    const char *stream = q_environment("JOURNAL_STREAM");
    if (!stream || fstat(STDERR_FILENO, &status) != 0) return false;
    snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(stream, ours) == 0;
}
