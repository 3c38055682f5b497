#include "common/codec_advice.h"

#include <string.h>

#include "common/numbers.h"
#include "common/text.h"

struct output {
    const char *suffix; /* of its files */
    bool is_directory;  /* of such files, and never one alone */
    const char *what, *codecs;
    const char *usual; /* the codec to try first */
};

static const struct output outputs[] = {
#define Q_OUTPUT(...) {__VA_ARGS__},
#include "common/command_table.h"
};

static const struct output *output_named(const char *destination) {
    for (size_t i = 0; i < Q_COUNT(outputs); i++)
        if (q_has_suffix(destination, outputs[i].suffix)) return &outputs[i];
    return NULL;
}

static void add_fitting_codecs(const struct output *output, struct q_error *err) {
    if (output->is_directory)
        q_error_suffix(err, "for %s, name a directory with no suffix, and give --codec one of: %s",
                       output->what, output->codecs);
    else
        q_error_suffix(err, "for %s, give --codec %s or another of: %s", output->what,
                       output->usual, output->codecs);
    if (strcmp(output->suffix, ".safetensors") == 0)
        q_error_suffix(err, "for one file of plain floats, use `qctl decompress`");
}

bool q_fail_no_codec(const char *command, const char *destination, struct q_error *err) {
    q_error_set(err, Q_INVALID, "%s needs a codec to write %.300s", command, destination);
    const struct output *named = output_named(destination);
    if (named) {
        add_fitting_codecs(named, err);
        return false;
    }
    for (size_t i = 0; i < Q_COUNT(outputs); i++) {
        const struct output *output = &outputs[i];
        if (output->is_directory)
            q_error_suffix(err, "for %s, give --codec one of: %s", output->what, output->codecs);
        else
            q_error_suffix(err, "for %s, end the name in %s and give a codec such as %s",
                           output->what, output->suffix, output->usual);
    }
    q_error_suffix(err, "for plain floats, use `qctl decompress`");
    return false;
}

bool q_fail_wrong_suffix(const char *destination, const char *suffix, const char *codec,
                         const char *codec_suffix, struct q_error *err) {
    const struct output *named = output_named(destination);
    if (codec)
        q_error_set(err, Q_INVALID, "%s: the %s codec writes %s, not a %s file, so %s", destination,
                    codec, codec_suffix ? codec_suffix : "a directory", suffix,
                    codec_suffix ? "change the suffix" : "leave the suffix out");
    else
        q_error_set(err, Q_INVALID,
                    "%s: the suffix is %s, but with no --codec, compress writes a lossless %s%s",
                    destination, suffix, codec_suffix, named ? "" : "; change the suffix");
    const bool has_said_all = !named || (named->is_directory && !codec_suffix);
    if (!has_said_all) add_fitting_codecs(named, err);
    return false;
}
