"""Weights, rules and limits far from the usual."""

import fnmatch
import json
import os
import random
import resource
from pathlib import Path

import numpy as np
import pytest
import zstandard

from support import checkpoints, hct, models, oracle
from support.daemon import Daemon
from support.models import BF16, gaussian

SPECTRAL = ("--codec", "hct-spectral")


def normal(*shape, seed=0):
    return gaussian(*shape, dtype=np.float32, scale=1, seed=seed)


@pytest.mark.parametrize("target", [0.9, 0.993, 0.9999])
def test_a_cosine_bounds_the_error_too(daemon, target):
    tensors = {
        "ones": np.ones((64, 64), np.float32),
        "identity": np.eye(64, dtype=np.float32),
        "offset": 1 + 0.1 * normal(64, 256),
        "single": np.full((1, 1), -0.7, np.float32),
        "pair": np.array([[1, 0.3]], np.float32),
        "wave": np.cos(np.arange(64 * 256, dtype=np.float32) / 40).reshape(64, 256),
    }
    source = models.save(Path("w.safetensors"), tensors)
    daemon.run("compress", source, "out", *SPECTRAL, "--target-cosine", target, "--strict")
    for name, values in tensors.items():
        found = oracle.metrics(values, hct.decode(Path(f"out/{name}.hct")))
        assert found["cosine"] >= target, name
        assert found["relative_mse"] <= 1 / target**2 - 1, name
    for name in ("ones", "identity", "single"):
        assert np.allclose(hct.decode(Path(f"out/{name}.hct")), tensors[name], atol=2e-3)
    daemon.run("verify", source, "out")


@pytest.mark.parametrize(
    "options", [*(("--retention", share) for share in (0.3, 0.45, 0.8)), ("--target-cosine", 0.993)]
)
def test_verify_passes_what_compress_passed_beside_large_columns_or_rows(daemon, options):
    tensors = {}
    for seed, (lines, factor) in enumerate([(1, 1000), (3, 100), (3, 1000)] * 12):
        values, chooser = 0.02 * normal(256, 512, seed=seed), np.random.default_rng(seed)
        across = values if seed % 2 else values.T
        across[chooser.choice(len(across), lines, replace=False)] *= factor
        tensors[f"w{seed}"] = values.astype(BF16)
    source = models.save(Path("w.safetensors"), tensors)
    written = daemon.results("compress", source, "out", *SPECTRAL, *options)
    verified = daemon.results("verify", source, "out", status=None)
    passed = [name for name in tensors if written[name]["verdict"] == "pass"]
    assert len(passed) > 24
    assert [
        verified[name]["detail"] for name in passed if verified[name]["verdict"] != "pass"
    ] == []


def test_true_faults_are_still_named_under_dropped_coefficients(daemon):
    values = normal(256, 512)
    faults = {
        "rows_permuted": np.roll(values, 128, axis=0),
        "columns_permuted": np.roll(values, 256, axis=1),
        "scaled": values * np.exp(normal(256, 1, seed=1)),
    }
    tensors = {name: normal(256, 512) for name in faults}
    source = models.save(Path("w.safetensors"), tensors)
    broken = models.save(Path("broken.safetensors"), faults)
    daemon.run("compress", broken, "out", *SPECTRAL, "--retention", 0.8)
    rows = daemon.results("verify", source, "out", status=1)
    assert [rows[name]["diagnosis"] for name in faults] == list(faults)


@pytest.mark.parametrize(
    ("sizes", "words"),
    [({"w": (1 << 42) + 1}, ['"w"', "16,777,217"]), ({"a": 1 << 41, "b": 1 << 41}, ["shards"])],
)
@pytest.mark.parametrize("dry_run", [(), ("--dry-run",)])
def test_more_chunks_than_a_qz_holds_are_refused_at_once(refused, sizes, words, dry_run):
    source = models.save_sparse(Path("w.safetensors"), {k: ("BF16", [n]) for k, n in sizes.items()})
    words = [source, "16,777,216", *words]
    refused("compress", source, "w.qz", *dry_run, code="limit_exceeded", words=words)


def test_too_many_shards_to_open_names_the_limit():
    source = models.save_sharded(Path("many"), {f"w{i}": normal(1) for i in range(300)}, 300)
    with Daemon() as daemon:
        usual = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (64, usual[1]))
        message = daemon.json("compress", source, "out", status=2)["error"]["message"]
        assert "ulimit -n" in message and "LimitNOFILE" in message
        assert os.listdir() == ["many"]
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, usual)
        daemon.run("check", source)


def with_window(values, window_log):
    """A file whose second fragment declares that window."""
    packer = zstandard.ZstdCompressor(write_content_size=False)
    frames = [bytearray(packer.compress(part)) for part in hct.retention(values)]
    frames[1][5] = (window_log - 10) << 3
    assert zstandard.get_frame_parameters(frames[1]).window_size == 1 << window_log
    data = bytearray(hct.htns(values.shape, 0, [bytes(frame) for frame in frames]))
    for number in range(len(frames)):
        data[96 + 24 * number + 2] = 1
    (path := Path(f"w{window_log}.hct")).write_bytes(data)
    return path


def test_a_large_zstd_window_counts_as_memory(daemon, refused):
    values = normal(32, 64)
    usual, large = with_window(values, 23), with_window(values, 27)
    daemon.run("decompress", large, "back.safetensors")
    (decoded,) = models.load(Path("back.safetensors")).values()
    assert np.allclose(decoded, hct.decode(usual), atol=1e-5)
    with Daemon(memory_mib=100) as small:
        small.run("check", usual)
        error = small.json("check", large, status=2)["error"]
        assert error["code"] == "limit_exceeded" and "memory_mib" in error["message"]
    too_large = with_window(values, 28)
    words = [too_large, "window", "128 MiB"]
    refused("decompress", too_large, "x.safetensors", code="limit_exceeded", words=words)


def test_the_first_rule_that_matches_wins_among_many(daemon):
    chooser = random.Random(0)
    names = {"".join(chooser.choices("ab.1", k=chooser.randint(1, 7))) for _ in range(600)}
    parts = [*"ab.1", "ab", "a.", "*", "?", "[ab]", "[!a]", "[]a]"]
    drawn = ["".join(chooser.choices(parts, k=chooser.randint(1, 6))) for _ in range(1000)]
    globs = [glob for glob in drawn if 0 < len(fnmatch.filter(names, glob)) < 20]
    rules = [{"match": glob, "codec": chooser.choice(["tq3", "lossless"])} for glob in globs]
    Path("r.yaml").write_text(json.dumps({"codec": "tq4", "rules": rules}))
    source = models.save(Path("w.safetensors"), dict.fromkeys(sorted(names), normal(4, 128)))
    rows = daemon.results("compress", source, "w.qz", "--recipe", "r.yaml")
    assert len(rules) > 300 and {row["codec"] for row in rows.values()} == {
        "tq3",
        "tq4",
        "lossless",
    }
    for name in names:
        first = next((rule for rule in rules if fnmatch.fnmatchcase(name, rule["match"])), {})
        assert rows[name]["codec"] == first.get("codec", "tq4"), name


def test_a_map_of_nearly_a_mebibyte(daemon):
    count = 21_000
    values = np.arange(count, dtype=np.float32)[:, None] + 1
    ours = {f"model.layer.{i}.weight": values[i] for i in range(count)}
    theirs = {f"transformer.blk.{count - i}.weight": values[i] for i in range(count)}
    lines = (f"model.layer.{i}.*: transformer.blk.{count - i}.*\n" for i in range(count))
    assert Path("map.yaml").write_text("".join(lines)) > 880_000
    files = models.save(Path("a.safetensors"), ours), models.save(Path("b.safetensors"), theirs)
    job = daemon.json("verify", *files, "--map", "map.yaml", "--strict")
    query = "SELECT diagnosis, count(*) FROM results WHERE job_id = ? GROUP BY 1"
    assert daemon.sql(query, job["job"]) == [("identical", count)]


@pytest.mark.parametrize("codec", ["mlx", "kgroup", "tq4"])
def test_numbers_that_only_python_writes_are_read_and_carried_over(daemon, codec):
    odd = {"nan": [np.nan, {"NaN": "NaN"}], "limits": [-np.inf, np.inf], "text": 'a"NaN'}
    source = checkpoints.save(Path("in"), models.small_tensors(), model_type="llama", odd=odd)
    config = source / "config.json"
    config.write_text(config.read_text()[:-1] + ', "zero": 0E0}')
    daemon.run("compress", source, "out", "--codec", codec)
    daemon.run("verify", source, "out", "--strict")
    daemon.run("decompress", "out", "back")
    for folder in ("out", "back"):
        written = checkpoints.config_of(Path(folder))
        assert json.dumps(written["odd"]) == json.dumps(odd) and written["zero"] == 0


@pytest.mark.parametrize(
    "recipe", ["bits: 4", "size: 1MB", "rules: [{match: '*', codec: q8_0}]", "retention: 0.5"]
)
def test_a_recipe_with_no_codec_is_asked_for_one(refused, model, recipe):
    Path("r.yaml").write_text(recipe)
    words = ["no codec is given", "`codec:`"]
    refused("compress", model, "out", "--recipe", "r.yaml", code="invalid_request", words=words)
