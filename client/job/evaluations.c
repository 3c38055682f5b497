#include "client/job/evaluations.h"

#include <math.h>
#include <string.h>

#include "client/job/each.h"
#include "client/output/evaluation.h"

/* Devices differ by far less. */
static const double SAME_PERPLEXITY = 1e-3;

static bool has_same_reference(const struct q_json *a, const struct q_json *b) {
    const double ours = q_json_real(evaluation_of(a), "reference_perplexity", 0),
                 theirs = q_json_real(evaluation_of(b), "reference_perplexity", 0);
    return fabs(ours - theirs) <= SAME_PERPLEXITY * ours;
}

static void check_comparable(struct client *client, const struct q_json *first,
                             const struct q_json *job) {
    const char *id = q_json_text(job, "job", "");
    if (!evaluation_of(job))
        client_fail_with(client, Q_WRONG_STATE,
                         "job %s has no evaluation; name jobs of `evaluate`, or of `compress "
                         "--max-kl`, that ran the model",
                         id);
    const bool has_same_text = strcmp(q_json_text(evaluation_of(first), "text_hash", ""),
                                      q_json_text(evaluation_of(job), "text_hash", "")) == 0;
    if (!has_same_text || !has_same_reference(first, job))
        client_fail_with(
            client, Q_INVALID,
            "jobs %s and %s have different %s, so their figures cannot be compared; evaluate "
            "with the same reference, --text, --tokens and --context",
            q_json_text(first, "job", ""), id, has_same_text ? "references" : "tokens");
}

const struct q_json *fetch_evaluations(struct client *client) {
    const struct q_json *jobs = fetch_jobs(client);
    Q_JSON_EACH (job, jobs)
        check_comparable(client, jobs->first, job);
    return jobs;
}
