"""Writing safetensors, with the safetensors library and numpy as judges."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from support import models, oracle
from support.models import INDEX, gaussian, load, save


@pytest.mark.parametrize("target", models.FLOATS)
def test_dtype_rounds_as_numpy_does_and_leaves_integers(daemon, target):
    floats = {name: gaussian(300, 999, dtype=kind) for name, kind in models.FLOATS.items()}
    floats["fp8"] = gaussian(33, 3, dtype=models.NUMPY_TYPES["F8_E4M3"], scale=20)
    exact = {"ids": np.arange(7), "odd": np.ones(3, bool)}
    source = save(Path("m.safetensors"), floats | exact, {"format": "pt", "note": 'é "x"\n'})
    daemon.run("compress", source, "m.qz")
    rows = daemon.results("decompress", "m.qz", "out.safetensors", "--dtype", target.lower())

    written = load(Path("out.safetensors"))
    for name, values in floats.items():
        assert (
            written[name].tobytes()
            == values.astype(np.float32).astype(models.FLOATS[target]).tobytes()
        )
        oracle.assert_metrics(rows[name], values, written[name])
    for name, values in exact.items():
        assert (written[name].dtype, written[name].tolist()) == (values.dtype, values.tolist())
    with safe_open("out.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt", "note": 'é "x"\n'}


@pytest.mark.parametrize("target", [np.float16, np.float32])
def test_f64_is_rounded_once(daemon, target):
    values = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-11 - 2.0**-40, -1 - 2.0**-30, 0.1])
    name = f"f{8 * np.dtype(target).itemsize}"
    daemon.run(
        "decompress", save(Path("m.safetensors"), {"w": values}), "o.safetensors", "--dtype", name
    )
    assert load(Path("o.safetensors"))["w"].tolist() == values.astype(target).tolist()


def test_a_cast_that_overflows_fails_and_publishes_nothing(daemon):
    source = save(Path("m.safetensors"), {"w": np.array([1, 1e6], np.float32)})
    rows = daemon.results("decompress", source, "o.safetensors", "--dtype", "f16", status=1)
    assert (rows["w"]["diagnosis"], rows["w"]["non_finite"]) == ("non_finite", 1)
    assert list(Path().iterdir()) == [source]


def test_only_rewrites_the_shards_and_their_index(daemon, sharded):
    daemon.run("compress", sharded, "packed")
    daemon.run("decompress", "packed", "out", "--only", "*.up_proj.*", "--dtype", "f32")
    index = json.loads(Path("out", INDEX).read_text())
    shards = {file.name: load(file) for file in Path("out").glob("*.safetensors")}
    assert index["weight_map"] == {name: file for file, held in shards.items() for name in held}
    assert sorted(index["weight_map"]) == [f"model.layers.{i}.mlp.up_proj.weight" for i in (0, 1)]
    assert index["metadata"]["total_size"] == 2 * 192 * 64 * 4
    assert len(shards) == 1 and Path("out/config.json").exists()


def test_one_tensor_is_read_alone_even_if_another_is_damaged(daemon, model):
    daemon.run("compress", model, "m.qz")
    data = bytearray(Path("m.qz").read_bytes())
    data[2000] ^= 1
    Path("m.qz").write_bytes(data)
    daemon.run("decompress", "m.qz", "norm.safetensors", "--only", "model.norm.weight")
    assert (
        load(Path("norm.safetensors"))["model.norm.weight"].tobytes()
        == load(model)["model.norm.weight"].tobytes()
    )


def test_shards_merge_into_one_file_and_a_file_becomes_a_directory(daemon, sharded):
    job = daemon.json("decompress", sharded, "one.safetensors")
    assert "left out" in job["summary"]["notes"][0]
    daemon.run("decompress", "one.safetensors", "folder")
    merged = load(Path("folder/model.safetensors"))
    assert {k: v.tobytes() for k, v in merged.items()} == {
        k: v.tobytes() for k, v in models.small_tensors().items()
    }


def test_namesakes_cannot_share_one_file(refused):
    for part in ("text_encoder", "vae"):
        save(Path("pipeline", part, "model.safetensors"), {"w": gaussian(4)})
    refused(
        "decompress",
        "pipeline",
        "o.safetensors",
        code="invalid_request",
        words=["text_encoder", "vae"],
    )


def test_a_packed_model_can_be_compressed_again(daemon, sharded):
    daemon.run("compress", sharded, "once")
    daemon.run("compress", "once", "twice")
    assert models.digests(Path("once")) == models.digests(Path("twice"))
