"""Models that hold the same weights under other names."""

from pathlib import Path

import numpy as np
import pytest

from support import checkpoints
from support.models import gaussian, save

Q, K, V, GATE, UP = (gaussian(rows, 128, seed=i) for i, rows in enumerate((128, 32, 32, 192, 192)))
SEPARATE = {
    "layers.0.attn.q_proj.weight": Q,
    "layers.0.attn.k_proj.weight": K,
    "layers.0.attn.v_proj.weight": V,
    **{
        f"layers.0.attn.{name}_proj.bias": w[:, 0] for name, w in zip("qkv", (Q, K, V), strict=True)
    },
    "layers.0.mlp.gate_proj.weight": GATE,
    "layers.0.mlp.up_proj.weight": UP,
}
FUSED = {
    "model.layers.0.attn.qkv_proj.weight": np.concatenate([Q, K, V]),
    "model.layers.0.attn.qkv_proj.bias": np.concatenate([Q, K, V])[:, 0],
    "model.layers.0.mlp.gate_up_proj.weight": np.concatenate([GATE, UP]),
}


def pair(reference, candidate):
    return save(Path("a.safetensors"), reference), save(Path("b.safetensors"), candidate)


@pytest.mark.parametrize(
    "prefixes",
    [
        ("model.", ""),
        ("", "transformer."),
        ("bert.", "module.model."),
        ("model.language_model.", "language_model.model."),
    ],
)
def test_prefixes(daemon, prefixes):
    rows = daemon.results(
        "verify", *pair(*({prefix + k: v for k, v in SEPARATE.items()} for prefix in prefixes))
    )
    assert list(rows.values()) and {row["diagnosis"] for row in rows.values()} == {"identical"}
    name = "layers.0.mlp.up_proj.weight"
    assert rows[prefixes[0] + name]["detail"].endswith(
        f"paired with the candidate's {prefixes[1]}{name}"
    )


def test_a_name_that_could_be_two_is_not_guessed(daemon):
    rows = daemon.results("verify", *pair({"w": Q}, {"model.w": Q, "module.w": Q}), status=1)
    assert rows["w"]["diagnosis"] == "missing"


@pytest.mark.parametrize(
    "sides", [(SEPARATE, FUSED), (FUSED, SEPARATE)], ids=["candidate", "reference"]
)
def test_fused_modules(daemon, sides):
    rows = daemon.results("verify", *pair(*sides))
    assert [row["diagnosis"] for row in rows.values()] == ["identical"] * 8
    assert all("cut from the" in row["detail"] for row in rows.values())


def test_a_quantized_fused_module_with_its_halves_exchanged(daemon):
    wrong = FUSED | {"model.layers.0.mlp.gate_up_proj.weight": np.concatenate([UP, GATE])}
    daemon.run("compress", checkpoints.save(Path("fused"), wrong), "mlx", "--codec", "mlx")
    rows = daemon.results(
        "verify", save(Path("a.safetensors"), SEPARATE), "mlx", "--matmul", status=1
    )
    assert [k for k, row in rows.items() if row["diagnosis"] == "swapped"] == list(SEPARATE)[-2:]
    assert rows["layers.0.attn.v_proj.weight"]["matmul_relative_error"] < 0.15


def test_stacked_experts_behind_a_prefix(daemon):
    stack = gaussian(4, 32, 64)
    separate = {f"mlp.experts.{i}.down_proj.weight": stack[i] for i in range(4)}
    rows = daemon.results("verify", *pair(separate, {"model.mlp.experts.down_proj": stack}))
    assert {k: row["diagnosis"] for k, row in rows.items()} == dict.fromkeys(separate, "identical")


MAP = "h.*.fc.*: blocks.*.up.*\nwte: {name: embed, transpose: true}\n"


@pytest.mark.parametrize(
    "text",
    [
        MAP,
        "\ufeff# names\r\n\r\n"
        + MAP.replace("\n", "\r\n").replace("transpose: true", "Transpose: Yes"),
        '{\n\t"h.*.fc.*": "blocks.*.up.*",\n\t"wte": {"name": "embed", "transpose": true}\n}',
    ],
)
def test_a_map(daemon, text):
    Path("map").write_bytes(text.encode())
    reference = {"h.0.fc.weight": Q, "h.11.fc.bias": K, "wte": GATE, "same": V}
    candidate = {"blocks.0.up.weight": Q, "blocks.11.up.bias": K, "embed": GATE.T, "same": V}
    rows = daemon.results("verify", *pair(reference, candidate), "--map", "map")
    assert {k: row["diagnosis"] for k, row in rows.items()} == dict.fromkeys(reference, "identical")
    assert rows["wte"]["detail"].endswith("the candidate's embed, transposed")


@pytest.mark.parametrize("shape", [(700, 900), (3, 300_001), (300_001, 3), (9000, 600)])
@pytest.mark.parametrize("packed", [False, True])
def test_transposing_across_chunks(daemon, shape, packed):
    w = gaussian(*shape)
    reference, candidate = pair({"w": w}, {"w": w.T})
    if packed:
        daemon.run("compress", candidate, candidate := "b.qz")
    Path("map").write_text("w: {name: w, transpose: true}")
    assert (
        daemon.results("verify", reference, candidate, "--map", "map")["w"]["diagnosis"]
        == "identical"
    )


def test_a_map_may_exchange_or_displace_names(daemon):
    Path("map").write_text("a: b\nb: a\nc: d")
    rows = daemon.results(
        "verify", *pair({"a": K, "b": V, "c": Q}, {"a": V, "b": K, "c": K, "d": Q}), "--map", "map"
    )
    assert [row["diagnosis"] for row in rows.values()] == ["identical"] * 3 + ["extra"]


@pytest.mark.parametrize(
    ("text", "code", "word"),
    [
        ("- a\n- b", "invalid_request", "map:1"),
        ("\nw:\n  nmae: v", "invalid_request", "map:3"),
        ("w:", "invalid_request", "candidate's name"),
        ("w*: v", "invalid_request", "as many *"),
        ("v: w", "no_match", "on the left"),
        ("b: {name: b, transpose: true}", "unsupported", "only a matrix"),
    ],
)
def test_a_map_with_a_mistake(refused, text, code, word):
    Path("map").write_text(text)
    refused(
        "verify",
        *pair({"w": Q, "b": Q[0]}, {"v": Q, "b": Q[0]}),
        "--map",
        "map",
        code=code,
        words=[word],
    )
