"""From safetensors to Q4_K_M in one checked step, beside llama.cpp's two unchecked ones."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

from bench.gguf_codecs import llama_quantize
from bench.harness import Bench, race, remove, timed
from support import ggufs, llama_cpp, models
from support.daemon import Daemon

TOKENS = 250_000
SET = ["q2_k", "q3_k_m", "iq4_xs", "q4_k_m", "q5_k_m", "q6_k", "q8_0"]


def grow_vocabulary(real_model: Path, folder: Path) -> None:
    """The converter knows a tokenizer by how it cuts one text, so a real one gets more merges."""
    tokenizer = json.loads((real_model / "tokenizer.json").read_text())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    pieces = [token for token in vocabulary if token.isascii() and token.isalpha()]
    starts = [token for token in vocabulary if token[0] == "Ġ" and token[1:].isalpha()]
    chance = random.Random(0)
    while len(vocabulary) < TOKENS:
        left, right = chance.choice(starts), chance.choice(pieces)
        if left + right not in vocabulary:
            vocabulary[left + right] = len(vocabulary)
            merges.append(f"{left} {right}" if isinstance(merges[0], str) else [left, right])
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, indent=2, ensure_ascii=False))
    settings = json.loads((real_model / "tokenizer_config.json").read_text())
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def save_wide_llama(folder: Path, real_model: Path) -> Path:
    """369 million Gaussian weights, whose rows all suit the K types."""
    sizes = {256: 1024, 128: 512, 512: 3584, 8: TOKENS}
    tensors = {
        name: models.gaussian(*map(sizes.get, w.shape), seed=i)
        for i, (name, w) in enumerate(ggufs.llama_tensors(8).items())
    }
    ggufs.save_llama(
        folder,
        tensors,
        architectures=["LlamaForCausalLM"],
        hidden_size=1024,
        intermediate_size=3584,
        num_hidden_layers=8,
        vocab_size=TOKENS,
        eos_token_id=2,
    )
    grow_vocabulary(real_model, folder)
    return folder


def run_converter(model: Path, output: Path) -> None:
    script = llama_cpp.FOLDER / "source/convert_hf_to_gguf.py"
    subprocess.run(
        [sys.executable, script, model, "--outtype", "bf16", "--outfile", output],
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        capture_output=True,
        check=True,
    )


def compare(bench: Bench, name: str, model: Path) -> None:
    ours, floats, theirs = (bench.folder / f"{stem}.gguf" for stem in ("ours", "bf16", "theirs"))
    with Daemon(bench.folder) as daemon:
        best = race(
            ours=timed(lambda: daemon.run("compress", model, ours, "--codec", "q4_k_m"), ours),
            converter=timed(lambda: run_converter(model, floats), floats),
            quantizer=timed(lambda: llama_quantize(floats, theirs, "q4_k_m"), theirs),
        )
        peak = daemon.peak_memory() / 2**20
    assert ggufs.types(ours) == ggufs.types(theirs)
    bench.report(
        f"safetensors to q4_k_m, {name}, two threads",
        f"{best['ours']:.2f} s, llama.cpp {best['converter']:.2f} s + {best['quantizer']:.2f} s",
        (best["converter"] + best["quantizer"]) / best["ours"],
    )
    bench.report("peak RSS in MiB", "the daemon, over all of those runs", peak)
    for made in (ours, floats, theirs):
        remove(made)


def gguf_conversion(bench: Bench) -> None:
    if not bench.real_model:
        print("SKIPPED: llama.cpp's converter takes only a real model's tokenizer")
        return
    real = shutil.copytree(bench.real_model, bench.folder / "real")
    compare(bench, "the real model", real)
    remove(real)
    wide = save_wide_llama(bench.folder / "wide", bench.real_model)
    compare(bench, f"369M weights with {TOKENS:,} tokens", wide)
    remove(wide)


def gguf_set(bench: Bench) -> None:
    """A batch that also verifies each file, beside llama.cpp's converter and then its quantizer."""
    if not bench.real_model:
        print("SKIPPED: llama.cpp's converter takes only a real model's tokenizer")
        return
    real = shutil.copytree(bench.real_model, bench.folder / "real")
    ours, floats, theirs = (bench.folder / name for name in ("set", "bf16.gguf", "theirs.gguf"))
    batch = bench.folder / "set.yaml"
    steps = [{"quantize": "set/{codec}.gguf", "codec": SET, "mix": True}, {"verify": "all"}]
    batch.write_text(json.dumps({"model": "real", "steps": steps}))

    def make_theirs() -> None:
        run_converter(real, floats)
        for mix in SET:
            llama_quantize(floats, theirs, mix)

    with Daemon(bench.folder) as daemon:
        best = race(
            3,
            ours=timed(lambda: daemon.run("batch", batch), ours),
            again=timed(lambda: daemon.run("batch", batch)),
            theirs=timed(make_theirs, floats),
        )
    bench.report(
        f"a set of {len(SET)} GGUF files, two threads",
        f"{best['ours']:.2f} s, llama.cpp {best['theirs']:.2f} s",
        best["theirs"] / best["ours"],
    )
    bench.report("seconds to find that it is up to date", "the same batch again", best["again"])
    for made in (real, ours, floats, theirs):
        remove(made)
