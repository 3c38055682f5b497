/* Finding values that are right, but transposed, reshaped or permuted. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/numbers.h"
#include "workers/judge/faults/analysis.h"

enum { TILE = 32, PROBE_LENGTH = 256, SHORTEST_ROW = 16, SAMPLED_ROWS = 24, WIDEST_ROW = 1 << 16 };

/* Whether undoing a fault that leaves `left` of `error` explains it. */
static bool explains(const struct q_analysis *analysis, double left, double error) {
    return left <= analysis->coarsest && left < error / 3;
}

/* Element j * rows + i of the candidate's matrix answers to row i, column j, whatever shape the
 * candidate claims. Adds the squares of a tile, and of its errors. */
static bool compare_tile(struct q_analysis *analysis, uint64_t start, uint64_t rows,
                         uint64_t columns, struct q_row_sums *sums, struct q_error *err) {
    const size_t height = q_min(rows, TILE), width = q_min(columns, TILE);
    const uint64_t top = (rows - height) / 3, left = (columns - width) * 2 / 3;
    float tile[TILE][TILE];
    for (size_t i = 0; i < height; i++) {
        const float *a =
            q_read_floats(&analysis->a, start + (top + i) * columns + left, width, err);
        if (!a) return false;
        memcpy(tile[i], a, width * sizeof *a);
    }
    for (size_t j = 0; j < width; j++) {
        const float *b = q_read_floats(&analysis->b, start + (left + j) * rows + top, height, err);
        if (!b) return false;
        for (size_t i = 0; i < height; i++) {
            sums->aa += (double)tile[i][j] * tile[i][j];
            sums->dd += pow((double)tile[i][j] - b[i], 2);
        }
    }
    return true;
}

bool q_try_transposed(struct q_analysis *analysis, struct q_error *err) {
    const struct q_tensor *a = analysis->suspect->reference, *b = analysis->suspect->candidate;
    if (a->rank < 2) return true;
    const uint64_t rows = a->shape[a->rank - 2], columns = a->shape[a->rank - 1],
                   matrices = a->elements / (rows * columns),
                   wanted = q_min(matrices,
                                  (size_t)TILE * TILE / (q_min(rows, TILE) * q_min(columns, TILE)));
    const bool same_shape = q_same_shape(a, b);
    if (!same_shape && (b->rank != a->rank || q_tensor_columns(b) != rows)) return true;
    struct q_row_sums sums = {0};
    for (uint64_t i = 0; i < wanted; i++)
        if (!compare_tile(analysis, matrices / wanted * i * rows * columns, rows, columns, &sums,
                          err))
            return false;
    if (explains(analysis, sums.dd / sums.aa, same_shape ? analysis->error : INFINITY))
        q_propose(analysis, "transposed", sums.dd / sums.aa,
                  "the candidate is the reference with its %" PRIu64 " rows and %" PRIu64
                  " columns exchanged%s",
                  rows, columns,
                  same_shape && rows != columns ? ", although its shape does not say so" : "");
    return true;
}

bool q_try_reshaped(struct q_analysis *analysis, struct q_error *err) {
    const uint64_t elements = analysis->suspect->reference->elements;
    const size_t count = q_min(elements, (size_t)TILE * TILE);
    const float *a = q_read_floats(&analysis->a, (elements - count) / 2, count, err);
    if (!a) return false;
    const float *b = q_read_floats(&analysis->b, (elements - count) / 2, count, err);
    if (!b) return false;
    struct q_row_sums sums = {0};
    for (size_t i = 0; i < count; i++) {
        sums.aa += (double)a[i] * a[i];
        sums.dd += pow((double)a[i] - b[i], 2);
    }
    if (explains(analysis, sums.dd / sums.aa, INFINITY))
        q_propose(analysis, "shape_mismatch", sums.dd / sums.aa,
                  "the values are in the same order, so it was only reshaped");
    return true;
}

/* Where a row or column of the candidate comes from. */
struct probe {
    uint64_t at, source;
    double power, error, left; /* sums of squares: of its values, in its place, at its source */
    double own_power;          /* of the reference's values in its place */
};

static double power_of(const float *values, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    return sum;
}

/* If a few columns outweigh the rest, all rows are nearly parallel. A row that dropped coefficients
 * have shrunk then matches some other by chance, but it still points the way of its own. */
static bool is_only_thinned(const struct q_analysis *analysis, const struct probe *probe) {
    const double product = (probe->power + probe->own_power - probe->error) / 2;
    return analysis->noise.kind == Q_NOISE_WHITE &&
           product > 0.8 * sqrt(probe->power * probe->own_power);
}

/* Keeps only the probes that match at their sources, and gives their median error there. It is NaN
 * unless most of the probes that were wrong match. */
static double left_by(const struct q_analysis *analysis, struct probe *probes, size_t *count) {
    double left[Q_PROBES];
    size_t wrong = 0, matched = 0;
    for (size_t i = 0; i < *count; i++) {
        const struct probe probe = probes[i];
        if (!(probe.power > 0) || probe.error <= probe.power * analysis->rounding ||
            (probe.source == probe.at && probe.error <= probe.power * analysis->coarsest))
            continue;
        wrong++;
        if (is_only_thinned(analysis, &probe)) continue;
        if (!explains(analysis, probe.left / probe.power, probe.error / probe.power)) continue;
        left[matched] = probe.left / probe.power;
        probes[matched++] = probe;
    }
    *count = matched;
    return matched >= 2 && 4 * matched >= 3 * wrong ? q_median(left, matched) : NAN;
}

static bool are_interleaved(const struct probe *probes, size_t count, uint64_t head, bool back) {
    for (const struct probe *probe = probes; probe < probes + count; probe++) {
        const uint64_t from = back ? probe->at : probe->source,
                       to = back ? probe->source : probe->at;
        if (to != from - from % head + from % (head / 2) * 2 + from % head / (head / 2))
            return false;
    }
    return true;
}

static const char *name_the_order(const struct probe *probes, size_t count, uint64_t length,
                                  bool are_rows) {
    bool halves = true, nearby = true;
    for (const struct probe *probe = probes; probe < probes + count; probe++) {
        halves &= 2 * (q_max(probe->at, probe->source) - q_min(probe->at, probe->source)) == length;
        nearby &= (probe->at ^ probe->source) < (are_rows ? 8 : 64);
    }
    if (halves) return "; the two halves are exchanged";
    for (uint64_t head = 4; are_rows && head <= q_min(length, 1024); head += 2)
        if (length % head == 0 && (are_interleaved(probes, count, head, false) ||
                                   are_interleaved(probes, count, head, true)))
            return "; one side interleaves the halves of each head, as a rotary convention does";
    return nearby ? "; neighbours have changed places, as when codes are unpacked in the wrong "
                    "nibble order"
                  : "";
}

static void propose_order(struct q_analysis *analysis, struct probe *probes, size_t count,
                          uint64_t length, bool are_rows) {
    const double left = left_by(analysis, probes, &count);
    const char *line = are_rows ? "row" : "column";
    if (count && left >= 0)
        q_propose(analysis, are_rows ? "rows_permuted" : "columns_permuted", left,
                  "%s %" PRIu64 " holds the reference's %s %" PRIu64 ", and %s %" PRIu64
                  " its %s %" PRIu64 "%s",
                  line, probes[0].at, line, probes[0].source, line, probes[count - 1].at, line,
                  probes[count - 1].source, name_the_order(probes, count, length, are_rows));
}

/* Stops early once it is above `most`. */
static double distance(const float *a, const float *b, size_t count, double most) {
    double sum = 0;
    for (size_t start = 0; start < count && sum <= most; start += 8)
        for (size_t i = start; i < q_min(start + 8, count); i++)
            sum += ((double)a[i] - b[i]) * ((double)a[i] - b[i]);
    return sum;
}

static int ascending(const void *left, const void *right) {
    const float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* A vector's rows are single values, so it is permuted if both sides sort alike. */
static bool try_sorting(struct q_analysis *analysis, struct q_error *err) {
    const uint64_t count = analysis->suspect->reference->elements;
    if (count > Q_CHUNK_ELEMENTS) return true;
    float *sorted[2];
    for (size_t side = 0; side < 2; side++) {
        const float *values = q_read_floats(side ? &analysis->b : &analysis->a, 0, count, err);
        if (!values) return false;
        sorted[side] = q_arena_copy(&analysis->arena, values, count * sizeof *values, err);
        if (!sorted[side]) return false;
        qsort(sorted[side], count, sizeof *values, ascending);
    }
    const struct q_sums *sums = &analysis->suspect->found->sums;
    const double left = distance(sorted[0], sorted[1], count, INFINITY);
    /* Any two long vectors from one distribution sort nearly alike. */
    if (left <= sums->aa * analysis->rounding && left < sums->dd / (double)q_max(count, 100) / 4)
        q_propose(analysis, "rows_permuted", left / sums->aa,
                  "it has the reference's values in another order");
    return true;
}

/* A convolution's last dimensions are too short to tell rows apart by. */
static uint64_t row_length(const struct q_tensor *tensor) {
    uint64_t length = 1;
    for (size_t i = tensor->rank; i > 1 && length < SHORTEST_ROW; i--)
        length *= tensor->shape[i - 1];
    return length;
}

bool q_try_rows(struct q_analysis *analysis, const uint64_t *places, size_t place_count,
                struct q_error *err) {
    const struct q_tensor *tensor = analysis->suspect->reference;
    const uint64_t length = row_length(tensor), rows = tensor->elements / length;
    if (length == 1) return try_sorting(analysis, err);
    const size_t width = q_min(length, PROBE_LENGTH);
    struct probe probes[Q_PROBES];
    float values[Q_PROBES][PROBE_LENGTH];
    size_t count = 0;
    for (size_t i = 0; i < q_min(place_count, Q_PROBES); i++) {
        const uint64_t row = places[i * place_count / q_min(place_count, Q_PROBES)] / length;
        if (count && probes[count - 1].at == row) continue;
        const float *b = q_read_floats(&analysis->b, row * length, width, err);
        if (!b) return false;
        memcpy(values[count], b, width * sizeof *b);
        const double power = power_of(b, width);
        probes[count++] = (struct probe){
            .at = row, .source = UINT64_MAX, .power = power, .left = power * analysis->coarsest};
    }
    const uint64_t at_once = length > (uint64_t)8 * PROBE_LENGTH ? 1 : (1 << 15) / length;
    for (uint64_t first = 0; first < rows; first += at_once) {
        const uint64_t end = q_min(first + at_once, rows);
        const float *a =
            q_read_floats(&analysis->a, first * length, (end - first - 1) * length + width, err);
        if (!a) return false;
        for (uint64_t row = first; row < end; row++) {
            const float *ours = a + (row - first) * length;
            for (size_t i = 0; i < count; i++) {
                struct probe *probe = &probes[i];
                const double found =
                    distance(ours, values[i], width, row == probe->at ? INFINITY : probe->left);
                if (row == probe->at) {
                    probe->error = found;
                    probe->own_power = power_of(ours, width);
                }
                if (!(found < probe->left)) continue;
                probe->left = found;
                probe->source = row;
            }
        }
    }
    for (size_t i = 0; i < count; i++)
        if (probes[i].source == UINT64_MAX) probes[i].left = INFINITY;
    propose_order(analysis, probes, count, rows, true);
    return true;
}

/* A few rows, with each column's values side by side. */
static float *sample_columns(struct q_analysis *analysis, struct q_reader *reader, size_t height,
                             struct q_error *err) {
    const uint64_t columns = q_tensor_columns(reader->tensor),
                   rows = reader->tensor->elements / columns;
    float *sample = q_arena_alloc(&analysis->arena, columns, height * sizeof *sample, err);
    if (!sample) return NULL;
    for (size_t i = 0; i < height; i++) {
        const float *row = q_read_floats(reader, i * rows / height * columns, columns, err);
        if (!row) return NULL;
        for (size_t j = 0; j < columns; j++)
            sample[j * height + i] = row[j];
    }
    return sample;
}

/* One factor for each column, as when a smoothing scale was dequantized into one side only. */
static bool try_column_factors(struct q_analysis *analysis, const float *a, const float *b,
                               size_t columns, size_t height) {
    const size_t count = q_min(columns, Q_SEGMENTS);
    double left[Q_SEGMENTS], errors[Q_SEGMENTS];
    for (size_t j = 0; j < count; j++) {
        double aa = 0, ab = 0, bb = 0, peak = 0;
        for (size_t i = j * columns / count * height, end = i + height; i < end; i++) {
            aa += (double)a[i] * a[i];
            ab += (double)a[i] * b[i];
            bb += (double)b[i] * b[i];
            peak = fmax(peak, (double)a[i] * a[i]);
        }
        /* Some factor fits any one value, and dropped coefficients move even the largest far. */
        const bool is_one_value = analysis->noise.kind == Q_NOISE_WHITE && peak > 0.9 * aa;
        left[j] = aa * bb > 0 && !is_one_value ? 1 - ab / aa * ab / bb : 1;
        errors[j] = aa > 0 ? (aa - 2 * ab + bb) / aa : 0;
    }
    const double unexplained = q_median(left, count);
    if (!(unexplained < fmin(q_median(errors, count) / 4, analysis->coarsest / 2))) return false;
    q_propose(analysis, "scaled", unexplained, "each column is off by a factor of its own");
    return true;
}

bool q_try_columns(struct q_analysis *analysis, struct q_error *err) {
    const struct q_tensor *tensor = analysis->suspect->reference;
    const uint64_t columns = q_tensor_columns(tensor);
    const size_t height = q_min(tensor->elements / columns, SAMPLED_ROWS);
    if (height < 8 || columns < Q_PROBES || columns > WIDEST_ROW) return true;
    const float *a = sample_columns(analysis, &analysis->a, height, err);
    if (!a) return false;
    const float *b = sample_columns(analysis, &analysis->b, height, err);
    if (!b) return false;
    if (try_column_factors(analysis, a, b, columns, height)) return true;
    size_t first = 0;
    double worst = 0;
    for (size_t j = 0; j + Q_PROBES <= columns; j += Q_PROBES) {
        const double error = distance(a + j * height, b + j * height, Q_PROBES * height, INFINITY);
        if (error > worst) {
            worst = error;
            first = j;
        }
    }
    struct probe probes[Q_PROBES];
    for (size_t i = 0; i < Q_PROBES; i++) {
        const float *column = b + (first + i) * height;
        const double error = distance(a + (first + i) * height, column, height, INFINITY);
        struct probe *probe = &probes[i];
        *probe = (struct probe){.at = first + i,
                                .source = first + i,
                                .power = power_of(column, height),
                                .own_power = power_of(a + (first + i) * height, height),
                                .error = error,
                                .left = error};
        for (size_t j = 0; j < columns; j++) {
            const double found = distance(a + j * height, column, height, probe->left);
            if (found < probe->left) {
                probe->left = found;
                probe->source = j;
            }
        }
    }
    propose_order(analysis, probes, Q_PROBES, columns, false);
    return true;
}
