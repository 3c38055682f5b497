#include "client/core/unknown.h"

#include <string.h>
#include <strings.h>

#include "common/suggestion.h"

/* Other programs' words for the same thing, which spelling alone would not find. */
struct synonyms {
    const char *ours, *theirs;
};

static const struct synonyms command_synonyms[] = {
    {"quantize", "quantization, quantisation, requantize, gguf, mlx"},
    {"convert", "export"},
    {"compress", "pack, zip, archive"},
    {"decompress", "dequantize, dequantise, dequant, uncompress, unpack, unzip, extract, restore, "
                   "merge"},
    {"check", "validate, test"},
    {"evaluate", "perplexity, ppl, kl"},
    {"calibrate", "imatrix, calibration"},
    {"inspect", "info, dump"},
    {"jobs", "list, ls, ps, queue, history"},
    {"cancel", "kill, abort, stop"},
    {"rm", "remove, delete, prune"},
    {"formats", "codecs, types"},
    {"--version", "version"},
    {0},
};

static const struct synonyms option_synonyms[] = {
    {"codec", "type, format, outtype, to, quant, quantization, method, scheme"},
    {"bits", "q-bits, bpw"},
    {"group", "q-group-size, group-size"},
    {"force", "f, overwrite"},
    {0},
};

static const char *our_word_for(const struct synonyms *synonyms, const char *word) {
    for (; synonyms->ours; synonyms++) {
        struct q_label theirs;
        for (const char *rest = synonyms->theirs; q_next_name(&rest, &theirs);)
            if (strcasecmp(word, theirs.text) == 0) return synonyms->ours;
    }
    return NULL;
}

void refuse_unknown_command(struct client *client, const char *word) {
    struct q_nearest nearest = {.typed = word};
    Q_EACH_COMMAND (command)
        q_nearest_offer(&nearest, command->name);
    const char *meant = our_word_for(command_synonyms, word);
    if (!meant) meant = q_suggestion(&nearest);
    if (!meant)
        client_fail_with(client, Q_INVALID, "there is no command \"%s\"; `qctl --help` lists them",
                         word);
    client_fail_with(client, Q_INVALID,
                     "there is no command \"%s\"; did you mean \"%s\"? See `qctl --help`", word,
                     meant);
}

static const char *option_meant(struct client *client, const char *name) {
    const char *synonym = our_word_for(option_synonyms, name);
    struct q_nearest nearest = {.typed = name};
    Q_EACH_OPTION (option) {
        if (!q_option_applies(option, client->command, Q_ON_COMMAND_LINE)) continue;
        if (synonym && strcmp(option->name, synonym) == 0) return synonym;
        const struct q_label flag = q_option_flag(option);
        q_nearest_offer(&nearest, client_printf(client, "%s", flag.text + strlen("--")));
    }
    return q_suggestion(&nearest);
}

void refuse_unknown_option(struct client *client, const char *word, const char *name) {
    const char *meant = option_meant(client, name);
    if (meant)
        client_fail_with(client, Q_INVALID, "there is no option %s; did you mean --%s?", word,
                         meant);
    client_fail_with(client, Q_INVALID, "there is no option %s; `qctl %s --help` lists them", word,
                     client->command ? client->command->name : "COMMAND");
}
