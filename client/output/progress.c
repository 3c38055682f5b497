#include "client/output/progress.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/output/events.h"
#include "client/output/print.h"
#include "common/threads.h"

enum { BAR_WIDTH = 20 };

static bool drawn;

void progress_clear(void) {
    if (drawn) fputs("\r\033[K", stderr);
    drawn = false;
}

void progress_notice(const char *text) {
    progress_clear();
    if (events_enabled())
        event_send("notice", text, NULL);
    else
        complain("%s", text);
}

/* Smoothed over a few seconds. The first bytes seen are not counted: they may be from an earlier
 * run. */
static void update_rate(struct progress *progress, double done) {
    const double now = q_seconds_now(), elapsed = now - progress->since;
    if (progress->bytes_then > 0 && done >= progress->bytes_then) {
        const double latest = (done - progress->bytes_then) / elapsed;
        const double weight = progress->rate > 0 ? elapsed / (elapsed + 2) : 1;
        progress->rate += weight * (latest - progress->rate);
    }
    progress->since = now;
    progress->bytes_then = done;
}

static void add_bar(struct q_buffer *line, struct progress *progress, double done, double total) {
    const double share = done / total;
    update_rate(progress, done);
    q_buffer_add_text(line, " [");
    for (int i = 0; i < BAR_WIDTH; i++)
        q_buffer_add_text(line, i < (int)(share * BAR_WIDTH) ? "#" : ".");
    q_buffer_printf(line, "] %3d%% of %s", (int)(100 * share), q_size_label((uint64_t)total).text);
    if (progress->rate >= 1)
        q_buffer_printf(line, "  %s/s  %s left", q_size_label((uint64_t)progress->rate).text,
                        q_time_label((total - done) / progress->rate).text);
}

static struct q_buffer line_of(struct progress *progress, const char *label, double done,
                               double total) {
    struct q_buffer line = {0};
    q_buffer_add_text(&line, label);
    if (total > 0)
        add_bar(&line, progress, done, total);
    else
        progress->bytes_then = 0;
    return line;
}

static void draw(const char *text) {
    if (!isatty(STDERR_FILENO)) return;
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    fprintf(stderr, "\r%.*s\033[K", size.ws_col ? size.ws_col - 1 : 79, text);
    drawn = true;
}

void progress_draw(struct progress *progress, const char *label, double done, double total) {
    struct q_buffer line = line_of(progress, label, done, total);
    draw(q_buffer_text(&line));
    q_buffer_free(&line);
}

void progress_show(void *context, const struct q_json *event) {
    struct progress *progress = context;
    const char *what = q_json_get(event, "part") ? "part" : "job",
               *number = q_json_text(event, what, ""), *state = q_json_text(event, "state", "");
    if (strcmp(state, "paused") == 0 && !progress->told_paused) {
        char notice[96];
        snprintf(notice, sizeof notice, "job %s is paused; `qctl resume %s` lets it go on", number,
                 number);
        progress_notice(notice);
        progress->told_paused = true;
    }
    const bool running = strcmp(state, "running") == 0;
    char label[96];
    snprintf(label, sizeof label, "%s%s %s %s%s%s", progress->prefix ? progress->prefix : "", what,
             number, q_json_text(event, "kind", ""), running ? "" : " is ", running ? "" : state);
    struct q_buffer line = line_of(progress, label, q_json_real(event, "bytes_done", 0),
                                   running ? q_json_real(event, "bytes_total", 0) : 0);
    if (events_enabled())
        event_send("progress", q_buffer_text(&line), event);
    else
        draw(q_buffer_text(&line));
    q_buffer_free(&line);
}
