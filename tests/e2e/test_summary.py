"""The figures of a whole model in a job's summary, and the grouped lines of a dry run."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from support import checkpoints, ggufs, models
from support.daemon import Daemon
from support.models import gaussian, save


def figures(reference, candidate):
    a, b = (
        np.concatenate([side[name].astype(np.float64).ravel() for name in reference])
        for side in (reference, candidate)
    )
    cosine = a @ b / np.sqrt((a @ a) * (b @ b))
    return pytest.approx((((a - b) ** 2).sum() / (a @ a), cosine), rel=1e-5)


def figures_of(job):
    return job["summary"]["relative_mse"], job["summary"]["cosine"]


@pytest.fixture
def uneven():
    """Scales and sizes differ, so that a mean of the tensors' own errors would not do."""
    return {
        "blk.0.ffn_up.weight": gaussian(1200, 256, dtype=np.float32),
        "blk.1.ffn_up.weight": gaussian(8, 96, dtype=np.float32, seed=1, scale=1),
        "blk.2.ffn_up.weight": gaussian(8, 160, dtype=np.float32, seed=2),
        "blk.0.ffn_down.weight": gaussian(8, 40, dtype=np.float32, seed=3),
        "blk.0.ffn_norm.weight": gaussian(256, dtype=np.float32, seed=4, scale=1),
    }


def test_the_error_and_the_bits_are_those_of_the_file(daemon, uneven):
    source = ggufs.save(Path("in.gguf"), uneven)
    job = daemon.json("compress", source, "out.gguf", "--codec", "q4_k")
    assert figures_of(job) == figures(uneven, ggufs.load("out.gguf"))
    for command in ("verify", "compare"):
        assert figures_of(daemon.json(command, source, "out.gguf")) == figures_of(job)
    weights = sum(each.size for each in uneven.values())
    bits = 8 * Path("out.gguf").stat().st_size / weights
    summary = job["summary"]
    assert (summary["elements"], summary["compared_tensors"]) == (weights, len(uneven))
    assert summary["true_bits_per_weight"] == pytest.approx(bits, rel=1e-12)
    assert summary["bits_per_weight"] < bits
    estimate = daemon.json("compress", source, "again.gguf", "--codec", "q4_k", "--dry-run")
    assert estimate["true_bits_per_weight"] == pytest.approx(bits, rel=1e-3)

    assert Counter(ggufs.types("out.gguf").values()) == {"Q4_K": 1, "Q5_0": 2, "F16": 1, "F32": 1}
    found = {(each["asked"], each["written"]): each["tensors"] for each in summary["substitutions"]}
    assert found == {("q4_k", "q5_0"): 2, ("q4_k", "f16"): 1}
    text = daemon.run("show", job["job"]).stdout
    assert f"{bits:.2f} bits per weight" in text
    assert f"whole model: relative MSE {summary['relative_mse']:.2e}" in text
    assert "2 tensors got q5_0, because q4_k" in text


def test_a_smaller_group_is_a_substitute_and_a_kept_tensor_is_not(daemon):
    tensors = {f"{columns}.weight": gaussian(8, columns) for columns in (128, 96, 160, 50)}
    source = checkpoints.save(Path("source"), tensors)
    summary = daemon.json("compress", source, "out", "--codec", "mlx")["summary"]
    assert summary["substitutions"] == [{"asked": "group 64", "written": "group 32", "tensors": 2}]
    size = Path("out/model.safetensors").stat().st_size
    assert summary["true_bits_per_weight"] == pytest.approx(8 * size / (8 * 434))


def test_decompress_is_exact_unless_it_rounds(daemon, uneven):
    source = save(Path("m.safetensors"), uneven)
    assert figures_of(daemon.json("compress", source, "m.qz")) == (0, 1)
    assert figures_of(daemon.json("decompress", "m.qz", "same.safetensors")) == (0, 1)
    job = daemon.json("decompress", "m.qz", "half.safetensors", "--dtype", "bf16")
    assert figures_of(job) == figures(uneven, models.load(Path("half.safetensors")))
    assert figures_of(daemon.json("check", "m.qz")) == (None, None)


def test_nothing_hides_an_error(daemon):
    weights = {"w": gaussian(64, 64, dtype=np.float32), "v": gaussian(64, dtype=np.float32)}
    others = {"ids": np.arange(5000), "h.0.attn.masked_bias": np.full(1, -1e4, np.float32)}
    reference = save(Path("a.safetensors"), weights | others)

    def verify(tensors):
        return daemon.json("verify", reference, save(Path("b.safetensors"), tensors), status=1)

    scaled = weights | {"w": weights["w"] * 2}
    assert figures_of(verify(scaled | others)) == figures(weights, scaled)
    assert verify(weights | others | {"ids": others["ids"] + 1})["summary"]["relative_mse"] > 0
    spoilt = weights | {"v": np.full(64, np.nan, np.float32)}
    assert figures_of(verify(spoilt | others)) == (None, None)
    assert verify({"v": weights["v"]})["summary"]["compared_tensors"] == 1
    assert "error of the 1 compared tensor: none" in daemon.run("show").stdout
    selected = daemon.run("verify", reference, reference, "--only", "[vw]").stdout
    assert "error of the 2 compared tensors: none" in selected


def test_threads_and_parts_change_no_figure(daemon, uneven):
    command = ["compress", save(Path("m.safetensors"), uneven), "m.qz", "--codec=tq4", "--force"]
    expected = figures_of(daemon.json(*command))
    assert expected[0] > 0
    with Daemon(threads=1) as alone:
        assert figures_of(alone.json(*command)) == expected
    for part in ("2/2", "1/2"):
        daemon.run(*command, "--part", part, "--parts", "parts")
    assert figures_of(daemon.json("assemble", "parts")) == expected


def test_a_dry_run_has_a_line_for_each_kind_of_tensor(daemon):
    tensors = {"output_norm.weight": gaussian(96, dtype=np.float32)}
    for layer in range(12):
        tensors[f"blk.{layer}.ffn_norm.weight"] = gaussian(96, dtype=np.float32)
        tensors[f"blk.{layer}.ffn_up.weight"] = gaussian(8, 96 if layer else 40, dtype=np.float32)
    source = ggufs.save(Path("in.gguf"), tensors)
    command = ["compress", source, "out.gguf", "--codec", "q4_k", "--dry-run"]
    assert len(daemon.json(*command)["remarks"]) == len(tensors)
    table = daemon.run(*command).stdout.split("because\n")[1].splitlines()
    stored = 11 * 8 * 3 * 22 + 8 * 40 * 2  # a block of Q5_0 is 22 bytes
    bits = 8 * stored / (11 * 8 * 96 + 8 * 40)
    assert [re.split(r"  +", line.strip())[:5] for line in table] == [
        ["blk.*.ffn_norm.weight", "12", "kept exactly", "4.6 kB", "32.00"],
        ["output_norm.weight", "1", "kept exactly", "384 B", "32.00"],
        ["blk.*.ffn_up.weight", "12", "f16 (1), q5_0 (11)", "6.4 kB", f"{bits:.2f}"],
    ]


def test_a_dry_run_counts_the_lines_that_it_leaves_out(daemon):
    source = save(Path("m.safetensors"), {f"norm{i}": gaussian(4) for i in range(75)})
    text = daemon.run("compress", source, "m.qz", "--codec", "tq4", "--dry-run").stdout
    assert text.count("kept exactly") == 60 and "and 15 more" in text


def bytes_on_disk(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "job",
    [
        "quantize llama out/m.gguf --codec q4_k_m",
        "quantize gaps.gguf out/m.gguf --codec q8_0",
        "quantize gaps.gguf out/m.gguf --codec q8_0 --split-size 5kB",
        "quantize llama out/m --codec mlx",
        "quantize llama out/m --codec w4a16",
        "quantize llama out/m --codec fp8",
        "decompress llama out/m --dtype f32",
        "decompress gaps.gguf out/m.safetensors",
        "decompress gaps.qz out/m.gguf",
    ],
)
def test_a_size_that_is_no_estimate_is_exact(daemon, job):
    ggufs.save_llama(Path("llama"))
    tensors = {f"w{i}.weight": gaussian(3 + i, 96, dtype=np.float32, seed=i) for i in range(6)}
    ggufs.save(Path("gaps.gguf"), tensors, keys={"general.alignment": 512})
    daemon.run("compress", "gaps.gguf", "gaps.qz")
    Path("out").mkdir()
    price = daemon.json(*job.split(), "--dry-run")
    daemon.run(*job.split())
    assert not price["output_is_estimate"]
    assert price["output_bytes"] == price["disk_bytes"] == bytes_on_disk(Path("out"))
