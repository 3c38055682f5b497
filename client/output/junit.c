#include "client/output/junit.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "client/output/print.h"
#include "common/numbers.h"
#include "common/path_text.h"

/* XML 1.0 has no way to write control characters, U+FFFE or U+FFFF, so they are spelt out. */
static void add_escaped(struct q_buffer *xml, const char *text) {
    static const char *const escapes[][2] = {{"&", "&amp;"},        {"<", "&lt;"},
                                             {">", "&gt;"},         {"\"", "&quot;"},
                                             {"\uFFFE", "\\ufffe"}, {"\uFFFF", "\\uffff"}};
    struct q_buffer printable = {0};
    q_add_printable(&printable, text);
    for (const char *at = q_buffer_text(&printable); *at;) {
        size_t i = 0;
        while (i < Q_COUNT(escapes) && !q_starts_with(at, escapes[i][0]))
            i++;
        if (i < Q_COUNT(escapes)) {
            q_buffer_add_text(xml, escapes[i][1]);
            at += strlen(escapes[i][0]);
        } else {
            q_buffer_add(xml, at++, 1);
        }
    }
    xml->failed |= printable.failed;
    q_buffer_free(&printable);
}

static void add_attribute(struct q_buffer *xml, const char *name, const char *value) {
    q_buffer_printf(xml, " %s=\"", name);
    add_escaped(xml, value);
    q_buffer_add_text(xml, "\"");
}

enum outcome { PASSED, WARNED, FAILED, ERRED };

struct test_case {
    const char *name;
    const char *file; /* NULL for the case of the job itself */
    enum outcome outcome;
    const char *type, *message;
    const struct q_json *result; /* optional */
};

/* GitLab shows an element's text and not its attributes, so the text says it all. */
static void add_explanation(struct q_buffer *xml, const struct test_case *test) {
    static const char *const metrics[] = {"cosine", "relative_mse", "max_abs_error"};
    add_escaped(xml, test->type);
    q_buffer_add_text(xml, ": ");
    add_escaped(xml, test->message);
    for (size_t i = 0; i < Q_COUNT(metrics); i++)
        if (q_json_get(test->result, metrics[i]))
            q_buffer_printf(xml, "\n%s: %s", metrics[i], number_at(test->result, metrics[i]).text);
}

static void add_outcome(struct q_buffer *xml, const struct test_case *test) {
    if (test->outcome == WARNED) {
        q_buffer_add_text(xml, "<system-out>warning: ");
        add_explanation(xml, test);
        q_buffer_add_text(xml, "</system-out>");
        return;
    }
    const char *element = test->outcome == FAILED ? "failure" : "error";
    q_buffer_printf(xml, "<%s", element);
    add_attribute(xml, "type", test->type);
    add_attribute(xml, "message", test->message);
    q_buffer_add_text(xml, ">");
    add_explanation(xml, test);
    q_buffer_printf(xml, "</%s>", element);
}

static void write_case(struct junit *report, const struct test_case *test) {
    struct q_buffer xml = {0};
    q_buffer_add_text(&xml, "    <testcase classname=\"");
    add_escaped(&xml, q_buffer_text(&report->name));
    if (test->file) {
        q_buffer_add_text(&xml, ": ");
        add_escaped(&xml, test->file);
    }
    q_buffer_add_text(&xml, "\"");
    add_attribute(&xml, "name", test->name);
    if (test->outcome == PASSED) {
        q_buffer_add_text(&xml, " time=\"0\"/>\n");
    } else {
        q_buffer_add_text(&xml, " time=\"0\">\n      ");
        add_outcome(&xml, test);
        q_buffer_add_text(&xml, "\n    </testcase>\n");
    }
    fputs(q_buffer_text(&xml), report->cases);
    report->out_of_memory |= xml.failed;
    q_buffer_free(&xml);
    report->tests++;
    report->failures += test->outcome == FAILED;
    report->errors += test->outcome == ERRED;
}

static enum outcome outcome_of(const char *verdict) {
    if (strcmp(verdict, "pass") == 0) return PASSED;
    return strcmp(verdict, "warn") == 0 ? WARNED : FAILED;
}

void junit_add_cases(void *context, const struct q_json *results) {
    Q_JSON_EACH (result, results) {
        const char *verdict = q_json_text(result, "verdict", "");
        const char *diagnosis = q_json_text(result, "diagnosis", verdict);
        /* A file can have several results, and GitLab drops a case whose name it has seen. */
        struct q_label about_file;
        snprintf(about_file.text, sizeof about_file.text, "%s (%s)", diagnosis, verdict);
        const struct test_case test = {.name = q_json_text(result, "tensor", about_file.text),
                                       .file = q_json_text(result, "file", ""),
                                       .outcome = outcome_of(verdict),
                                       .type = diagnosis,
                                       .message = q_json_text(result, "detail", ""),
                                       .result = result};
        write_case(context, &test);
    }
}

/* Says how the job ended wherever its results alone would mislead, or there are none. */
static void write_case_for_job(struct junit *report, const char *verdict) {
    struct test_case test = {.name = "the job", .outcome = ERRED};
    if (verdict) {
        test.outcome = outcome_of(verdict);
        test.type = verdict;
        test.message = "`qctl show` gives the job's summary";
        const bool hides_failure = test.outcome == FAILED && !report->failures;
        if (report->tests && !hides_failure) return;
    } else {
        test.type = q_json_text(report->job, "state", "");
        test.message = q_json_text(q_json_get(report->job, "error"), "message",
                                   "the job has not reached a verdict");
    }
    write_case(report, &test);
}

static bool fail_temporary_file(struct q_error *err) {
    return q_fail_system(err, errno, "the report's temporary file in /tmp");
}

bool junit_begin_suite(struct junit *report, const struct q_json *job, struct q_error *err) {
    const char *source = q_json_text(job, "source", "");
    const char *subject = q_json_text(job, "destination", source);
    report->job = job;
    report->tests = report->failures = report->errors = 0;
    /* CI systems follow a case from run to run by its name, so that has no id unless it must. */
    q_buffer_clear(&report->name);
    q_buffer_printf(&report->name, "%s %s", q_json_text(job, "kind", ""), q_path_name(subject));
    if (report->has_several)
        q_buffer_printf(&report->name, ", job %s", q_json_text(job, "job", ""));
    report->cases = tmpfile();
    return report->cases ? true : fail_temporary_file(err);
}

static void add_properties(struct q_buffer *xml, const struct q_json *object, const char *keys[]) {
    for (; *keys; keys++) {
        if (!q_json_get(object, *keys)) continue;
        q_buffer_printf(xml, "      <property name=\"%s\"", *keys);
        add_attribute(xml, "value", q_json_text(object, *keys, ""));
        q_buffer_add_text(xml, "/>\n");
    }
}

static void add_suite_head(struct q_buffer *xml, const struct junit *report) {
    const struct q_json *summary = q_json_get(report->job, "summary");
    if (!report->started)
        q_buffer_add_text(xml, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                               "<testsuites name=\"quantd\">\n");
    q_buffer_add_text(xml, "  <testsuite");
    add_attribute(xml, "name", q_buffer_text(&report->name));
    q_buffer_printf(xml,
                    " tests=\"%" PRIu64 "\" failures=\"%" PRIu64 "\" errors=\"%" PRIu64
                    "\" skipped=\"0\" time=\"%.3f\">\n",
                    report->tests, report->failures, report->errors,
                    q_json_real(summary, "seconds", 0));
    q_buffer_add_text(xml, "    <properties>\n");
    add_properties(xml, report->job,
                   (const char *[]){"job", "source", "destination", "codec", NULL});
    add_properties(xml, summary,
                   (const char *[]){"relative_mse", "cosine", "true_bits_per_weight", NULL});
    add_properties(xml, q_json_get(summary, "evaluation"), (const char *[]){"kl_mean", NULL});
    q_buffer_add_text(xml, "    </properties>\n");
}

static void print_xml(const struct junit *report, const char *text) {
    if (report->collected)
        q_buffer_add_text(report->collected, text);
    else
        fputs(text, stdout);
}

static bool print_suite(struct junit *report, struct q_error *err) {
    if (ferror(report->cases) || fseek(report->cases, 0, SEEK_SET) != 0)
        return fail_temporary_file(err);
    struct q_buffer head = {0};
    add_suite_head(&head, report);
    head.failed |= report->out_of_memory || report->name.failed;
    const bool is_whole = q_buffer_ok(&head, err);
    if (is_whole) print_xml(report, q_buffer_text(&head));
    q_buffer_free(&head);
    if (!is_whole) return false;
    report->started = true;
    char piece[4096];
    while (fgets(piece, sizeof piece, report->cases))
        print_xml(report, piece);
    if (ferror(report->cases)) return fail_temporary_file(err);
    print_xml(report, "  </testsuite>\n");
    return true;
}

bool junit_end_suite(struct junit *report, const char *verdict, struct q_error *err) {
    write_case_for_job(report, verdict);
    const bool printed = print_suite(report, err);
    fclose(report->cases);
    return printed;
}

void junit_end(struct junit *report) {
    print_xml(report, "</testsuites>\n");
    q_buffer_free(&report->name);
}
