"""Writing GGUF, judged by llama.cpp's `gguf` package."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest

from support import checkpoints, ggufs, models, oracle
from support.daemon import Daemon
from support.ggufs import Type
from support.models import gaussian

# ggml's own relative MSE on Gaussian weights, and the share of it that is allowed here.
ERRORS = {
    "q4_0": (7.38e-3, 0.9),
    "q8_0": (2.87e-5, 1),
    "q4_k": (5.10e-3, 0.985),
    "q5_k": (1.31e-3, 1),
    "q6_k": (3.16e-4, 1),
}
UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture
def llama():
    return ggufs.save_llama(Path("llama"))


def awkward(rows, columns):
    w = gaussian(rows, columns, dtype=np.float32)
    w[0], w[1], w[2], w[3] = 0, 0.3, w[2] * 1e-6, w[3] * 1e-30
    w[4, :32], w[5], w[6, 7] = np.tile([0.5, -0.5], 16), -np.abs(w[5]) - 1, 9
    return w


@pytest.mark.parametrize("codec", ERRORS)
def test_each_codec_beats_ggmls_error_and_reports_what_it_wrote(daemon, codec):
    tensors = {"g.weight": gaussian(600, 512).astype(np.float32), "odd.weight": awkward(9, 256)}
    rows = daemon.results(
        "compress", ggufs.save(Path("in.gguf"), tensors), "out.gguf", "--codec", codec.upper()
    )
    assert set(ggufs.types("out.gguf").values()) == {codec.upper()}
    for name, values in ggufs.load("out.gguf").items():
        oracle.assert_metrics(rows[name], tensors[name], values)
    assert rows["g.weight"]["relative_mse"] < np.prod(ERRORS[codec])
    assert rows["odd.weight"]["relative_mse"] < 2 * ERRORS[codec][0]


@pytest.mark.parametrize(
    ("codec", "kind"), [("q4_0", "Q4_0"), ("q8_0", "Q8_0"), ("q4_k", "Q5_0"), ("q5_k", "Q5_1")]
)
def test_plain_gives_ggmls_bytes(daemon, codec, kind):
    w = np.concatenate([awkward(7, 96), gaussian(1000, 96).astype(np.float32)])
    daemon.run(
        "compress",
        ggufs.save(Path("in.gguf"), {"w.weight": w}),
        "out.gguf",
        "--codec",
        codec,
        "--plain",
    )
    found = ggufs.stored("out.gguf")["w.weight"]
    assert found[0] == Type[kind] and np.array_equal(found[1], gguf.quantize(w, Type[kind]))


@pytest.mark.parametrize("codec", ["q4_k_m", "q5_k_m", "q4_0"])
def test_every_device_gives_the_same_bytes(daemon, gpu, codec):
    source = ggufs.save(
        Path("in.gguf"),
        {
            name: awkward(21, n)
            for name, n in (("a.weight", 512), ("b.weight", 96), ("output.weight", 256))
        },
    )
    daemon.run("compress", source, "vector.gguf", "--codec", codec)
    rows = gpu.results("compress", source, "gpu.gguf", "--codec", codec, "--device", "gpu")
    with Daemon(cpu_kernels="portable", threads=1) as portable:
        portable.run("compress", source, "portable.gguf", "--codec", codec)
    assert {row["device"] for row in rows.values()} == {"gpu0"}
    assert len({path.read_bytes() for path in Path().glob("*.gguf") if path != source}) == 1


def test_a_gguf_keeps_its_keys_and_what_must_stay(daemon):
    w = gaussian(4, 256, dtype=np.float32)
    keys = {
        "general.alignment": 64,
        "general.file_type": 0,
        "x.list": ["a", "b"],
        "x.long": "y" * 9000,
    }
    tensors = {
        "blk.0.ffn_up_exps.weight": np.stack([w, w]),
        "blk.0.ffn_gate_inp.weight": w,
        "ragged.weight": w[:, :50],
        "ids.weight": np.arange(6, dtype=np.int32).reshape(2, 3),
        "kept.weight": ggufs.random_blocks(Type.Q3_K, 4, 256),
        "same.weight": ggufs.random_blocks(Type.Q4_K, 4, 256),
    }
    tensors["same.weight"][1][:, :4] = 33
    source = ggufs.save(Path("in.gguf"), tensors, "novel", keys)
    job = ("compress", source, "out.gguf", "--codec", "q4_k", "--keep", "kept.*")
    price = daemon.json(*job, "--dry-run")
    assert {"codec": "f16", "bits_per_weight": 16}.items() <= next(
        r for r in price["remarks"] if r["tensor"] == "ragged.weight"
    ).items()
    daemon.run(*job)
    assert price["output_bytes"] == Path("out.gguf").stat().st_size
    assert list(ggufs.types("out.gguf").values()) == ["Q4_K", "F32", "F16", "I32", "Q3_K", "Q4_K"]
    assert all(
        np.array_equal(ggufs.stored("out.gguf")[name][1], tensors[name][1])
        for name in ("kept.weight", "same.weight")
    )
    assert ggufs.keys("out.gguf") == ggufs.keys(source) | {
        "general.file_type": 14,
        "general.quantization_version": 2,
    }
    assert (
        Path("out.gguf").stat().st_size % 64 == 0
        and daemon.json("check", "out.gguf")["summary"]["notes"] == []
    )


@pytest.mark.parametrize(("codec", "value"), [("q4_k", np.nan), ("q4_0", 1e9), ("f16", 1e5)])
def test_what_a_type_cannot_hold_is_kept(daemon, codec, value):
    w = gaussian(4, 256, dtype=np.float32)
    w[2, 2] = value
    rows = daemon.results(
        "compress", ggufs.save(Path("in.gguf"), {"w.weight": w}), "out.gguf", "--codec", codec
    )
    assert (
        rows["w.weight"]["verdict"] == "warn"
        and ggufs.load("out.gguf")["w.weight"].tobytes() == w.tobytes()
    )


@pytest.mark.parametrize(
    ("module", "in_gguf", "heads"), [("q_proj", "attn_q", 4), ("k_proj", "attn_k", 2)]
)
def test_a_nan_in_a_tensor_that_is_rearranged_is_kept_too(daemon, module, in_gguf, heads):
    tensors, name = ggufs.llama_tensors(), f"model.layers.1.self_attn.{module}.weight"
    tensors[name][3, 5] = np.nan
    source = ggufs.save_llama(Path("llama"), tensors)
    rows = daemon.results("compress", source, "out.gguf", "--codec", "q4_k")
    assert {tensor for tensor, row in rows.items() if row["verdict"] != "pass"} == {name}
    assert (rows[name]["verdict"], rows[name]["diagnosis"]) == ("warn", "non_finite")
    assert ggufs.types("out.gguf")[f"blk.0.{in_gguf}.weight"] == "Q4_K"
    np.testing.assert_array_equal(
        ggufs.load("out.gguf")[f"blk.1.{in_gguf}.weight"],
        ggufs.interleaved(tensors[name], heads).astype(np.float32),
    )


def test_from_a_directory_and_back(daemon):
    tensors = ggufs.llama_tensors()
    scaling = {
        "rope_type": "llama3",
        "factor": 16,
        "low_freq_factor": 1,
        "high_freq_factor": 8,
        "original_max_position_embeddings": 256,
    }
    source = ggufs.save_llama(
        Path("llama"),
        tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]},
        rope_scaling=scaling,
    )
    (source / "tokenizer_config.json").write_text(
        '{"bos_token": {"content": "<s>"}, "chat_template": "older"}'
    )
    (source / "chat_template.jinja").write_bytes(b"\xef\xbb\xbf{{ a }}\r\n")
    daemon.run("compress", source, "m.gguf", "--codec", "bf16")
    found, keys = ggufs.load("m.gguf"), ggufs.keys("m.gguf")
    assert np.array_equal(
        found["blk.1.attn_k.weight"],
        ggufs.interleaved(tensors["model.layers.1.self_attn.k_proj.weight"], 2),
    )
    assert "output.weight" not in found and ggufs.types("m.gguf")["output_norm.weight"] == "F32"
    assert found["rope_freqs.weight"][[0, -1]].tolist() == [1, 16]
    assert {
        "llama.attention.head_count_kv": 2,
        "llama.rope.freq_base": 50000,
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": ["a", "b", "ab", "Ġ", "<s>", "<think>", "[PAD6]", "[PAD7]"],
        "tokenizer.ggml.token_type": [1, 1, 1, 1, 3, 4, 5, 5],
        "tokenizer.ggml.merges": ["a b"],
        "tokenizer.ggml.bos_token_id": 4,
        "tokenizer.ggml.eos_token_id": 5,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": "{{ a }}\n",
    }.items() <= keys.items()
    assert daemon.json("verify", source, "m.gguf")["summary"]["diagnoses"] == {"identical": 21}

    daemon.run("decompress", "m.gguf", "back")
    assert {k: v.tobytes() for k, v in checkpoints.stored(Path("back")).items()} == {
        k: v.tobytes() for k, v in tensors.items()
    }
    assert (
        ggufs.CONFIG | {"rope_scaling": scaling, "eos_token_id": 5}
    ).items() <= checkpoints.config_of(Path("back")).items()


@pytest.mark.parametrize("codec", ["mlx", "tq4", "hct-int8"])
def test_a_gguf_is_a_source_for_other_codecs(daemon, llama, codec):
    daemon.run("compress", llama, "m.gguf", "--codec", "q8_0")
    daemon.run("compress", "m.gguf", "out", "--codec", codec)
    assert not daemon.json("verify", llama, "out", "--max-relative-mse", 0.02)["summary"]["faults"]
    assert codec != "mlx" or checkpoints.config_of(Path("out"))["hidden_size"] == 256


def test_the_mix_and_a_recipe(daemon):
    source = ggufs.save_llama(
        Path("llama"),
        ggufs.llama_tensors(layers=8, rows=96),
        num_hidden_layers=8,
        intermediate_size=96,
    )
    Path("r.yaml").write_text("rules:\n- {match: '*.1.self_attn.q_proj.weight', codec: q8_0}")
    daemon.run("compress", source, "m.gguf", "--codec", "q4_k_m", "--recipe", "r.yaml")
    types = ggufs.types("m.gguf")
    assert [types[f"blk.{i}.attn_v.weight"][:2] for i in range(8)] == [
        "Q6",
        "Q4",
        "Q4",
        "Q6",
        "Q4",
        "Q4",
        "Q6",
        "Q6",
    ]
    assert [
        types[name]
        for name in (
            "token_embd.weight",
            "blk.0.ffn_down.weight",
            "blk.1.ffn_down.weight",
            "blk.1.attn_q.weight",
        )
    ] == ["Q6_K", "Q8_0", "Q5_0", "Q8_0"]


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"model_type": "mamba"}, "mamba"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"tokenizer": {"pre_tokenizer": {"type": "Whitespace"}}}, "never guesses"),
        (
            {"tokenizer": {"model": ggufs.TOKENIZER["model"] | {"byte_fallback": True}}},
            "byte-level",
        ),
    ],
)
def test_what_llama_cpp_would_get_wrong_is_refused_at_submit(refused, changes, word):
    source = ggufs.save_llama(Path("llama"), **changes)
    job = refused(
        "compress",
        source,
        "m.gguf",
        "--codec",
        "q8_0",
        code="unsupported",
        words=[word, "convert_hf_to_gguf.py"],
    )
    assert job["job"] is None


@pytest.mark.parametrize(
    ("tensors", "changes", "word"),
    [
        ({"model.extra.weight": gaussian(4)}, {}, "no place"),
        ({UP: None}, {}, "blk.0.ffn_up.weight"),
        ({}, {"num_key_value_heads": 4}, "should have 256"),
        ({}, {"num_hidden_layers": 1}, "num_hidden_layers"),
        ({}, {"tie_word_embeddings": False}, "output.weight"),
        ({}, {"tokenizer": {"added_tokens": [{"id": 8, "content": "x"}]}}, "8 rows"),
    ],
)
def test_weights_that_do_not_fit_their_config(daemon, tensors, changes, word):
    source = ggufs.save_llama(
        Path("llama"),
        {k: v for k, v in (ggufs.llama_tensors() | tensors).items() if v is not None},
        **changes,
    )
    assert (
        word
        in daemon.json("compress", source, "m.gguf", "--codec", "q8_0", status=2)["error"][
            "message"
        ]
    )


def test_files_as_editors_save_them(daemon, llama):
    daemon.run("compress", llama, "clean.gguf", "--codec", "q8_0")
    for path in llama.glob("*.json"):
        text = json.dumps(
            json.loads(path.read_text(), parse_int=float), indent="\t", ensure_ascii=False
        )
        path.write_bytes(("\ufeff" + text + "\n\n").replace("\n", "\r\n").encode())
    daemon.run("compress", llama, "edited.gguf", "--codec", "q8_0")
    assert Path("edited.gguf").read_bytes() == Path("clean.gguf").read_bytes()


@pytest.mark.parametrize(
    "changes",
    [
        {"rope_theta": "n/a"},
        {"rms_norm_eps": float("inf")},
        {"rope_scaling": {"type": "llama3", "factor": []}},
    ],
)
def test_a_mistyped_setting_does_not_get_the_default(refused, changes):
    source = ggufs.save_llama(Path("llama"), **changes)
    refused("compress", source, "m.gguf", "--codec", "q8_0", code="corrupt", words=["no usable"])


IMPORTANCE = np.where(np.arange(256) % 16 == 3, 100.0, 1)


@pytest.mark.parametrize("codec", ["q4_k", "q6_k", "q4_0", "mlx", "kgroup"])
def test_an_importance_matrix_steers_the_search(daemon, llama, codec):
    out = "out.gguf" if codec.startswith("q") else "out"

    def weighted_error(*options):
        rows = daemon.results("compress", llama, out, "--codec", codec, "--force", *options)
        daemon.run("decompress", out, "f.safetensors", "--dtype", "f32", "--force")
        error = models.load(Path("f.safetensors"))[UP] - ggufs.llama_tensors()[UP].astype(
            np.float32
        )
        return (error**2 * IMPORTANCE).sum(), rows

    entries = {"blk.0.ffn_up.weight": IMPORTANCE, "blk.0.ffn_gate.weight": 0 * IMPORTANCE}
    (older, _), (newer, rows) = (
        weighted_error("--imatrix", ggufs.save_importance(Path(name), entries))
        for name in ("i.dat", "i.gguf")
    )
    assert older == newer < 0.85 * weighted_error()[0]
    assert (rows[UP]["verdict"], rows["model.embed_tokens.weight"]["verdict"]) == ("pass", "pass")
    assert (
        "all zeros" in rows[UP.replace("up", "gate")]["detail"]
        and rows[UP.replace("0", "1")]["verdict"] == "warn"
    )


def test_each_expert_has_an_importance_of_its_own(daemon):
    w, entry = (
        gaussian(2, 64, 256, dtype=np.float32),
        np.stack([IMPORTANCE, np.roll(IMPORTANCE, 5)]),
    )
    importance = ggufs.save_importance(Path("i.dat"), {"blk.0.ffn_up_exps.weight": entry})
    daemon.run(
        "compress",
        ggufs.save(Path("in.gguf"), {"blk.0.ffn_up_exps.weight": w}),
        "out.gguf",
        "--codec",
        "q4_k",
        "--imatrix",
        importance,
    )
    errors = ((ggufs.load("out.gguf")["blk.0.ffn_up_exps.weight"] - w) ** 2).mean(axis=1)
    assert ((errors * entry).sum(axis=1) < 0.7 * (errors * entry[::-1]).sum(axis=1)).all()


def test_a_bad_importance_matrix(refused, llama):
    job = ("compress", llama, "m.gguf", "--codec", "q4_k", "--imatrix")
    refused(
        *job,
        ggufs.save_importance(Path("i.dat"), {"w": IMPORTANCE * np.nan}),
        code="corrupt",
        words=["i.dat", "nan"],
    )
    refused(
        *job,
        ggufs.save_importance(Path("i.dat"), {"blk.0.ffn_up.weight": np.ones(99)}),
        code="invalid_request",
        words=[UP, "99"],
    )
    refused(*job, llama / "config.json", code="corrupt", words=["not an importance matrix"])
    refused(*job, "absent", code="not_found")
    refused(
        *job,
        ggufs.save_importance(Path("m.gguf"), {"w": IMPORTANCE}),
        "--force",
        code="output_conflict",
    )
    refused(
        "compress", llama, "m.qz", "--imatrix", "i.dat", code="invalid_request", words=["lossless"]
    )
