"""Seeds that are small whole models: with a card, a tokenizer, shards or an adapter."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fuzz.bundles import bundle, files_in
from support import adapters, ggufs, models, pickles, schemes, vocabularies
from support.daemon import Daemon
from support.models import gaussian

CARD = """---
license: mit
tags: [a, b]
language: en
datasets: [org/data-set]
base_model:
\t- org/Small-135M-Instruct-v0.1
model_name: Org/Tiny-8x1.5B-Chat-v2
---
"""
POOLING = "sentence_transformers.models.Pooling"


def tiny_tensors(rows: int = 8) -> models.Tensors:
    """Those of a Llama that is 4 wide, as an input may have 16 KiB."""
    tensors = {
        name: gaussian(*(size // 64 for size in values.shape))
        for name, values in ggufs.llama_tensors(1, 256).items()
    }
    return tensors | {"model.embed_tokens.weight": gaussian(rows, 4)}


def tiny_llama(folder: Path, rows: int = 8, **config: object) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "vocab_size": rows}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1}
    return ggufs.save_llama(folder, tiny_tensors(rows), **sizes | config)


def converted(daemon: Daemon, folder: Path) -> Iterator[tuple[str, bytes]]:
    """GGUFs with each kind of tokenizer and of rotary scaling."""
    original = {"original_max_position_embeddings": 128}
    factors = {"short_factor": [1.0], "long_factor": [2.0]}
    usual = vocabularies.byte_level()
    for rows, tokenizer, scaling in [
        (8, usual, None),
        (272, vocabularies.sentencepiece(), None),
        (16, vocabularies.wordpiece(), None),
        (8, usual, {"rope_type": "linear", "factor": 2}),
        (8, usual, {"rope_type": "yarn", "factor": 4} | original),
        (8, usual, {"rope_type": "llama3", "factor": 8} | original),
        (8, usual, {"rope_type": "longrope"} | original | factors),
    ]:
        source = tiny_llama(folder / "llama", rows, rope_scaling=scaling)
        (source / "tokenizer.json").write_text(json.dumps(tokenizer))
        (source / "chat_template.jinja").write_text("{{ a }}")
        output = folder / "converted.gguf"
        output.unlink(missing_ok=True)
        # A pair that quantd refuses is still a seed as a folder.
        daemon.run("compress", source, output, "--codec", "f16", status=None)
        yield "directory", bundle(files_in(source))
        if output.exists():
            yield "gguf", output.read_bytes()


def folders(folder: Path) -> Iterator[bytes]:
    files = files_in(tiny_llama(folder / "llama"))
    sampling = {"do_sample": True, "temperature": 0.5, "top_k": 2, "top_p": 0.9}
    yield bundle(files | {"README.md": CARD, "generation_config.json": sampling})
    pooling = {"modules.json": [{"type": POOLING, "path": "p"}, {"type": "a.Dense"}]}
    yield bundle(files | pooling | {"p/config.json": {"pooling_mode_cls_token": True}})
    tensors = {"a.weight": gaussian(2, 4), "b.weight": gaussian(2, 4)}
    for name, save in (("shards", models.save_sharded), ("pickles", pickles.save_sharded)):
        (folder / name).mkdir(exist_ok=True)
        yield bundle(files_in(save(folder / name, tensors)))
    (folder / "split").mkdir(exist_ok=True)
    floats = {name: values.astype(np.float32) for name, values in tensors.items()}
    ggufs.save(folder / "split/m.gguf", floats, split_max_tensors=1)
    yield bundle(files_in(folder / "split"))
    for scheme, name in (("gptq-4", "quantize"), ("awq", "quant"), ("nvfp4-modelopt", "hf_quant")):
        stored = schemes.SCHEMES[scheme](gaussian(32, 64))
        files = files_in(schemes.save(folder / "scheme", {"l": stored}))
        yield bundle(files | {"config.json": {}, f"{name}_config.json": stored.settings})


def with_adapters(folder: Path, a_gguf: bytes) -> Iterator[bytes]:
    base, query = tiny_tensors(), "model.layers.0.self_attn.q_proj"
    lora, embedding = adapters.factors(base, "q_proj", rank=2), "model.embed_tokens"
    ones = np.ones(4, np.float32)
    looked_up = {"lora_embedding_A": gaussian(2, 8), "lora_embedding_B": gaussian(4, 2)}
    trained = {f"{embedding}.token_adapter.trainable_tokens_delta": gaussian(2, 4)}
    cases = [
        ({}, {"use_rslora": True, "fan_in_fan_out": True, "init_lora_weights": "gaussian"}),
        ({}, {"alpha_pattern": {r"layers\.[0-9]\d{0,2}\.(?:self_attn|\w+)\.q.*?": 2, "^a$": 1}}),
        ({f"{query}.lora_magnitude_vector": ones}, {"use_dora": True}),
        ({f"{query}.lora_B.bias": ones, f"{query}.base_layer.bias": ones}, {"lora_bias": True}),
        ({f"{embedding}.{k}": v for k, v in looked_up.items()}, {"ensure_weight_tying": True}),
        ({"lm_head.weight": gaussian(9, 4)}, {"modules_to_save": ["lm_head"]}),
        ({"score.weight": gaussian(2, 4)}, {"modules_to_save": ["score"], "task_type": "SEQ_CLS"}),
        (trained, {"trainable_token_indices": {"embed_tokens": [3, 1]}}),
        ({}, {"layer_replication": [[0, 1]]}),
    ]
    tiny_llama(folder / "merge/base")
    for more, settings in cases:
        adapters.save(lora | more, str(folder / "merge/adapter"), **settings)
        yield bundle(files_in(folder / "merge"))
    adapters.save(lora, str(folder / "merge/adapter"))
    files = files_in(folder / "merge")
    yield bundle(files | {"adapter/tokenizer.json": files["base/tokenizer.json"]})
    own = {name: content for name, content in files.items() if name.startswith("adapter/")}
    yield bundle(own | {"base": a_gguf})


def whole_models(folder: Path) -> Iterator[tuple[str, bytes]]:
    folder.mkdir(parents=True, exist_ok=True)
    with Daemon() as daemon:
        seeds = list(converted(daemon, folder))
    a_gguf = next(data for fuzzer, data in seeds if fuzzer == "gguf")
    yield from seeds
    yield from (("directory", data) for data in folders(folder))
    yield from (("adapter", data) for data in with_adapters(folder, a_gguf))
