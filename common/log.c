#include "common/log.h"

#include <stdio.h>
#include <syslog.h>
#include <time.h>

#include "common/text.h"

const char *const q_log_level_names[Q_LOG_LEVELS] = {"error", "warning", "info", "debug"};

static _Atomic enum q_log_level threshold = Q_LOG_INFO;
static bool to_journal;

void q_log_to_journal(void) {
    to_journal = true;
}

void q_log_set_level(enum q_log_level level) {
    threshold = level;
}

void q_log(enum q_log_level level, const char *format, ...) {
    if (level > threshold) return;
    struct q_buffer message = {0}, line = {0};
    va_list arguments;
    va_start(arguments, format);
    q_buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    q_add_printable(&line, q_buffer_text(&message));

    char stamp[32];
    struct tm parts;
    const time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &parts));
    static const int priorities[Q_LOG_LEVELS] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
    if (to_journal)
        fprintf(stderr, "<%d>%s\n", priorities[level], q_buffer_text(&line));
    else
        fprintf(stderr, "%s %s: %s\n", stamp, q_log_level_names[level], q_buffer_text(&line));
    q_buffer_free(&message);
    q_buffer_free(&line);
}
