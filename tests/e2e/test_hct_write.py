"""Writing HCT, judged by the tests' own decoder."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.fft

from support import checkpoints, hct, models, oracle
from support.daemon import Daemon, eventually
from support.models import BF16, gaussian

RETENTION = ("--codec", "hct-spectral", "--retention", 0.45)
TARGET = ("--codec", "hct-spectral", "--target-cosine", 0.993)
CODECS = [
    RETENTION,
    TARGET,
    *(("--codec", f"hct-{c}") for c in ("lossless", "lz4", "int4", "int8")),
]
each_codec = pytest.mark.parametrize("options", CODECS, ids=lambda o: " ".join(map(str, o[1:])))


def save(**tensors):
    return checkpoints.save(Path("source"), tensors)


@each_codec
def test_any_shape_decodes_elsewhere_as_it_was_measured(daemon, options):
    shapes = [
        (523, 512),
        (67, 4099),
        (1, 777),
        (301, 1),
        (5, 7, 11),
        (4, 3, 5, 6),
        (33,),
        (),
        (0, 4),
    ]
    kinds = [BF16, np.float16, np.float32] * 3
    tensors = {f"t{i}": gaussian(*s, dtype=kinds[i], seed=i) for i, s in enumerate(shapes)}
    tensors |= {"ids": np.arange(-5, 300), "zeros": np.zeros((9, 9), BF16)}
    source = save(**tensors)
    rows = daemon.results("compress", source, "out", *options)
    for name, values in tensors.items():
        path = Path("out", f"{name}.hct")
        data, decoded, row = path.read_bytes(), hct.decode(path), rows[name]
        assert (decoded.shape, row["stored_bytes"], row["verdict"]) == (
            values.shape,
            len(data),
            "pass",
        )
        if data[:4] == b"HCTN":  # abaddon loads only version 1 with LZ4, and no plain integers
            assert data[4:9] == b"\1\0\0\0\0" and (data[9] < 3 or "int" in row["codec"])
        elif data[8] == 0:
            assert hct.fragments_of(data)[0][:4] == b"3TCH"
        if row["diagnosis"] == "identical":
            assert np.array_equal(decoded, values.astype(np.float32))
        else:
            assert values.ndim > 1 and options[1] not in ("hct-lossless", "hct-lz4")
            assert row["mse"] == pytest.approx(oracle.metrics(values, decoded)["mse"], rel=1e-4)
    assert rows["t0"]["codec"] == options[1]
    verified = daemon.results("verify", source, "out")
    assert [verified[name]["mse"] for name in rows] == pytest.approx(
        [r["mse"] for r in rows.values()]
    )
    daemon.run("decompress", "out", "back")
    assert {k: (v.dtype, v.shape) for k, v in checkpoints.stored(Path("back")).items()} == {
        k: (v.dtype, v.shape) for k, v in tensors.items()
    }
    estimate = daemon.json("compress", source, "priced", *options, "--dry-run")
    written = sum(path.stat().st_size for path in Path("out").iterdir())
    assert (
        estimate["output_bytes"] == pytest.approx(written, rel=0.06)
        and estimate["disk_bytes"] > written
    )


@pytest.mark.parametrize(
    ("retention", "shape"), [(0.45, (700, 1024)), (0.01, (90, 70)), (1, (200, 300))]
)
def test_retention_keeps_what_upstream_keeps(daemon, retention, shape):
    values = gaussian(*shape, dtype=np.float32)
    daemon.run(
        "compress", save(w=values), "out", "--codec", "hct-spectral", "--retention", retention
    )
    fragments = hct.fragments_of(Path("out/w.hct").read_bytes())
    kept = int(np.float32(values.size) * np.float32(max(retention, 0.05)))
    first = int(np.float32(0.2) * np.float32(kept))
    assert struct.unpack_from("<3I", fragments[0], 12) == (kept, first, -(-(kept - first) // 31))
    stored, marked = hct.retained(fragments)
    exact = scipy.fft.dctn(values.astype(np.float64), norm="ortho")
    assert len(fragments) == 32 and marked.sum() == kept
    assert np.abs(exact[marked]).min() > np.abs(exact[~marked]).max(initial=0) - 2e-8
    assert np.allclose(stored[marked], exact[marked], rtol=2**-11, atol=6e-8)


def test_equal_magnitudes_favour_the_lower_position(daemon):
    daemon.run("compress", save(w=np.zeros((700, 1000), BF16)), "out", *RETENTION)
    _, marked = hct.retained(hct.fragments_of(Path("out/w.hct").read_bytes()))
    assert np.array_equal(marked.ravel(), np.arange(700_000) < 315_000)


@pytest.mark.parametrize("target", [0.6, 0.95, 0.993, 0.99999])
def test_a_target_is_met_and_barely_at_any_scale(daemon, target):
    tensors = {
        f"t{i}": gaussian(300, 1000, scale=s, seed=i) for i, s in enumerate((1e-4, 0.027, 900))
    }
    options = ("--codec", "hct-spectral", "--target-cosine", target)
    for name, row in daemon.results("compress", save(**tensors), "out", *options).items():
        cosine = oracle.metrics(tensors[name], hct.decode(Path(f"out/{name}.hct")))["cosine"]
        assert target <= cosine < target + (1 - target) / 50
        assert target != 0.993 or row["bits_per_weight"] < 4.85


@pytest.mark.parametrize(
    "options", [RETENTION, TARGET, ("--codec", "hct-int4")], ids=["retention", "target", "int4"]
)
def test_what_f16_cannot_hold_is_kept_exactly(daemon, options):
    tensors = {
        "nan": gaussian(600, 512),
        "tiny": gaussian(40, 40, scale=1e-9),
        "huge": gaussian(40, 40, scale=1e6),
    }
    tensors["nan"][5, 5] = np.nan
    if options != CODECS[4]:  # each value fits, but the first coefficient does not
        tensors["offset"] = gaussian(600, 512, scale=10) + BF16(200)
    for name, row in daemon.results("compress", save(**tensors), "out", *options).items():
        assert row["codec"] in ("hct-lossless", "hct-lz4") and row["verdict"] == "warn"
        decoded = hct.decode(Path(f"out/{name}.hct"))
        assert np.array_equal(decoded, tensors[name].astype(np.float32), equal_nan=True)


def test_a_target_beyond_f16_keeps_the_tensor(daemon):
    row = daemon.results("compress", save(w=gaussian(64, 64)), "out", *TARGET[:3], 0.999999999)["w"]
    assert row["diagnosis"] == "identical" and "cannot reach" in row["detail"]


@pytest.mark.parametrize("group", [32, 128])
def test_int4_loses_less_than_upstreams_rule(daemon, group):
    values = gaussian(256, 512, dtype=np.float32)
    row = daemon.results(
        "compress", save(w=values), "out", "--codec", "hct-int4", "--group", group
    )["w"]
    groups = values.reshape(-1, group)
    step = np.abs(groups).max(axis=1, keepdims=True) / 7
    assert row["mse"] < 0.85 * np.mean((np.rint(groups / step) * step - groups) ** 2)
    assert struct.unpack_from("<Q", Path("out/w.hct").read_bytes(), 12)[0] == values.size * (
        0.5 + 2 / group
    )


def test_names(daemon):
    right = [
        "model.layers.10.self_attn.q_proj.weight",
        "lm_head.weight",
        "model.layers.0.post_attention_layernorm.weight",
    ]
    wrong = {
        "a.self_attn.q_norm": "a.self_attn.q.norm",
        "a.mlp.gate_up_proj": "a.mlp.gate.up_proj",
        "a.attn.proj": "a.attn_proj",
        "../../escape": "......escape",
        "/root/x": ".root.x",
    }
    tensors = {name: gaussian(4, 4, seed=i) for i, name in enumerate([*right, *wrong])}
    tensors["five"] = gaussian(2, 2, 2, 2, 2)
    rows = daemon.results("compress", save(**tensors), "out", "--codec", "hct-lossless")
    assert [name for name in tensors if rows[name]["verdict"] == "pass"] == right
    assert all(f'"{guess}"' in rows[name]["detail"] for name, guess in wrong.items())
    assert sorted(p.name for p in Path().iterdir()) == ["out", "source"]
    assert all(path.is_file() for path in Path("out").iterdir())
    daemon.run("decompress", "out", "back.safetensors")
    assert {k: v.tolist() for k, v in models.load(Path("back.safetensors")).items()} == {
        k: v.tolist() for k, v in tensors.items()
    }

    Path("out/five.hct").unlink()
    assert "five.hct" in daemon.run("check", "out", status=1).stdout
    assert daemon.json("verify", "source", "out", "--partial")["verdict"] == "warn"
    Path("out/quantd-tensors.json").write_text("{")
    assert (
        "remove it to have the names guessed"
        in daemon.run("decompress", "out", "x", status=2).stderr
    )


@pytest.mark.parametrize(
    ("names", "options", "code", "words"),
    [
        (["a.b_c", "a_b.c"], "hct-lz4", "output_conflict", ["a.b_c", "a_b.c", "a_b_c.hct"]),
        (["w" * 252], "hct-lz4", "unsupported", ["too long"]),
        (["w"], "hct-spectral", "invalid_request", ["--retention", "--target-cosine"]),
        (["w"], "hct-spectral --retention 45", "invalid_request", ["such as 0.45"]),
        (
            ["w"],
            "hct-spectral --retention 0.5 --target-cosine 0.9",
            "invalid_request",
            ["not both"],
        ),
        (["w"], "hct-spectral --target-cosine 1", "invalid_request", ["hct-lossless"]),
        (["w"], "hct-int4 --retention 0.5", "invalid_request", ["hct-spectral"]),
        (["w"], "hct-int4 --group 64", "invalid_request", ["128"]),
    ],
)
def test_refusals(refused, names, options, code, words):
    source = save(**{name: gaussian(4, 4) for name in names})
    refused("compress", source, "out", "--codec", *options.split(), code=code, words=words)


def test_a_recipe_mixes_the_codecs(daemon):
    Path("r.yaml").write_text(
        "codec: hct-spectral\nTarget-Cosine: 0.99\nrules:\n"
        "  - {match: a, retention: 0.7}\n  - {match: b, codec: hct-int8}\n"
        "  - {match: c, keep: yes}\n"
    )
    rows = daemon.results(
        "compress", save(**dict.fromkeys("abcd", gaussian(99, 99))), "out", "--recipe", "r.yaml"
    )
    assert [rows[name]["codec"][4:] for name in "abcd"] == [
        "spectral",
        "int8",
        "lossless",
        "spectral",
    ]
    assert [rows[name]["cosine"] for name in "ad"] == pytest.approx([0.9927, 0.99], abs=4e-4)
    assert (
        json.loads(Path("out/quantd-tensors.json").read_text())["tensors"]["a"]["dtype"] == "BF16"
    )


@each_codec
def test_the_same_bytes_on_any_threads_and_kernels(daemon, options):
    source = save(a=gaussian(1031, 512), b=gaussian(40, 50))
    daemon.run("compress", source, "one", *options)
    with Daemon(threads=5, cpu_kernels="portable") as other:
        other.run("compress", source, "two", *options)
    assert models.digests(Path("one")) == models.digests(Path("two"))


def test_memory_is_declared_refused_and_waited_for():
    source = save(**{f"w{i}": gaussian(1024, 1024, seed=i) for i in range(6)})
    with Daemon(memory_mib=8) as daemon:
        for extra in ((), ("--dry-run",)):
            error = daemon.json("compress", source, "out", *RETENTION, *extra, status=2)["error"]
            assert (
                error["code"] == "limit_exceeded"
                and "9 MiB" in error["message"]
                and "memory_mib" in error["message"]
            )
    with Daemon(memory_mib=12) as daemon, daemon.connect() as connection:
        job = {
            "kind": "compress",
            "source": source.absolute(),
            "options": {"codec": "hct-spectral", "retention": 0.45},
        }
        for name in "abc":
            connection.call("submit", destination=Path(name).absolute(), **job)
        seen = []
        while (status := connection.call("status"))["running"] + status["queued"]:
            seen.append(status["memory"])
        assert (
            max(m["held_bytes"] for m in seen) <= 12 << 20 and max(m["waiting"] for m in seen) > 0
        )
        assert status["memory"]["held_bytes"] == 0
        daemon.run("wait", "--all")
    assert models.digests(Path("a")) == models.digests(Path("c"))


@pytest.mark.parametrize("options", [RETENTION, CODECS[4]], ids=["spectral", "int4"])
def test_a_killed_job_goes_on_to_the_same_bytes(options):
    source = save(**{f"w{i}": gaussian(300 + i % 2 * 900, 512, seed=i) for i in range(12)})
    with Daemon(checkpoint_seconds=0, threads=1, cpu_kernels="portable") as daemon:
        job = daemon.json("compress", source, "out", *options, "--detach")["job"]
        eventually(lambda: daemon.sql("SELECT count(*) FROM results")[0][0] > 2, "some progress")
        daemon.kill()
        daemon.settings["cpu_kernels"] = "auto"
        daemon.start()
        assert daemon.json("wait", job)["summary"]["resumed_bytes"] > 0
        assert len(daemon.json("results", job)) == 12
        daemon.run("compress", source, "whole", *options)
    assert models.digests(Path("out")) == models.digests(Path("whole"))
