"""Merging a LoRA, beside peft's merge_and_unload and save_pretrained."""

import os
from functools import partial
from pathlib import Path

from bench.harness import Bench, race, remove, timed
from support.daemon import Daemon

# Two layers of Llama 3 8B.
SIZES = {
    "vocab_size": 1024,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
ADAPTERS = {
    "LoRA of rank 16": {"r": 16},
    "LoRA of rank 128": {"r": 128},
    "DoRA of rank 16": {"r": 16, "use_dora": True},
}


def load(base: Path):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(base, dtype="auto")


def with_peft(base: Path, adapter: Path, output: Path) -> None:
    import peft

    peft.PeftModel.from_pretrained(load(base), adapter).merge_and_unload().save_pretrained(output)


def merging(bench: Bench) -> None:
    import peft
    import torch
    import transformers

    base, adapter, ours, theirs = (bench.folder / n for n in ("base", "lora", "ours", "theirs"))
    config = transformers.LlamaConfig(**SIZES)
    transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(base)
    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    for name, settings in ADAPTERS.items():
        lora = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, **settings)
        peft.get_peft_model(load(base), lora).save_pretrained(adapter)
        with Daemon(bench.folder, threads=threads) as daemon:
            best = race(
                3,
                ours=timed(
                    partial(daemon.run, "decompress", base, ours, "--adapter", adapter), ours
                ),
                theirs=timed(partial(with_peft, base, adapter, theirs), theirs),
            )
            memory = daemon.peak_memory() / 2**20
            daemon.run("verify", base, theirs, "--adapter", adapter)
        figures = f"{best['ours']:.2f} s in {memory:.0f} MiB, peft {best['theirs']:.2f} s"
        bench.report(f"merging a {name}", figures, best["theirs"] / best["ours"])
    for path in (base, adapter, ours, theirs):
        remove(path)
