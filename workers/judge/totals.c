#include "workers/judge/totals.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "lib/architectures/roles.h"
#include "workers/judge/assess.h"

static void add_sums(struct q_sums *total, const struct q_sums *sums) {
    total->aa += sums->aa;
    total->ab += sums->ab;
    total->bb += sums->bb;
    total->dd += sums->dd;
    total->max_abs_d = fmax(total->max_abs_d, sums->max_abs_d);
}

static struct q_label group_label(uint32_t group) {
    struct q_label label;
    snprintf(label.text, sizeof label.text, "group %" PRIu32, group);
    return label;
}

static void count_substitution(struct q_totals *totals, struct q_label asked,
                               struct q_label written) {
    if (strcmp(asked.text, written.text) == 0) return;
    for (size_t i = 0; i < totals->substitution_count; i++) {
        struct q_substitution *known = &totals->substitutions[i];
        if (strcmp(known->asked.text, asked.text) != 0) continue;
        if (strcmp(known->written.text, written.text) != 0) continue;
        known->tensors++;
        return;
    }
    if (totals->substitution_count == Q_MOST_SUBSTITUTIONS) return;
    totals->substitutions[totals->substitution_count++] =
        (struct q_substitution){.asked = asked, .written = written, .tensors = 1};
}

static void add_substitution(struct q_totals *totals, const struct q_item *item) {
    /* A tensor that was kept after all, or whose coding a size then chose, has no substitute. */
    if (!item->remark || !q_coding_is_lossy(&item->coding)) return;
    if (item->asked_codec) {
        const struct q_coding asked = {.codec = item->asked_codec, .dtype = item->coding.dtype};
        count_substitution(totals, q_coding_label(&asked), q_coding_label(&item->coding));
    } else if (item->asked_group) {
        count_substitution(totals, group_label(item->asked_group), group_label(item->coding.block));
    }
}

void q_totals_add(struct q_totals *totals, const struct q_item *planned,
                  const struct q_result *result, const struct q_findings *found) {
    const struct q_tensor *tensor = result->tensor;
    if (!tensor || !planned->reference) return;
    add_substitution(totals, planned);
    if (found->mismatched) totals->has_mismatch = true;
    if (isnan(result->metrics.cosine)) return;
    /* Its values were not understood, so their difference says nothing. */
    if (result->diagnosis && strcmp(result->diagnosis, "unchecked") == 0) return;
    totals->compared_tensors++;
    add_sums(&totals->everything, &found->sums);
    if (q_dtypes[tensor->coding.dtype].family >= Q_REAL && !q_is_derived(tensor->name))
        add_sums(&totals->weights, &found->sums);
}

static void put_substitutions(const struct q_totals *totals, struct q_writer *writer) {
    q_put_array(writer, "substitutions");
    for (size_t i = 0; i < totals->substitution_count; i++) {
        const struct q_substitution *substitution = &totals->substitutions[i];
        q_put_object(writer, NULL);
        q_put_text(writer, "asked", substitution->asked.text);
        q_put_text(writer, "written", substitution->written.text);
        q_put_count(writer, "tensors", substitution->tensors);
        q_put_end(writer);
    }
    q_put_end(writer);
}

void q_totals_write(const struct q_totals *totals, struct q_writer *writer) {
    /* Positions and masks would outweigh the weights and hide their error. They count only when
     * the weights are exact, so that 0 means that all is exact. */
    const struct q_sums *sums =
        totals->weights.max_abs_d > 0 ? &totals->weights : &totals->everything;
    const bool is_defined = totals->compared_tensors && !totals->has_mismatch;
    const double relative_mse = sums->max_abs_d > 0 ? sums->dd / sums->aa : 0;
    q_put_real(writer, "relative_mse", is_defined ? relative_mse : NAN);
    q_put_real(writer, "cosine", is_defined ? q_cosine_of(sums) : NAN);
    q_put_count(writer, "compared_tensors", totals->compared_tensors);
    put_substitutions(totals, writer);
}
