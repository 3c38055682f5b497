#include <strings.h>

#include "common/numbers.h"
#include "workers/codecs/hct.h"

static const struct q_codec *const codecs[] = {
    &q_codec_lossless, &q_codec_cast,     &q_codec_mlx,          &q_codec_kgroup,
    &q_codec_tq3,      &q_codec_tq4,      &q_codec_hct_spectral, &q_codec_hct_lossless,
    &q_codec_hct_lz4,  &q_codec_hct_int4, &q_codec_hct_int8};

const struct q_codec *q_codec_named(const char *name, struct q_error *err) {
    for (size_t i = 0; i < Q_COUNT(codecs); i++)
        if (codecs[i]->container && strcasecmp(name, codecs[i]->name) == 0) return codecs[i];
    struct q_buffer names = {0};
    for (size_t i = 0; i < Q_COUNT(codecs); i++)
        if (codecs[i]->container)
            q_buffer_printf(&names, "%s%s", names.length ? ", " : "", codecs[i]->name);
    q_error_set(err, Q_INVALID, "there is no codec \"%.200s\"; the codecs are: %s", name,
                q_buffer_text(&names));
    q_buffer_free(&names);
    return NULL;
}

const struct q_codec *q_codec_with_id(uint64_t id) {
    for (size_t i = 0; id && i < Q_COUNT(codecs); i++)
        if (codecs[i]->id == id) return codecs[i];
    return NULL;
}

bool q_coding_has_no_options(struct q_coding *coding, struct q_error *err) {
    return !(coding->bits || coding->block || coding->plain) ||
           q_fail(err, Q_INVALID,
                  "the %s codec takes no bits, group or plain; those are for mlx and kgroup",
                  coding->codec->name);
}
