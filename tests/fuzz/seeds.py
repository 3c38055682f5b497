"""Writes each fuzzer's first inputs into FOLDER/NAME. Usage: seeds.py FOLDER"""

import itertools
import json
import shutil
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
import xxhash
import zstandard

from fuzz.bundles import bundle, files_in
from fuzz.folder_seeds import whole_models
from fuzz.job_seeds import job_files
from support import (
    calibrations,
    checkpoints,
    deltas,
    families,
    ggufs,
    hct,
    models,
    pickles,
    schemes,
    vocabularies,
)
from support.daemon import ROOT, Daemon
from support.models import gaussian

WEIGHT = gaussian(8, 64)


def hct_files() -> Iterator[bytes]:
    matrix = gaussian(6, 67, dtype=np.float32)
    fragments, floats = hct.retention(matrix), matrix.tobytes()
    for zstd in (False, True):
        options = {"zstd": zstd, "flags": 0}
        yield hct.htns(matrix.shape, 0, fragments, **options)
        yield hct.lossless(matrix, **options)
        yield hct.hctn(matrix.shape, 0, floats, block=500, zstd=zstd)
        yield hct.hctn((65,), 4, floats[:39], zstd=zstd)
    for encoding, head, count in (
        (0, struct.pack("<4s4I", b"SV03", 6, 1, 0, 6), 6),
        (0, struct.pack("<4s4I", b"SV02", 2, 1, 5, 0), 2),
        (0, struct.pack("<III", 0, 0, 3), 1),
        (1, struct.pack("<IQ", 4, 42), 4),
        (2, struct.pack("<III", 2, 3, 2), 12),
    ):
        yield hct.htns((2, 3), encoding, [head + floats[: 4 * count]], flags=0)
    bare = hct.retention(matrix, 1)[0]
    yield from (bare, bare[:20] + zstandard.compress(bare[24:]))


def pytorch_files(folder: Path) -> Iterator[bytes]:
    saved, _ = pickles.training_checkpoint()
    for protocol in (2, 4):
        for legacy in (False, True):
            yield pickles.save(folder / "seed.pt", saved, protocol, legacy).read_bytes()
    w = gaussian(8, 8, dtype=np.float32)
    subclass = (
        pickles.Global("torch._utils._rebuild_tensor_v2"),
        None,
        pickles.tensor(w).arguments,
    )
    for value in (
        {"a": w, "b": [w.T, w[2:5, ::3]]},
        pickles.Call("collections.OrderedDict", ([["a", w]],)),
        pickles.Call("torch.nn.Linear", (w,), {"_parameters": {"weight": w}}),
        pickles.Call("torch._tensor._rebuild_from_type_v2", (*subclass, {"extra": w})),
    ):
        yield b"!" + pickles.members(value)["data.pkl"]
        yield pickles.save(folder / "seed.pt", value).read_bytes()


def without_checksums(packed: bytes) -> bytes:
    """In the form that qz.c takes."""
    start = struct.unpack_from("<Q", packed, 16)[0]
    index, blocks, offset = zstandard.decompress(packed[start:]), packed[48:start], 0
    for end in range(1, len(blocks) + 1):
        checksum = struct.pack("<Q", xxhash.xxh3_64_intdigest(blocks[offset:end]))
        if checksum in index:
            index, offset = index.replace(checksum, bytes(8)), end
    return struct.pack("<H", len(index)) + index + blocks


def delta_and_fast_files(daemon: Daemon, folder: Path) -> Iterator[bytes]:
    """qz.c has a base with these names and shapes."""
    source, packed = folder / "one.safetensors", folder / "one.qz"
    base = {"w": gaussian(600)}
    with_base = ("--base", models.save(folder / "base.safetensors", base))
    for dtype in (*models.FLOATS.values(), ml_dtypes.float8_e4m3fn):
        models.save(source, {"w": gaussian(2112, dtype=dtype, scale=9)})
        daemon.run("compress", source, packed, "--force", "--codec", "lossless-fast")
        yield without_checksums(packed.read_bytes())
    halved = np.zeros((512, 256), np.float32)
    halved[::128] = gaussian(4, 256)
    models.save(source, {"w": halved})
    daemon.run(
        "compress", source, packed, "--force", "--codec", "trellis-fast", "--target-cosine", 0.99
    )
    yield without_checksums(packed.read_bytes())
    for dtype, options in itertools.product(
        models.FLOATS.values(), ((), ("--codec", "trellis", "--bits", 8))
    ):
        models.save(source, deltas.tuned({"w": base["w"].reshape(1, -1)}, dtype=dtype))
        daemon.run("compress", source, packed, "--force", *with_base, *options)
        of_base = struct.pack("<Q", xxhash.xxh3_64_intdigest(base["w"].astype(dtype).tobytes()))
        yield without_checksums(packed.read_bytes()).replace(of_base, bytes(8))
    # Integers are stored as an XOR.
    counts = np.random.default_rng(0).integers(0, 256, 200, np.uint8)
    models.save(with_base[1], base | {"counts": counts})
    models.save(source, {"counts": counts ^ (counts < 9)})
    daemon.run("compress", source, packed, "--force", *with_base)
    of_base = struct.pack("<Q", xxhash.xxh3_64_intdigest(counts.tobytes()))
    yield without_checksums(packed.read_bytes()).replace(of_base, bytes(8))


def model_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    tensors = {"l.weight": WEIGHT, "f": gaussian(300, dtype=np.float32), "ids": np.arange(40)}
    tensors |= {"m.experts.0.up_proj.weight": WEIGHT[:2], "m.experts.1.up_proj.weight": WEIGHT[2:4]}
    shutil.rmtree(folder, ignore_errors=True)
    source = checkpoints.save(folder / "source", tensors, torch_dtype="bfloat16")
    with Daemon() as daemon:
        for codec in ("lossless", "tq3", "mlx", "kgroup", "hct-int4"):
            daemon.run("compress", source, folder / codec, "--codec", codec, "--force")
        uneven = gaussian(17, 256, dtype=np.float16) * np.where(np.arange(256) % 9, 1, 8).astype(
            np.float16
        )
        uneven[0, 0] = 999
        wider = checkpoints.save(folder / "wider", {"w": uneven})
        for bits in (2.5, 7):
            daemon.run(
                "compress",
                wider,
                folder / f"trellis-{bits}",
                "--codec",
                "trellis",
                "--bits",
                bits,
                "--force",
            )
        saved = pickles.save(folder / "m.pt", pickles.training_checkpoint()[0])
        daemon.run("compress", saved, packed := folder / "m.qz")
        yield "qz", without_checksums(packed.read_bytes())
        yield from (("qz", data) for data in delta_and_fast_files(daemon, folder))
    for name, scheme in schemes.SCHEMES.items():
        if not name.startswith("fp8"):
            schemes.save(folder / name, {"l": scheme(gaussian(32, 64))})
    codes = {"l.weight": WEIGHT.astype(models.NUMPY_TYPES["F8_E4M3"])}
    for name, shape in (("weight_scale_inv", (2, 2)), ("weight_scale", (8, 1)), ("scale", ())):
        settings = {"quant_method": "fp8", "weight_block_size": [4, 32]}
        scales = {f"l.{name}": np.ones(shape, np.float32)}
        checkpoints.save(folder / name, codes | scales, quantization_config=settings)
    layer = {"model.layers.0.mlp.experts.gate_up_proj": gaussian(2, 8, 4)}
    layer |= {"model.layers.0.mlp.experts.down_proj": gaussian(2, 4, 4)}
    ggufs.save_llama(folder / "mixture", layer, model_type="gpt_oss")
    for model in sorted(filter(Path.is_dir, folder.iterdir())):
        files = files_in(model)
        yield "directory", bundle(files)
        if data := files.get("model.safetensors"):
            yield "safetensors", data
        if data := files.get("model.safetensors.qz"):
            yield from (("qz", data), ("qz", without_checksums(data)))
    fp8 = codes | {"l.weight_scale_inv": np.ones((1, 1), np.float32)}
    yield "safetensors", models.save(source / "fp8", fp8).read_bytes()
    stored = hct.bundled(hct.retention(WEIGHT))
    header = {"w": {"dtype": "hct_v3", "shape": [8, 64], "data_offsets": [0, len(stored)]}}
    yield "safetensors", models.save_raw(source / "bundle", header, stored).read_bytes()


def rearranged_families(folder: Path) -> Iterator[bytes]:
    """Keys and tensors for each operation on the way back, and the settings for the way there."""
    delta = {
        "ssm.group_count": 2,
        "ssm.time_step_rank": 4,
        "ssm.state_size": 2,
        "ssm.inner_size": 8,
    }
    latent = {
        "attention.key_length_mla": 4,
        "attention.value_length_mla": 2,
        "rope.dimension_count": 2,
    }
    for architecture, keys, shapes in [
        (
            "qwen35",
            delta,
            {
                "attn_qkv_gate.weight": (24, 4),
                "ssm_out.weight": (4, 8),
                "ssm_a": (4,),
                "ssm_conv1d.weight": (16, 2),
            },
        ),
        (
            "qwen3next",
            delta,
            {
                "attn_qkv.weight": (16, 4),
                "attn_gate.weight": (8, 4),
                "ffn_gate_up_exps.weight": (2, 4, 4),
            },
        ),
        (
            "deepseek2",
            latent,
            {
                "attn_k_b.weight": (2, 4, 2),
                "attn_v_b.weight": (2, 2, 4),
                "ffn_up_exps.weight": (2, 4, 4),
                "ffn_up_exps.scale": (2,),
            },
        ),
        (
            "gemma4",
            {"attention.sliding_window_pattern": [1, 0], "attention.head_count_kv": [2, 1]},
            {"ffn_down_exps.scale": (2,)},
        ),
    ]:
        keys = keys | {"block_count": 2, "embedding_length": 4, "attention.head_count": 2}
        tensors = {f"blk.0.{name}": np.ones(shape, np.float32) for name, shape in shapes.items()}
        tensors["rope_freqs.weight"] = np.ones(1, np.float32)
        named = {f"{architecture}.{key}": value for key, value in keys.items()}
        yield ggufs.save(folder / "m.gguf", tensors, architecture, named).read_bytes()
    for family, (settings, _) in families.FAMILIES.items():
        yield json.dumps(families.SIZES | settings | {"model_type": family}).encode()


def gguf_files(folder: Path) -> Iterator[bytes]:
    folder.mkdir(parents=True, exist_ok=True)
    keys = {"llama.attention.head_count": 2, "llama.block_count": 1, "x": ["a"], "y": 0.5}
    for kind in ("Q4_0", "Q5_1", "Q3_K", "Q4_K", "Q6_K", "IQ4_XS", "MXFP4", "IQ2_XS"):
        tensors = {"blk.0.attn_q.weight": ggufs.random_blocks(ggufs.Type[kind], 4, 256)}
        tensors |= {
            "rope_freqs.weight": np.float32([1, 2, 3, 8]),
            "output_norm.weight": np.float16([1, 2]),
        }
        tensors |= {"blk.0.ffn_up_exps.weight": np.ones((2, 2, 4), np.float32)}
        for architecture in ("llama", "gemma", "gpt2"):
            yield ggufs.save(folder / "m.gguf", tensors, architecture, keys).read_bytes()
    yield from rearranged_families(folder)
    for name in ("i.dat", "i.gguf"):
        yield ggufs.save_importance(folder / name, {"w.weight": np.ones(64)}).read_bytes()
    settings = {
        "rope_scaling": {"type": "llama3"},
        "chat_template": [{"name": "a"}],
        "bos_token": "a",
    }
    settings["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "b"}}],
    }
    yield json.dumps(ggufs.CONFIG | ggufs.TOKENIZER | settings).encode()


def tokenizers() -> Iterator[bytes]:
    settings = {
        "chat_template": [{"name": "a"}],
        "bos_token": "a",
        "tokenizer_class": "GPT2Tokenizer",
    }
    ranks = vocabularies.tiktoken_model([b"a", b"b", b"ab"])
    config, whole = "tokenizer_config.json", "tokenizer.json"
    splitting = vocabularies.splitting(r"\p{N}{1,3}", digits=True)
    decoder = {"added_tokens_decoder": {"3": {"content": "<s>", "special": True}}}
    for files in [
        {
            whole: vocabularies.byte_level(),
            config: settings,
            "generation_config.json": {"eos_token_id": [1, 2]},
        },
        {whole: vocabularies.byte_level(splitting), "chat_template.json": {"chat_template": "a"}},
        {whole: vocabularies.sentencepiece(), "special_tokens_map.json": {"eos_token": "</s>"}},
        {
            whole: vocabularies.sentencepiece(vocabularies.metaspace("first")),
            "chat_template.jinja": "a",
        },
        {whole: vocabularies.wordpiece()},
        {"tokenizer.model": vocabularies.piece_model(), "added_tokens.json": {"<a>": 300}},
        {"spiece.model": vocabularies.piece_model({3: 1})},
        {
            "tiktoken.model": ranks,
            "tokenization_kimi.py": 'pat_str = "|".join([r"""a""", r"""b"""])',
            config: decoder,
        },
        {"vocab.txt": "\n".join(vocabularies.WORDS), config: {"tokenizer_class": "BertTokenizer"}},
        {
            "vocab.json": {"a": 0, "b": 1, "ab": 2},
            "merges.txt": "#version\na b\n",
            config: settings | decoder,
        },
    ]:
        yield bundle(files)


BATCH = b"""model: [a, "hf://models/b/c@refs/pr/1/d%20e", ~/f]
steps:
  - {compress: "{model}-{size}.qz", codec: trellis, size: [1G, 2G], adapter: g, name: h}
  - {check: "*.qz", after: [h], strict: yes}
  - {verify: all, model: i, ignore: [j, k]}
"""


def requests() -> Iterator[bytes]:
    model, options = "@/m.safetensors", {"codec": "mlx", "rules": [{"match": "*", "bits": 3}]}
    job = {"kind": "compress", "source": model, "destination": "@/out", "options": options}
    own = {
        "type": "",
        "extends": "llama",
        "tensors": {"(v|w)*": {"role": "linear", "shape": ["a"]}},
    }
    own |= {"aliases": {"w*": "v*"}, "stacks": [{"name": "*w", "parts": ["*#.w"]}]}
    steps = [job | {"destination": "@/made", "label": "a"}]
    steps += [{"kind": "verify", "source": model, "candidate": "@/made", "after": [0]}]
    calls = [
        ("submit", job | {"options": options | {"architecture": own}}),
        ("submit", job | {"dry_run": True, "priority": 3}),
        ("submit", {"kind": "verify", "source": model, "candidate": model, "key": "k"}),
        ("submit", job | {"destination": "@/later", "after": [1]}),
        ("batch", {"file": "@/b.yaml", "steps": steps}),
        ("batch", {"file": "@/b.yaml", "steps": steps, "dry_run": True, "after": [1]}),
        ("inspect", {"model": model, "tensor": "w", "against": model}),
        ("query", {"sql": "SELECT * FROM jobs"}),
        ("prune", {"older_than_seconds": 0}),
        ("results", {"worst": 2}),
        ("jobs", {"limit": 2, "unawaited": True}),
        *((method, {"job": 1}) for method in ("pause", "resume", "cancel", "retry")),
        *((method, {"job": 1}) for method in ("rm", "show", "watch")),
        ("results", {"job": 1, "gates": {"min_cosine": 0.9}}),
        ("diff", {"before": 1, "after": 1}),
        *((method, {}) for method in ("status", "metrics", "hello", "formats", "shutdown")),
    ]
    for call in calls:
        lines = (
            {"jsonrpc": "2.0", "id": 1, "method": m, "params": p}
            for m, p in (("submit", job), call)
        )
        yield "\n".join(map(json.dumps, lines)).encode()


def main(folder: Path) -> None:
    settings = (ROOT / "config/quantd.yaml").read_bytes()
    recipe = b"codec: mlx\nrules:\n  - &a {match: '*', bits: 6, keep: no}\n  - retention: 0.5\n"
    names = b"a.*: b.*\nc: {name: d, transpose: true}\n"
    seeds = [
        ("yaml", text) for text in (settings, recipe, names, b"roots: [/a, ~/b]\ngpus: [0, 1]\n")
    ]
    seeds += [("yaml", (ROOT / "lib/architectures/data/gpt_oss.yaml").read_bytes())]
    seeds += [("yaml", (ROOT / "examples/gguf-set.yaml").read_bytes()), ("yaml", BATCH)]
    seeds += [("hct", data) for data in hct_files()] + [("protocol", data) for data in requests()]
    seeds += [("tokenizer", data) for data in tokenizers()]
    seeds += [("gguf", data) for data in gguf_files(folder / "made")]
    seeds += [("pytorch", data) for data in pytorch_files(folder / "made")]
    seeds += [("journal", data) for data in job_files(folder / "made/jobs")]
    seeds += whole_models(folder / "made/whole")
    inputs, known = {"w.weight": calibrations.moments(64)}, {"w.weight": 0.1}
    for block in (16, 48):
        path = calibrations.save(folder / "made/c", inputs, block, sensitivities=known)
        seeds += [("safetensors", path.read_bytes())]
    for number, (fuzzer, data) in enumerate(seeds + list(model_files(folder / "models"))):
        (folder / fuzzer).mkdir(parents=True, exist_ok=True)
        (folder / fuzzer / f"seed-{number}").write_bytes(data)


main(Path(sys.argv[1]).resolve())
