#include "common/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/numbers.h"

static const char *const code_names[] = {
#define Q_CODE_NAME(id, name) [id] = (name),
    Q_ERROR_CODES(Q_CODE_NAME)
#undef Q_CODE_NAME
};

const char *q_code_name(enum q_code code) {
    return code_names[code];
}

enum q_code q_code_named(const char *name) {
    for (size_t code = 0; code < Q_COUNT(code_names); code++)
        if (strcmp(name, code_names[code]) == 0) return (enum q_code)code;
    return Q_INTERNAL;
}

bool q_code_is_damage(enum q_code code) {
    return code == Q_NOT_A_MODEL || code == Q_CORRUPT || code == Q_TRUNCATED ||
           code == Q_MISSING_FILE || code == Q_WRONG_BASE;
}

static void append(struct q_error *err, const char *separator, const char *text) {
    const size_t used = strlen(err->message);
    if (snprintf(err->message + used, sizeof err->message - used, "%s%s", separator, text) < 0)
        err->message[used] = '\0';
}

#define FORMAT_INTO(text, format)                                                                  \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(text, sizeof(text), format, arguments);                                          \
        va_end(arguments);                                                                         \
    } while (0)

void q_error_set(struct q_error *err, enum q_code code, const char *format, ...) {
    err->code = code;
    err->byte = -1;
    FORMAT_INTO(err->message, format);
}

static char access_remedy[320] = "give your user access, or use another path";

void q_error_name_account(const char *account) {
    snprintf(access_remedy, sizeof access_remedy,
             "the shared daemon runs as the account %s, so either give that account access "
             "(setfacl -R -m u:%s:rX, or rwX to write), or use a personal daemon, which runs as "
             "you (start `quantd`)",
             account, account);
}

void q_error_set_system(struct q_error *err, int number, const char *format, ...) {
    err->byte = -1;
    char reason[128];
    FORMAT_INTO(err->message, format);
    append(err, ": ",
           number == Q_EOUTSIDE    ? "it is outside this daemon's roots"
           : number == Q_ERESERVED ? "it is one of the daemon's own files"
                                   : strerror_r(number, reason, sizeof reason));
    switch (number) {
    case ENOENT:
    case ENOTDIR:
        err->code = Q_NOT_FOUND;
        append(err, "; ", "check the path");
        break;
    case EACCES:
    case EPERM:
    case EROFS:
        err->code = Q_DENIED;
        append(err, "; ", access_remedy);
        break;
    case Q_EOUTSIDE:
        err->code = Q_DENIED;
        append(err, "; ",
               "put it in a directory that `qctl status` lists, have one added to the `roots` "
               "setting, or use a personal daemon");
        break;
    case Q_ERESERVED:
        err->code = Q_DENIED;
        append(err, "; ",
               "keep models and outputs apart from the state directory that `qctl status` names");
        break;
    case ENOSPC:
    case EDQUOT:
        err->code = Q_NO_SPACE;
        append(err, "; ", "free some space, then try again");
        break;
    case EMFILE:
        err->code = Q_IO;
        append(err, "; ",
               "every file of a model is held open, so raise the limit with `ulimit -n`, or "
               "LimitNOFILE= in a service, and start the program again");
        break;
    case ENFILE:
        err->code = Q_IO;
        append(err, "; ", "close other programs, or raise the system's fs.file-max");
        break;
    case ENOMEM: err->code = Q_NO_MEMORY; break;
    default: err->code = Q_IO;
    }
}

void q_error_prefix(struct q_error *err, const char *format, ...) {
    const struct q_error origin = *err;
    FORMAT_INTO(err->message, format);
    append(err, ": ", origin.message);
}

void q_error_suffix(struct q_error *err, const char *format, ...) {
    char remedy[Q_MESSAGE_SIZE];
    FORMAT_INTO(remedy, format);
    append(err, "; ", remedy);
}

void q_error_rename(struct q_error *err, const char *path, const char *known_as) {
    if (strncmp(err->message, path, strlen(path)) != 0) return;
    const struct q_error origin = *err;
    err->message[0] = '\0';
    append(err, known_as, origin.message + strlen(path));
}
