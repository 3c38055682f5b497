"""What `check` finds in values and shapes, with no reference."""

from pathlib import Path

import numpy as np
import pytest

from support import checkpoints, plant
from support.models import gaussian

CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "vocab_size": 100,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
SHAPES = {
    "input_layernorm": (64,),
    "self_attn.q_proj": (64, 64),
    "self_attn.k_proj": (32, 64),
    "mlp.down_proj": (64, 128),
}
TENSORS = {
    "model.embed_tokens.weight": gaussian(100, 64),
    "model.mlp.experts.up_proj": gaussian(16, 8, 64),
} | {
    f"model.layers.{i}.{name}.weight": gaussian(*shape)
    for i in range(3)
    for name, shape in SHAPES.items()
}
K1 = "model.layers.1.self_attn.k_proj.weight"


@pytest.fixture
def faults(daemon):
    def run(tensors, status=1, **config):
        model = checkpoints.save(
            Path("model"),
            {k: v for k, v in (TENSORS | tensors).items() if v is not None},
            **CONFIG | config,
        )
        rows = daemon.json("results", daemon.json("check", model, status=status)["job"])
        return [
            (row["tensor"], row["diagnosis"], row["detail"])
            for row in rows
            if row["verdict"] != "pass"
        ]

    return run


def test_what_healthy_models_have_raises_no_alarm(faults):
    zeros = {
        "q.bias": (64,),
        "q.lora_B.weight": (64, 8),
        "mask_token": (1, 1, 64),
        "experts.bias": (4, 64),
        "token_type_embeddings.weight": (2, 64),
    }
    tensors = {name: np.zeros(shape, np.float32) for name, shape in zeros.items()}
    tensors |= {
        "ids": np.zeros((4, 4), int),
        "model.embed_tokens.weight": plant.changed(gaussian(100, 64), slice(90, 100), 0),
    }
    assert (
        faults(tensors | {"vision.layers.0.self_attn.q_proj.weight": gaussian(8, 8)}, status=0)
        == []
    )


def test_values(faults):
    assert faults({K1: 0 * TENSORS[K1]})[0][:2] == (K1, "zeros")
    assert faults({K1: plant.changed(TENSORS[K1], (1, 2), np.nan)})[0][:2] == (K1, "non_finite")
    assert faults({"causal_mask": np.full((4, 4), -np.inf)}, status=0)[0][1] == "non_finite"
    stack = "model.mlp.experts.up_proj"
    assert faults({stack: plant.changed(TENSORS[stack], 9, 0)}) == [
        (stack, "local_damage", "expert 9 of 16 is all zeros")
    ]
    assert faults({stack: plant.changed(TENSORS[stack], (slice(None), 0), 0)}, status=0) == []


def test_shapes_against_the_config(faults):
    assert faults({}, vocab_size=128) == [
        (
            "model.embed_tokens.weight",
            "shape_mismatch",
            "it has 100 rows, but by config.json's vocab_size it should have 128",
        )
    ]
    assert [row[:2] for row in faults({}, num_key_value_heads=4)][1] == (K1, "shape_mismatch")
    assert faults({}, status=0, num_key_value_heads=4, model_type="unheard-of") == []


def test_layers_against_the_config(faults):
    assert faults({K1: None}) == [
        (None, "missing", "1 of its 3 layers has no self_attn.k_proj.weight, first layer 1")
    ]
    assert len(faults({}, num_hidden_layers=4)) == len(SHAPES)


def test_a_config_that_does_not_parse(daemon):
    (checkpoints.save(Path("model"), TENSORS) / "config.json").write_text('{"hidden_size": 6')
    [fault] = daemon.json("check", "model", status=1)["summary"]["faults"]
    assert (fault["file"], fault["diagnosis"]) == ("config.json", "corrupt")
