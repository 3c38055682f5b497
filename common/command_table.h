/* The one table of commands, job kinds and options. It feeds qctl's parsing, help, manual page and
 * completion, the daemon's validation, the protocol's schema, the Python client, and the hash of a
 * request.
 *
 * This file is included several times. The includer defines the macros for the rows that it wants:
 *
 *   Q_JOB_KIND(name, ...)   a struct q_command, planned by workers/kinds/NAME.c
 *   Q_COMMAND(name, ...)    a struct q_command, run by run_NAME in client/commands/
 *   Q_OPTION(name, ...)     a struct q_option
 *   Q_OUTPUT(...)           a kind of output and its codecs, for codec_advice.c
 *
 * Help lists the rows in the order in which they stand here. */
#ifndef Q_JOB_KIND
#define Q_JOB_KIND(name, ...)
#endif
#ifndef Q_COMMAND
#define Q_COMMAND(name, ...)
#endif
#ifndef Q_OPTION
#define Q_OPTION(name, ...)
#endif
#ifndef Q_OUTPUT
#define Q_OUTPUT(...)
#endif

/* The names that --codec takes, by what they write. */
#define QZ_CODECS "lossless, lossless-fast, trellis, trellis-fast, tq3, tq4"
#define SERVER_CODECS "kgroup, w4a16, w8a16, fp8, fp8-block, nvfp4"
#define GGUF_MIXES "q2_k, q3_k_s, q3_k_m, q3_k_l, q4_k_s, q4_k_m, q5_k_s, q5_k_m"
#define MORE_GGUF_MIXES "iq4_xs, iq4_nl, q4_1, q5_0, q5_1"
#define GGUF_OF_ONE_TYPE "q4_0, q4_k, q5_k, q6_k, q8_0, f16, bf16, f32"
#define GGUF_CODECS GGUF_MIXES ", " MORE_GGUF_MIXES ", " GGUF_OF_ONE_TYPE ", gguf"
#define HCT_CODECS "hct-spectral, hct-lossless, hct-lz4, hct-int4, hct-int8"

// clang-format off

Q_OUTPUT(.suffix = ".gguf", .what = "a GGUF", .codecs = GGUF_CODECS, .usual = "q4_k_m")
Q_OUTPUT(.suffix = ".safetensors", .what = "an MLX or vLLM checkpoint", .is_directory = true,
    .codecs = "mlx, " SERVER_CODECS)
Q_OUTPUT(.suffix = ".qz", .what = "a .qz", .codecs = QZ_CODECS, .usual = "trellis")
Q_OUTPUT(.suffix = ".hct", .what = "HCT files", .is_directory = true, .codecs = HCT_CODECS)

#define CODECS_HELP                                                                                \
    "  A GGUF file, for llama.cpp\n"                                                               \
    "    its usual mixes   " GGUF_MIXES ",\n"                                                      \
    "                      " MORE_GGUF_MIXES "\n"                                                  \
    "    one type          " GGUF_OF_ONE_TYPE "\n"                                                 \
    "    the best mix      gguf, with --size or --bits\n"                                          \
    "  A directory\n"                                                                              \
    "    for mlx-lm        mlx\n"                                                                  \
    "    for vLLM          " SERVER_CODECS " (transformers loads them too)\n"                      \
    "    for abaddon       " HCT_CODECS "\n"                                                       \
    "  A .qz file, or a directory of them like the source\n"                                       \
    "    for quantd        " QZ_CODECS "\n"

/* Second names of compress */

#define LIKE_COMPRESS                                                                              \
    .kind = "compress", .submits = true, .has_reference = true, .writes = true,                    \
    .runs_in_parts = true, .least_words = 2, .most_words = 2, .arguments = "SRC DST"

Q_COMMAND(quantize, LIKE_COMPRESS,
    .heading = "Make a model",
    .summary = "quantize a model for llama.cpp (GGUF), MLX or vLLM",
    .description =
        "Quantizes a model, and measures the error of every tensor. It is `qctl compress`, except\n"
        "that --codec or a recipe must name the codec, which decides what is written:\n"
        "\n"
        CODECS_HELP
        "\n"
        "`qctl compress --help` shows a recipe.",
    .examples =
        "  qctl quantize model/ model.gguf --codec q4_k_m\n"
        "  qctl quantize model/ model-mlx --codec mlx --bits 4\n"
        "  qctl quantize model/ model-fp8 --codec fp8\n"
        "  qctl quantize model/ model.gguf --codec gguf --size 4GB --dry-run\n")

Q_COMMAND(convert, LIKE_COMPRESS,
    .summary = "write a model in another format; the same as quantize",
    .description =
        "Writes a model in another format. It is `qctl compress`, except that --codec or a recipe\n"
        "must name the codec, which decides what is written:\n"
        "\n"
        CODECS_HELP
        "\n"
        "To turn a model into plain safetensors, use `qctl decompress`.",
    .examples =
        "  qctl convert model/ model.gguf --codec bf16\n"
        "  qctl convert model.gguf model-mlx --codec mlx --bits 8\n")

/* Job kinds */

Q_JOB_KIND(compress,
    .has_reference = true, .writes = true, .runs_in_parts = true,
    .arguments = "SRC DST",
    .summary = "compress a model, losslessly unless you name a codec",
    .description =
        "Compresses a model. Every chunk is decoded again and compared with its source, and DST\n"
        "appears only when it is whole. The codec, by default lossless, decides what is written:\n"
        "\n"
        CODECS_HELP
        "\n"
        "In a recipe, a tensor takes the first rule that matches it:\n"
        "  codec: mlx\n"
        "  rules:\n"
        "    - {match: \"*.down_proj.weight\", bits: 6}\n"
        "    - {match: \"lm_head.*\", keep: true}\n"
        "For a GGUF, a rule can name the exact type, as in {match: \"lm_head.*\", type: q8_0}.",
    .examples =
        "  qctl compress model.safetensors model.qz\n"
        "  qctl compress hf://HuggingFaceTB/SmolLM2-135M-Instruct smol-4bit --codec mlx\n"
        "  qctl compress model/ small.qz --codec trellis --size 4GB\n"
        "  qctl compress model/ model.gguf --codec q4_k_m\n"
        "  qctl compress model/ model.gguf --codec gguf --size 4GB --calibration c.safetensors\n"
        "  qctl compress model/ model.gguf --codec q8_0 --split-size 48GB --set general.name=Mine\n"
        "  qctl compress base/ tuned.gguf --codec q4_k_m --adapter lora/\n"
        "  qctl compress model/ mixed/ --recipe mixed.yaml --dry-run\n")

Q_JOB_KIND(decompress,
    .has_reference = true, .writes = true, .runs_in_parts = true,
    .arguments = "SRC DST",
    .summary = "restore a model as safetensors",
    .description =
        "Restores a .qz as it was laid out, or turns any model that `qctl formats` lists into\n"
        "plain floats. A DST that ends in .safetensors gets all the tensors in one file.",
    .examples =
        "  qctl decompress model.qz model.safetensors\n"
        "  qctl decompress base/ merged/ --adapter lora/\n"
        "  qctl decompress smol.qz embeddings.safetensors --only '*embed*' --dtype f32\n")

Q_JOB_KIND(verify,
    .heading = "Check and measure a model",
    .has_reference = true, .has_candidate = true, .runs_in_parts = true,
    .arguments = "REFERENCE CANDIDATE",
    .summary = "compare two models, tensor by tensor",
    .description =
        "Compares each tensor of REFERENCE with its namesake in CANDIDATE, whatever their "
        "formats,\n"
        "dtypes and shards, and says what is wrong with any that differs by more than noise. "
        "Exits\n"
        "with 1 if any fails. Between folders and GGUF files, it compares the settings and the\n"
        "tokenizers too. Prefixes, tied heads, stacked experts and fused modules pair by\n"
        "themselves. For other names, a map has the reference's on the left:\n"
        "  model.layers.*.mlp.up_proj.weight: layers.*.feed_forward.w3.weight\n"
        "  h.*.mlp.c_fc.weight: {name: blocks.*.fc.weight, transpose: true}",
    .examples =
        "  qctl verify model.safetensors model.qz\n"
        "  qctl verify base/ merged/ --adapter lora/\n"
        "  qctl verify original/ converted/ --min-cosine 0.999 --only '*.mlp.*'\n")

Q_JOB_KIND(compare,
    .has_reference = true, .has_candidate = true, .runs_in_parts = true, .only_measures = true,
    .arguments = "A B",
    .summary = "show which tensors moved between two models, and how far",
    .description =
        "Pairs the tensors of two models as verify does, such as a base and its fine-tune, and\n"
        "gives their distance by layer and by module. It looks for no fault, and exits with 0\n"
        "unless a gate is missed or a model is damaged. `qctl report` draws the map.",
    .examples =
        "  qctl compare base/ tuned/\n"
        "  qctl compare step-1000/ step-2000/ --only '*.mlp.*' --json\n")

Q_JOB_KIND(check,
    .has_candidate = true,
    .arguments = "MODEL",
    .summary = "look for damage, with no reference",
    .description =
        "Reads a whole model, and checks its structure, index and checksums, its shapes against "
        "its\n"
        "config, and its values for NaN and for weights or experts that are all zeros. Exits "
        "with 1\n"
        "if it is damaged.",
    .examples = "  qctl check smol.qz\n")

Q_JOB_KIND(evaluate,
    .has_reference = true, .has_candidate = true, .runs_model = true,
    .arguments = "REFERENCE CANDIDATE",
    .summary = "run two models, and measure how their answers differ",
    .description =
        "Runs both models on a text, and gives the KL divergence of CANDIDATE from REFERENCE, how\n"
        "often their first choices agree, and both perplexities. For an encoder it compares the\n"
        "last hidden states. Exits with 1 if the settings or tokenizers differ, if CANDIDATE does\n"
        "not load, or if a gate is missed. It needs a Python with PyTorch and transformers.",
    .examples =
        "  qctl evaluate model/ model.gguf --text wiki.txt --tokens 8192\n"
        "  qctl evaluate model/ small.qz --text chats.jsonl --max-kl 0.05\n"
        "  qctl evaluate model/ 4bit/ --runtime reference\n")

Q_JOB_KIND(calibrate,
    .has_reference = true, .writes = true, .runs_model = true,
    .arguments = "MODEL OUT",
    .summary = "measure the inputs of a model's matrices",
    .description =
        "Runs a model on a text, a layer at a time, and saves what --calibration needs: the second\n"
        "moments of each matrix's input, and how sensitive the model is to each matrix. An OUT that\n"
        "ends in .gguf is llama.cpp's importance matrix instead, for --imatrix. It needs a Python\n"
        "with PyTorch and transformers.",
    .examples =
        "  qctl calibrate model/ imatrix.gguf --text varied.txt\n"
        "  qctl calibrate model/ calibration.safetensors --text varied.txt --dry-run\n")

/* Other commands */

Q_COMMAND(inspect,
    .least_words = 1, .most_words = 2,
    .arguments = "MODEL [TENSOR]",
    .summary = "list a model's tensors, or look into one",
    .description =
        "Lists a model's tensors with their true bits per weight. With TENSOR, reads that one and\n"
        "shows its range, counts and first values. Of an .hct file it also shows the header and "
        "each\n"
        "fragment, as far as they can be read.",
    .examples =
        "  qctl inspect smol.qz\n"
        "  qctl inspect model-hct-45pct/model_norm_weight.hct\n"
        "  qctl inspect original/ model.norm.weight --against converted/\n")

Q_COMMAND(jobs,
    .heading = "Read the results",
    .arguments = "",
    .summary = "list the jobs",
    .description = "Lists the jobs, oldest first.",
    .examples = "  qctl jobs --limit 10\n")

Q_COMMAND(show,
    .most_words = 1,
    .arguments = "[ID]",
    .summary = "show one job",
    .description =
        "Shows a job, by default your latest: its state or verdict, and what was asked for.",
    .examples =
        "  qctl show\n"
        "  qctl show 12 --json\n")

Q_COMMAND(results,
    .most_words = SIZE_MAX,
    .arguments = "[ID]...",
    .summary = "list a job's result for each tensor",
    .description =
        "Lists each tensor's result for a job, by default your latest. --json and --csv give\n"
        "every column. With a gate or --strict, it judges the stored metrics again by those "
        "alone,\n"
        "reads no model, and exits with 1 if any tensor fails. --markdown prints evaluations as a\n"
        "table for a model card, and --junit prints one or several jobs as a test report.",
    .examples =
        "  qctl results --worst 10\n"
        "  qctl results 12 --csv > results.csv\n"
        "  qctl results 12 --min-cosine 0.999 --worst 10\n"
        "  qctl results --junit --strict > report.xml\n"
        "  qctl results --markdown 12 13 14\n")

Q_COMMAND(diff,
    .least_words = 2, .most_words = 2,
    .arguments = "ID ID",
    .summary = "show which tensors got better or worse",
    .description =
        "Lists the tensors whose verdict changed from the first job to the second, or whose error\n"
        "changed by more than 1%, worse ones first. --json and --csv list the others too.",
    .examples = "  qctl diff 12 13\n")

Q_COMMAND(report,
    .most_words = SIZE_MAX,
    .arguments = "[ID]... -o FILE",
    .summary = "write a job's results as one HTML page",
    .description =
        "Writes one HTML file that needs no network: the verdict, a map of the error by layer and\n"
        "module, error against bits per weight, the error along the worst tensors' rows, and a\n"
        "table to sort and filter. For an evaluation it shows the error that each layer adds, and\n"
        "for several, their divergence against size. An earlier report is replaced.",
    .examples =
        "  qctl report -o report.html\n"
        "  qctl report 12 13 14 -o sizes.html\n")

Q_COMMAND(query,
    .least_words = 1, .most_words = 1,
    .arguments = "SQL",
    .summary = "run read-only SQL on the results",
    .description =
        "Runs one read-only SQL statement. The views are `jobs`, `results`, `evaluations`,\n"
        "`layer_errors` and `dependencies`.",
    .examples =
        "  qctl query \"SELECT tensor, cosine FROM results WHERE verdict != 'pass'\"\n"
        "  qctl query 'PRAGMA table_info(results)'\n")

Q_COMMAND(wait,
    .heading = "Control jobs",
    .most_words = SIZE_MAX,
    .arguments = "[ID]...",
    .summary = "wait for jobs, and exit as the worst did",
    .description =
        "Waits for jobs, by default your latest, and exits with the worst of their statuses.\n"
        "Ctrl-C stops the waiting and leaves the jobs running.",
    .examples =
        "  qctl wait 12 13\n"
        "  qctl wait --all\n")

Q_COMMAND(pause,
    .most_words = 1,
    .arguments = "[ID]",
    .summary = "stop a job, keeping its place",
    .description =
        "Stops a job, by default your latest, and frees its memory. It keeps its place, also\n"
        "across a restart, until `qctl resume`.",
    .examples = "  qctl pause 12\n")

Q_COMMAND(resume,
    .most_words = 1,
    .arguments = "[ID]",
    .summary = "let a paused job go on",
    .description = "Lets a paused job, by default your latest, go on from where it stopped.",
    .examples = "  qctl resume 12 && qctl wait 12\n")

Q_COMMAND(retry,
    .most_words = 1,
    .arguments = "[ID]",
    .summary = "run a failed or cancelled job again",
    .description =
        "Queues a failed or cancelled job again, by default your latest, under the same id.",
    .examples = "  qctl retry 12 && qctl wait 12\n")

Q_COMMAND(cancel,
    .least_words = 1, .most_words = SIZE_MAX,
    .arguments = "ID...",
    .summary = "end jobs, and remove their partial output",
    .description = "Ends unfinished jobs, and removes what they had written so far.",
    .examples = "  qctl cancel 12 13\n")

Q_COMMAND(rm,
    .most_words = SIZE_MAX,
    .arguments = "ID...",
    .summary = "forget jobs and their results",
    .description =
        "Removes ended jobs and their results from the database. Their output files stay.\n"
        "--older-than takes your own jobs, or everyone's if you are root.",
    .examples =
        "  qctl rm 12 13\n"
        "  qctl rm --older-than 30d\n")

Q_COMMAND(batch,
    .heading = "Work at scale",
    .least_words = 1, .most_words = 1,
    .arguments = "FILE",
    .summary = "run the steps of a YAML file, as far as they are not done",
    .description =
        "Runs several jobs from one file, and ends with a table and an HTML report of each output's\n"
        "size, error and KL divergence. Every step is checked before any runs. Run again, it does\n"
        "only what is missing or stale. A step is a command with its output or candidate, and then\n"
        "that command's options. A list gives one job for each value:\n"
        "  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct\n"
        "  steps:\n"
        "    - calibrate: out/imatrix.gguf\n"
        "      text: varied.txt\n"
        "    - quantize: out/{model}-{CODEC}.gguf\n"
        "      codec: [q3_k_m, q4_k_m, q6_k]\n"
        "      imatrix: out/imatrix.gguf\n"
        "    - verify: all\n"
        "    - evaluate: all\n"
        "      text: other.txt\n"
        "A step waits for those whose outputs it reads, and is cancelled if one of them fails.\n"
        "Paths start at the file's folder, and the report goes beside the file.",
    .examples =
        "  qctl batch release.yaml --dry-run\n"
        "  qctl batch release.yaml -o release.html\n")

Q_COMMAND(assemble,
    .least_words = 1, .most_words = 1, .submits = true,
    .arguments = "DIR",
    .summary = "publish a job that was run in parts",
    .description =
        "Joins the parts that `--part I/N --parts DIR` left, publishes the same bytes as one run\n"
        "would have, and records it as one job. Nothing is coded again. If a part is missing,\n"
        "unfinished or of another job, it says which, and how to redo it. DIR is left as it is.",
    .examples =
        "  qctl compress model/ model.gguf --codec q4_k_m --part 1/2 --parts work/\n"
        "  qctl compress model/ model.gguf --codec q4_k_m --part 2/2 --parts work/\n"
        "  qctl assemble work/\n")

Q_COMMAND(slurm,
    .least_words = 1, .most_words = SIZE_MAX, .wraps_job = true,
    .arguments = "-- COMMAND...",
    .summary = "spread a job over a Slurm cluster",
    .description =
        "Submits a compress, decompress, verify or compare command as a job array of --tasks\n"
        "parts, and a step that assembles them. Waits, and exits as the command would. The nodes\n"
        "must see the same files and this qctl. Each task uses the processors and GPUs that Slurm\n"
        "gives it.",
    .examples =
        "  qctl slurm --tasks 16 --sbatch --cpus-per-task=32 --sbatch --time=1:00:00 -- \\\n"
        "      compress model/ small.qz --codec trellis --bits 3.5\n"
        "  qctl slurm --tasks 4 --print -- verify model/ model.gguf >verify.sh\n")

Q_COMMAND(status,
    .heading = "The daemon",
    .never_starts_daemon = true,
    .arguments = "",
    .summary = "show the daemon and what it is doing",
    .description =
        "Shows the daemon, its workers, its GPUs and its running jobs. Exits with 2 if none is "
        "running.",
    .examples = "  qctl status\n")

Q_COMMAND(metrics,
    .never_starts_daemon = true,
    .arguments = "[-o FILE]",
    .summary = "print the daemon's metrics for Prometheus",
    .description =
        "Prints the queue, jobs by verdict, bytes, memory, GPUs and the database's state in\n"
        "Prometheus' text format. It never starts a daemon, and says `quantd_up 0` if none runs.\n"
        "With -o it replaces the file in one step, as node_exporter needs.",
    .examples = "  qctl metrics\n"
                "  qctl metrics -o /var/lib/prometheus/node-exporter/quantd.prom\n")

Q_COMMAND(formats,
    .arguments = "",
    .summary = "list what quantd reads, writes and has proven",
    .description =
        "Lists the formats and quantizations that quantd reads, the codecs that it writes, and the\n"
        "model types whose output its tests load in the real runtime.",
    .examples = "  qctl formats\n")

Q_COMMAND(selftest,
    .arguments = "",
    .summary = "test the kernels on this machine",
    .description =
        "Runs the CPU's quantized matmul kernels on cases with known answers. With --device gpu,\n"
        "runs those cases on each GPU, the TurboQuant validation tests, and every kernel beside "
        "the\n"
        "CPU's; --device auto does both. Exits with 1 if any fails.",
    .examples =
        "  qctl selftest\n"
        "  qctl selftest --device gpu\n")

Q_COMMAND(shutdown,
    .never_starts_daemon = true,
    .arguments = "",
    .summary = "stop the daemon",
    .description =
        "Stops the daemon, and returns when it has gone. Unfinished jobs keep their place.",
    .examples = "  qctl shutdown\n")

/* Options that say what a job does */

Q_OPTION(codec, .type = Q_OPTION_TEXT, .places = Q_CODEC_SETTING, .commands = "compress",
    .choices = QZ_CODECS ", mlx, " SERVER_CODECS ", " GGUF_CODECS ", " HCT_CODECS,
    .metavar = "NAME", .help = "one of those above")

Q_OPTION(bits, .type = Q_OPTION_REAL, .places = Q_CODEC_SETTING, .commands = "compress",
    .is_target = true,
    .metavar = "N", .help = "for each weight; gguf, trellis and mlx take fractions")

Q_OPTION(size, .type = Q_OPTION_SIZE, .places = Q_JOB_SETTING | Q_IN_RECIPE, .commands = "compress",
    .is_target = true,
    .metavar = "BYTES", .help = "gguf, mlx, trellis: the most it may take, such as 4GB")

Q_OPTION(group, .type = Q_OPTION_INTEGER, .places = Q_CODEC_SETTING, .commands = "compress",
    .metavar = "N", .help = "weights per scale (default: mlx 64, kgroup 32, others 128)")

Q_OPTION(retention, .type = Q_OPTION_REAL, .places = Q_CODEC_SETTING, .commands = "compress",
    .is_target = true,
    .metavar = "R", .help = "hct-spectral: the share of coefficients to keep")

Q_OPTION(target_cosine, .type = Q_OPTION_REAL, .places = Q_CODEC_SETTING, .commands = "compress",
    .is_target = true,
    .metavar = "X", .help = "trellis, hct-spectral: the least for any tensor")

Q_OPTION(target_relative_mse, .type = Q_OPTION_REAL, .places = Q_CODEC_SETTING,
    .commands = "compress", .is_target = true,
    .metavar = "X", .help = "trellis: the most for any tensor")

Q_OPTION(plain, .type = Q_OPTION_FLAG, .places = Q_CODEC_SETTING, .commands = "compress",
    .help = "the upstream rule and bytes, with no search")

Q_OPTION(mix, .type = Q_OPTION_FLAG, .places = Q_JOB_SETTING | Q_IN_RECIPE, .commands = "compress",
    .help = "q4_0, q4_k, q5_k, q6_k, q8_0: llama.cpp's mix, not one type")

Q_OPTION(imatrix, .type = Q_OPTION_PATH, .places = Q_JOB_SETTING, .commands = "compress",
    .is_input = true,
    .metavar = "FILE", .help = "llama.cpp's importance matrix, to steer the search")

Q_OPTION(calibration, .type = Q_OPTION_PATH, .places = Q_JOB_SETTING, .commands = "compress",
    .is_input = true,
    .metavar = "FILE", .help = "from `qctl calibrate`, to round and share a size by")

Q_OPTION(base, .type = Q_OPTION_MODEL, .places = Q_JOB_SETTING, .group = Q_EVERY_JOB,
    .commands = "inspect", .is_input = true,
    .metavar = "MODEL", .help = "the model to store a delta from, or where a delta's base went")

Q_OPTION(pre_tokenizer, .type = Q_OPTION_TEXT, .places = Q_JOB_SETTING, .commands = "compress",
    .metavar = "NAME", .help = "for a GGUF, llama.cpp's name for how the tokenizer splits text")

Q_OPTION(split_size, .type = Q_OPTION_SIZE, .places = Q_JOB_SETTING | Q_IN_RECIPE,
    .commands = "compress", .least = 1, .most = INFINITY,
    .metavar = "BYTES", .help = "split a GGUF into files of at most this size, such as 48GB")

Q_OPTION(set, .type = Q_OPTION_TEXTS, .places = Q_JOB_SETTING, .commands = "compress",
    .metavar = "KEY=VALUE", .help = "set a key of a GGUF; may be repeated")

Q_OPTION(keep, .type = Q_OPTION_TEXTS, .places = Q_JOB_SETTING, .commands = "compress",
    .metavar = "GLOB", .help = "leave the tensors that match exact; may be repeated")

Q_OPTION(pytorch, .type = Q_OPTION_FLAG, .places = Q_JOB_SETTING, .commands = "compress",
    .help = "also compress the PyTorch files that lie beside the model")

Q_OPTION(recipe, .type = Q_OPTION_RECIPE, .places = Q_ON_COMMAND_LINE, .commands = "compress",
    .metavar = "FILE", .help = "codec options for each tensor, in YAML")

Q_OPTION(save_recipe, .type = Q_OPTION_PATH, .places = Q_ON_COMMAND_LINE, .commands = "compress",
    .metavar = "FILE", .help = "with --dry-run, write the choice that meets a size")

Q_OPTION(rules, .type = Q_OPTION_RULES, .places = Q_IN_JOB | Q_IN_RECIPE, .commands = "compress",
    .help = "a recipe's rules; see docs/quantizing.md")

Q_OPTION(match, .type = Q_OPTION_TEXT, .places = Q_IN_RULE, .commands = "compress",
    .required = true,
    .help = "the tensors that the rule is for")

Q_OPTION(keep, .type = Q_OPTION_FLAG, .places = Q_IN_RULE, .commands = "compress",
    .help = "leave them exact")

Q_OPTION(type, .type = Q_OPTION_TEXT, .places = Q_IN_RULE, .commands = "compress",
    .choices = "q2_k, q3_k, q4_k, q5_k, q6_k, iq4_xs, iq4_nl, q4_0, q4_1, q5_0, q5_1, q8_0, f16, "
               "bf16, f32",
    .remedy = "a mix such as q4_k_m is a `codec`",
    .help = "their exact GGUF type")

Q_OPTION(adapter, .type = Q_OPTION_MODEL, .places = Q_JOB_SETTING,
    .commands = "compress, decompress, verify, compare", .is_input = true,
    .metavar = "DIR", .help = "a LoRA of peft's, to merge into the first model as it is read")

Q_OPTION(architecture, .type = Q_OPTION_ARCHITECTURE, .places = Q_JOB_SETTING,
    .commands = "compress, decompress, verify, compare, check",
    .metavar = "FILE", .help = "the roles and names of a model type's tensors, in YAML")

Q_OPTION(matmul, .type = Q_OPTION_FLAG, .places = Q_JOB_SETTING, .commands = "verify",
    .help = "also compare matrix products, by the candidate's kernel")

Q_OPTION(dtype, .type = Q_OPTION_TEXT, .places = Q_JOB_SETTING, .commands = "decompress",
    .choices = "f32, f16, bf16",
    .metavar = "TYPE", .help = "write floats as f32, f16 or bf16")

Q_OPTION(only, .type = Q_OPTION_TEXTS, .places = Q_JOB_SETTING,
    .commands = "decompress, verify, compare",
    .metavar = "GLOB", .help = "only the tensors that match; may be repeated")

Q_OPTION(partial, .type = Q_OPTION_FLAG, .places = Q_JOB_SETTING, .commands = "verify",
    .help = "a tensor that the candidate lacks only warns")

Q_OPTION(map, .type = Q_OPTION_NAME_MAP, .places = Q_JOB_SETTING, .commands = "verify, compare",
    .metavar = "FILE", .help = "pairs of names, in YAML or JSON")

/* Options for running a model */

Q_OPTION(max_kl, .type = Q_OPTION_REAL, .places = Q_JOB_SETTING, .commands = "compress, evaluate",
    .same_records = true, .least = 0, .most = INFINITY,
    .metavar = "X", .help = "run the model, and fail if its mean KL divergence is higher")

Q_OPTION(text, .type = Q_OPTION_PATH, .places = Q_JOB_SETTING,
    .commands = "compress, evaluate, calibrate", .is_input = true,
    .metavar = "FILE", .help = "UTF-8 or JSON Lines to run it on (default: it writes its own)")

Q_OPTION(tokens, .type = Q_OPTION_INTEGER, .places = Q_JOB_SETTING,
    .commands = "compress, evaluate, calibrate", .least = 2, .most = 1 << 22,
    .metavar = "N", .help = "only the text's first N tokens")

Q_OPTION(context, .type = Q_OPTION_INTEGER, .places = Q_JOB_SETTING,
    .commands = "compress, evaluate, calibrate", .least = 2, .most = 1 << 20,
    .metavar = "N", .help = "tokens in a window (default 512)")

Q_OPTION(runtime, .type = Q_OPTION_TEXT, .places = Q_JOB_SETTING, .commands = "compress, evaluate",
    .choices = "auto, native, reference",
    .metavar = "NAME", .help = "auto, native (as its users run it) or reference (by layer)")

Q_OPTION(block, .type = Q_OPTION_INTEGER, .places = Q_JOB_SETTING, .commands = "calibrate",
    .least = 16, .most = 1 << 16,
    .metavar = "N", .help = "columns in a block of moments (default 2048, or less to save space)")

Q_OPTION(sensitivity_tokens, .type = Q_OPTION_INTEGER, .places = Q_JOB_SETTING,
    .commands = "calibrate", .least = 0, .most = 1 << 22,
    .metavar = "N", .help = "tokens to measure sensitivities on (default 4096; 0 for none)")

/* Options for clusters. A job's `parts` and `part_count` come from --part and from assemble. */

Q_OPTION(part, .type = Q_OPTION_TEXT, .places = Q_ON_COMMAND_LINE, .group = Q_JOBS_IN_PARTS,
    .metavar = "I/N", .help = "do only share I of N, with no daemon; see assemble")

Q_OPTION(parts, .type = Q_OPTION_PATH, .places = Q_ON_COMMAND_LINE, .group = Q_JOBS_IN_PARTS,
    .commands = "slurm",
    .metavar = "DIR", .help = "where the shares go, on a file system that all can see")

Q_OPTION(parts, .type = Q_OPTION_PATH, .places = Q_IN_JOB, .group = Q_EVERY_JOB,
    .same_records = true,
    .help = "the directory of the parts; set by assemble")

Q_OPTION(part_count, .type = Q_OPTION_INTEGER, .places = Q_IN_JOB, .group = Q_EVERY_JOB,
    .help = "how many parts there are; set by assemble")

Q_OPTION(tasks, .type = Q_OPTION_INTEGER, .places = Q_ON_COMMAND_LINE, .commands = "slurm",
    .metavar = "N", .help = "how many parts to cut the job into")

Q_OPTION(sbatch, .type = Q_OPTION_TEXTS, .places = Q_ON_COMMAND_LINE, .commands = "slurm",
    .metavar = "ARG", .help = "one more argument for sbatch; may be repeated")

Q_OPTION(print, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE, .commands = "slurm",
    .help = "only write the script, to standard output")

/* Options of the other commands */

Q_OPTION(output, .type = Q_OPTION_PATH, .places = Q_ON_COMMAND_LINE, .commands = "report, batch, metrics",
    .letter = 'o',
    .metavar = "FILE", .help = "the file to write; also -o")

Q_OPTION(against, .type = Q_OPTION_MODEL, .places = Q_ON_COMMAND_LINE, .commands = "inspect",
    .metavar = "CANDIDATE", .help = "compare the tensor with its namesake there")

Q_OPTION(all, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE, .commands = "wait",
    .help = "every job of yours that nobody has waited for")

Q_OPTION(older_than, .type = Q_OPTION_TEXT, .places = Q_ON_COMMAND_LINE, .commands = "rm",
    .metavar = "AGE", .help = "every job that ended that long ago: 30d, 12h, 2w")

Q_OPTION(limit, .type = Q_OPTION_INTEGER, .places = Q_ON_COMMAND_LINE, .commands = "jobs",
    .metavar = "N", .help = "only the latest N")

Q_OPTION(worst, .type = Q_OPTION_INTEGER, .places = Q_ON_COMMAND_LINE, .commands = "results",
    .metavar = "N", .help = "only the worst N, worst first")

Q_OPTION(markdown, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE, .commands = "results",
    .help = "evaluations, as a table for a model card")

Q_OPTION(junit, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE, .commands = "results",
    .help = "JUnit XML, for a CI system")

Q_OPTION(csv, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE,
    .commands = "results, diff, query",
    .help = "every column, as CSV")

/* Options of every job */

Q_OPTION(dry_run, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE, .group = Q_EVERY_JOB,
    .commands = "batch",
    .help = "only show the sizes, disk and memory it would take")

Q_OPTION(detach, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE, .group = Q_EVERY_JOB,
    .commands = "batch",
    .help = "print the job's id instead of waiting for it")

Q_OPTION(reconnect, .type = Q_OPTION_INTEGER, .places = Q_ON_COMMAND_LINE, .group = Q_EVERY_JOB,
    .commands = "wait, batch",
    .metavar = "SECONDS", .help = "how long to wait for a lost daemon (default 120)")

Q_OPTION(events, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE, .group = Q_EVERY_JOB,
    .commands = "wait, batch",
    .help = "progress as lines of JSON on standard error")

Q_OPTION(priority, .type = Q_OPTION_INTEGER, .places = Q_ON_COMMAND_LINE, .group = Q_EVERY_JOB,
    .commands = "batch",
    .metavar = "N", .help = "higher runs first (default 0)")

Q_OPTION(after, .type = Q_OPTION_TEXTS, .places = Q_ON_COMMAND_LINE, .group = Q_EVERY_JOB,
    .commands = "batch",
    .metavar = "ID", .help = "start only once that job has succeeded; may be repeated")

Q_OPTION(device, .type = Q_OPTION_TEXT, .places = Q_JOB_SETTING, .group = Q_EVERY_JOB,
    .commands = "selftest, batch", .same_records = true,
    .choices = "auto, cpu, gpu", .remedy = "the daemon's `gpus` setting chooses among GPUs",
    .metavar = "DEVICE", .help = "auto (the default for jobs), cpu or gpu")

Q_OPTION(gpu_environment, .type = Q_OPTION_TEXTS, .places = Q_IN_JOB, .group = Q_EVERY_JOB,
    .same_records = true,
    .help = "the caller's variables that hide GPUs, such as CUDA_VISIBLE_DEVICES=0")

Q_OPTION(force, .type = Q_OPTION_FLAG, .places = Q_JOB_SETTING, .group = Q_EVERY_JOB,
    .commands = "report, batch, metrics", .same_records = true,
    .help = "replace a file, or a directory that a job wrote")

Q_OPTION(strict, .type = Q_OPTION_FLAG, .places = Q_JOB_SETTING, .group = Q_EVERY_JOB,
    .commands = "results", .same_records = true,
    .help = "warnings fail")

Q_OPTION(min_cosine, .type = Q_OPTION_REAL, .places = Q_JOB_SETTING, .group = Q_EVERY_JOB,
    .commands = "results", .same_records = true, .least = -1, .most = 1,
    .metavar = "X", .help = "fail a tensor whose cosine is lower")

Q_OPTION(max_mse, .type = Q_OPTION_REAL, .places = Q_JOB_SETTING, .group = Q_EVERY_JOB,
    .commands = "results", .same_records = true, .least = 0, .most = INFINITY,
    .metavar = "X", .help = "fail a tensor whose mean squared error is higher")

Q_OPTION(max_relative_mse, .type = Q_OPTION_REAL, .places = Q_JOB_SETTING, .group = Q_EVERY_JOB,
    .commands = "results", .same_records = true, .least = 0, .most = INFINITY,
    .metavar = "X", .help = "the same, relative to the tensor's mean square")

Q_OPTION(max_abs_error, .type = Q_OPTION_REAL, .places = Q_JOB_SETTING, .group = Q_EVERY_JOB,
    .commands = "results", .same_records = true, .least = 0, .most = INFINITY,
    .metavar = "X", .help = "fail a tensor with any error larger than this")

/* Options of every command */

Q_OPTION(json, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE, .group = Q_EVERY_COMMAND,
    .help = "print one JSON value")

Q_OPTION(socket, .type = Q_OPTION_PATH, .places = Q_ON_COMMAND_LINE, .group = Q_EVERY_COMMAND,
    .metavar = "PATH", .help = "the daemon to use (also QUANTD_SOCKET)")

Q_OPTION(no_start, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE, .group = Q_EVERY_COMMAND,
    .help = "fail rather than start a daemon")

Q_OPTION(help, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE, .group = Q_EVERY_COMMAND,
    .letter = 'h',
    .help = "show this help")

Q_OPTION(version, .type = Q_OPTION_FLAG, .places = Q_ON_COMMAND_LINE,
    .help = "show the version")

// clang-format on

#undef QZ_CODECS
#undef SERVER_CODECS
#undef GGUF_MIXES
#undef MORE_GGUF_MIXES
#undef GGUF_OF_ONE_TYPE
#undef GGUF_CODECS
#undef HCT_CODECS
#undef CODECS_HELP
#undef LIKE_COMPRESS
#undef Q_OUTPUT
#undef Q_JOB_KIND
#undef Q_COMMAND
#undef Q_OPTION
