#include "workers/runner/child.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/numbers.h"
#include "common/roots.h"
#include "common/threads.h"

enum { TICK_MS = 50, LONGEST_LINE = 16 << 20, LAST_WORDS = 600, TICKS_FOR_OWN_STOP = 40 };
enum { OUTPUT, ERRORS, LIFELINE, PIPES };
enum { READING, WRITING };

struct child {
    const struct q_child_task *task;
    pid_t process; /* and its group */
    int request, pipes[PIPES][2];
    struct q_buffer line, last_words;
    double heard_at;
    const struct q_json *answer;
    struct q_arena *arena;
};

static bool open_channels(struct child *child, struct q_error *err) {
    for (size_t i = 0; i < PIPES; i++)
        if (pipe2(child->pipes[i], O_CLOEXEC) != 0)
            return q_fail_system(err, errno, "cannot start the runner");
    child->request = memfd_create("request", MFD_CLOEXEC);
    if (child->request < 0) return q_fail_system(err, errno, "cannot start the runner");
    const struct q_file file = {.path = "the request", .held = true, .descriptor = child->request};
    return q_file_write(&file, 0, strlen(child->task->request), child->task->request, err);
}

static int add_actions(const struct child *child, posix_spawn_file_actions_t *actions) {
    const struct q_links *links = child->task->links;
    const int lifeline = child->pipes[LIFELINE][READING];
    const int moves[][2] = {{child->request, STDIN_FILENO},
                            {child->pipes[OUTPUT][WRITING], STDOUT_FILENO},
                            {child->pipes[ERRORS][WRITING], STDERR_FILENO},
                            {lifeline, lifeline}};
    /* `python -m` then finds the link to the package. */
    int status = posix_spawn_file_actions_addchdir_np(actions, links->directory);
    for (size_t i = 0; !status && i < Q_COUNT(moves); i++)
        status = posix_spawn_file_actions_adddup2(actions, moves[i][0], moves[i][1]);
    for (size_t i = 0; !status && i < links->count; i++)
        status =
            posix_spawn_file_actions_adddup2(actions, links->descriptors[i], links->descriptors[i]);
    return status;
}

static bool spawn(struct child *child, struct q_error *err) {
    char *const arguments[] = {(char *)child->task->python, "-m", "quantd.runner", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);
    int status = add_actions(child, &actions);
    if (!status)
        status = posix_spawnp(&child->process, *arguments, &actions, &attributes, arguments,
                              child->task->environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (!status) return true;
    child->process = 0;
    if (status == ENOENT || status == EACCES || status == ENOEXEC || status == ENOTDIR)
        return q_fail(err, Q_NO_RUNNER, "%s",
                      status == ENOENT ? "there is no such program" : "it cannot be executed");
    return q_fail_system(err, status, "cannot start the runner");
}

/* When the daemon's end of the pipe closes, the kernel kills the group, whatever state it is in. */
static bool tie_to_daemon(const struct child *child, struct q_error *err) {
    const int lifeline = child->pipes[LIFELINE][READING];
    return (fcntl(lifeline, F_SETOWN, -child->process) == 0 &&
            fcntl(lifeline, F_SETSIG, SIGKILL) == 0 && fcntl(lifeline, F_SETFL, O_ASYNC) == 0) ||
           q_fail_system(err, errno, "cannot start the runner");
}

static void close_end(int *end) {
    q_close(*end);
    *end = -1;
}

static bool start(struct child *child, struct q_error *err) {
    if (!open_channels(child, err) || !spawn(child, err) || !tie_to_daemon(child, err))
        return false;
    setpriority(PRIO_PROCESS, (id_t)child->process,
                getpriority(PRIO_PROCESS, 0) + Q_WORKER_NICENESS);
    close_end(&child->pipes[OUTPUT][WRITING]);
    close_end(&child->pipes[ERRORS][WRITING]);
    child->heard_at = q_seconds_now();
    return true;
}

static void add_last_words(struct child *child, const char *text, size_t length) {
    struct q_buffer *words = &child->last_words;
    q_buffer_add(words, text, length);
    if (words->length <= LAST_WORDS) return;
    memmove(words->data, words->data + words->length - LAST_WORDS, LAST_WORDS + 1);
    words->length = LAST_WORDS;
}

/* A line that is no message, such as a wrapper's greeting, counts as one of its complaints. */
static bool take_line(struct child *child, struct q_error *err) {
    struct q_arena passing = {0};
    const struct q_buffer *line = &child->line;
    const struct q_json *message = q_json_parse(q_buffer_text(line), line->length, &passing, err);
    const struct q_json *error = q_json_get(message, "error");
    bool ok = message ? !error : err->code != Q_NO_MEMORY;
    if (error) {
        q_json_error(error, err);
    } else if (q_json_get(message, "answer")) {
        child->answer =
            q_json_get(q_json_parse(line->data, line->length, child->arena, err), "answer");
        ok = child->answer != NULL;
    } else if (q_json_get(message, "progress")) {
        child->heard_at = q_seconds_now();
        if (child->task->on_progress)
            child->task->on_progress(child->task->context, q_json_real(message, "progress", 0));
    } else {
        add_last_words(child, q_buffer_text(line), line->length);
    }
    q_arena_free(&passing);
    q_buffer_clear(&child->line);
    return ok;
}

static bool take_output(struct child *child, const char *bytes, size_t length,
                        struct q_error *err) {
    while (length && !child->answer) {
        const char *end = memchr(bytes, '\n', length);
        const size_t part = end ? (size_t)(end + 1 - bytes) : length;
        q_buffer_add(&child->line, bytes, part);
        if (!q_buffer_ok(&child->line, err)) return false;
        if (child->line.length > LONGEST_LINE)
            return q_fail(err, Q_CRASHED, "the runner wrote a line of over 16 MiB");
        if (end && !take_line(child, err)) return false;
        bytes += part;
        length -= part;
    }
    return true;
}

static bool listen_briefly(struct child *child, bool *heard, struct q_error *err) {
    struct pollfd events[] = {[OUTPUT] = {.fd = child->pipes[OUTPUT][READING], .events = POLLIN},
                              [ERRORS] = {.fd = child->pipes[ERRORS][READING], .events = POLLIN}};
    *heard = poll(events, Q_COUNT(events), TICK_MS) > 0;
    for (size_t i = 0; *heard && i < Q_COUNT(events); i++) {
        char bytes[1 << 14];
        if (!events[i].revents) continue;
        const ssize_t length = read(events[i].fd, bytes, sizeof bytes);
        if (length <= 0)
            close_end(&child->pipes[i][READING]);
        else if (i == ERRORS)
            add_last_words(child, bytes, (size_t)length);
        else if (!take_output(child, bytes, (size_t)length, err))
            return false;
    }
    return true;
}

static const char *last_words(struct child *child) {
    struct q_buffer *words = &child->last_words;
    while (words->length && strchr("\n ", words->data[words->length - 1]))
        words->data[--words->length] = '\0';
    const char *last = strrchr(q_buffer_text(words), '\n');
    return last ? last + 1 : q_buffer_text(words);
}

static bool explain_death(struct child *child, const siginfo_t *death, struct q_error *err) {
    const bool has_exited = death->si_code == CLD_EXITED;
    /* systemd ends the daemon and the runner at the same moment. */
    for (int tick = 0; !has_exited && death->si_status == SIGTERM && tick < TICKS_FOR_OWN_STOP;
         tick++) {
        if (child->task->job->stop) return q_fail(err, Q_STOPPED, "stopped");
        poll(NULL, 0, TICK_MS);
    }
    if (!has_exited && death->si_status == SIGKILL)
        return q_fail(err, Q_NO_MEMORY,
                      "the runner was killed, as the system does when memory runs out; free some, "
                      "or give fewer --tokens or --runtime reference, and retry");
    if (has_exited)
        q_error_set(err, Q_CRASHED, "the runner ended with status %d", death->si_status);
    else
        q_error_set(err, Q_CRASHED, "the runner crashed with SIG%s",
                    sigabbrev_np(death->si_status));
    if (*last_words(child)) q_error_suffix(err, "its last words were: %s", last_words(child));
    return false;
}

static bool hear_out(struct child *child, struct q_error *err) {
    const struct q_job *job = child->task->job;
    for (;;) {
        siginfo_t death = {0};
        bool heard;
        waitid(P_PID, (id_t)child->process, &death, WEXITED | WNOHANG | WNOWAIT);
        if (!listen_briefly(child, &heard, err)) return false;
        if (child->answer) return true;
        if (job->stop) return q_fail(err, Q_STOPPED, "stopped");
        if (death.si_pid && !heard) return explain_death(child, &death, err);
        const int64_t patience = job->runner->patience_seconds;
        if (q_seconds_now() - child->heard_at > (double)patience)
            return q_fail(err, Q_CRASHED,
                          "the runner seems to hang, as it got no further in %" PRId64
                          " seconds; if it is only slow, raise the setting runner_patience_seconds",
                          patience);
    }
}

const struct q_json *q_child_run(const struct q_child_task *task, struct q_arena *arena,
                                 struct q_error *err) {
    struct child child = {.task = task, .request = -1, .arena = arena};
    memset(child.pipes, -1, sizeof child.pipes);
    const bool ok = start(&child, err) && hear_out(&child, err);
    if (child.process) {
        kill(-child.process, SIGKILL);
        waitpid(child.process, NULL, 0);
    }
    q_close(child.request);
    for (size_t i = 0; i < PIPES; i++) {
        q_close(child.pipes[i][READING]);
        q_close(child.pipes[i][WRITING]);
    }
    q_buffer_free(&child.line);
    q_buffer_free(&child.last_words);
    return ok ? child.answer : NULL;
}
