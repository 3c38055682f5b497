/* An open HCT file as a tensor like any other. */
#include <math.h>

#include "common/bytes.h"
#include "lib/formats/hct/codecs.h"
#include "lib/formats/hct/hct.h"
#include "lib/formats/hct/names.h"
#include "lib/model/whole.h"

/* Integers are stored as f32, and come back as the dtype that the side file gives. */
static void copy_out(const struct q_tensor *tensor, const float *from, size_t count, void *values) {
    const size_t width = q_dtypes[tensor->coding.dtype].bits / 8;
    if (tensor->coding.dtype == Q_F32) {
        memcpy(values, from, count * width);
        return;
    }
    for (size_t i = 0; i < count; i++)
        q_store((char *)values + i * width,
                fabsf(from[i]) < 0x1p63F ? (uint64_t)llrintf(from[i]) : 0, width);
}

static const struct q_hct *hct_of(const struct q_view *view) {
    return (const struct q_hct *)view;
}

static uint64_t whole_memory(const struct q_view *view) {
    const struct q_hct *hct = hct_of(view);
    const bool is_large =
        hct->elements > Q_CHUNK_ELEMENTS || hct->window_log > Q_HCT_USUAL_WINDOW_LOG;
    const bool needs_loading = hct->container != Q_HCT_BLOCKS && is_large;
    return needs_loading ? q_hct_decoding_memory(hct) : 0;
}

static float *decode_whole(const struct q_view *view, const struct q_team *team,
                           enum q_caveat *caveat, struct q_error *err) {
    const size_t mark = q_scratch_mark(team->scratch);
    bool doubtful = false;
    float *values = q_hct_decode(hct_of(view), team, &doubtful, err);
    q_scratch_release(team->scratch, mark);
    if (values && doubtful) *caveat = Q_CAVEAT_CHECKSUM;
    return values;
}

static bool read_loaded(const struct q_tensor *tensor, uint64_t first, size_t count, void *values,
                        struct q_scratch *scratch, struct q_error *err) {
    const struct q_whole *whole = q_whole_find(scratch, tensor->view);
    if (!whole)
        return q_fail(err, Q_UNSUPPORTED,
                      "%s is too large to be part of a quantized weight; decompress it alone first",
                      hct_of(tensor->view)->raw.file->io.path);
    if (whole->damage) {
        *err = *whole->damage;
        return false;
    }
    if (whole->caveat) scratch->caveat = whole->caveat;
    copy_out(tensor, whole->values + first, count, values);
    return true;
}

static bool read_values(const struct q_tensor *tensor, uint64_t first, size_t count, void *values,
                        struct q_scratch *scratch, struct q_error *err) {
    const struct q_hct *hct = hct_of(tensor->view);
    if (hct->container == Q_HCT_BLOCKS)
        return q_hct_read_blocks(hct, first, count, values, scratch, err);
    if (whole_memory(tensor->view)) return read_loaded(tensor, first, count, values, scratch, err);
    const struct q_team alone = {.scratch = scratch};
    float *decoded = decode_whole(tensor->view, &alone, &scratch->caveat, err);
    if (!decoded) return false;
    copy_out(tensor, decoded + first, count, values);
    q_free_large(decoded);
    return true;
}

static bool read_view(const struct q_tensor *tensor, uint64_t first, size_t count, void *values,
                      struct q_scratch *scratch, struct q_error *err) {
    if (read_values(tensor, first, count, values, scratch, err)) return true;
    if (hct_of(tensor->view)->container == Q_HCT_BUNDLE)
        q_error_prefix(err, "tensor \"%.300s\"", tensor->name);
    return false;
}

static void describe(const struct q_view *view, struct q_scratch *scratch,
                     struct q_writer *writer) {
    const size_t mark = q_scratch_mark(scratch);
    q_hct_describe(hct_of(view), scratch, writer);
    q_scratch_release(scratch, mark);
}

/* Without a side file, a tensor's true name shows only in its stem. */
static bool answers_to(const struct q_tensor *tensor, const char *name) {
    return q_hct_compare_stems(tensor->name, name) == 0;
}

static const struct q_view_ops ops = {
    .read = read_view,
    .whole_memory = whole_memory,
    .decode_whole = decode_whole,
    .describe = describe,
    .answers_to = answers_to,
    .guess_note = "HCT files hold no names, so these were guessed from the files' as abaddon does: "
                  "right for Llama, Mistral and Qwen2, and perhaps not for others"};

static const struct q_codec *codec_of(const struct q_hct *hct) {
    switch (hct->encoding) {
    case Q_HCT_UNREAD: return NULL;
    case Q_HCT_PLAIN: return hct->is_zstd ? &q_codec_hct_zstd : &q_codec_hct_lz4;
    case Q_HCT_GROUPS: return hct->dtype == Q_HCT_I4 ? &q_codec_hct_int4 : &q_codec_hct_int8;
    case Q_HCT_LOSSLESS: return &q_codec_hct_lossless;
    case Q_HCT_LOW_RANK: return &q_codec_hct_low_rank;
    case Q_HCT_PROJECTION: return &q_codec_hct_projection;
    default: return &q_codec_hct_spectral;
    }
}

void q_hct_become_view(struct q_hct *hct, struct q_tensor *tensor, enum q_dtype recorded) {
    static const enum q_dtype plain[] = {Q_F32, Q_F16, Q_BF16, Q_I8};
    hct->view.ops = &ops;
    tensor->view = &hct->view;
    tensor->stored_bytes = hct->raw.elements;
    tensor->coding = (struct q_coding){.codec = codec_of(hct), .dtype = Q_F32};
    if (hct->encoding == Q_HCT_PLAIN) {
        tensor->coding.dtype = plain[hct->dtype];
    } else if (hct->encoding == Q_HCT_LOSSLESS && q_dtypes[recorded].family < Q_REAL) {
        tensor->coding.dtype = recorded;
    } else {
        tensor->coding.float_dtype = q_dtype_is_kernel_float(recorded) ? recorded : Q_F32;
        tensor->coding.block = 1;
    }
}

struct q_hct *q_hct_behind(const struct q_tensor *tensor) {
    const struct q_view *view = q_tensor_decoder(tensor);
    return view->ops == &ops ? (struct q_hct *)view : NULL;
}
