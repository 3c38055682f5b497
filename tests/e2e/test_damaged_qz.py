"""Any flipped bit or cut in a .qz is found and named."""

import json
from pathlib import Path

import numpy as np
import pytest

from support import models, qz_decoder
from support.daemon import Daemon
from support.models import gaussian, save


@pytest.fixture
def tiny(daemon):
    tensors = {"w": gaussian(2, 8), "twin": gaussian(2, 8), "z": np.zeros(40, np.int32)}
    daemon.run("compress", save(Path("m.safetensors"), tensors), "m.qz")
    return Path("m.qz").read_bytes()


def check_each(contents):
    """Yields the ended job for each content, from a daemon on tmpfs, as there are thousands."""
    path = Path("damaged.qz").absolute()
    with Daemon(Path("/dev/shm")) as own, own.connect() as connection:
        for data in contents:
            path.unlink(missing_ok=True)
            path.write_bytes(data)
            job = connection.call("submit", kind="check", source=path)["job"]
            yield connection.call("wait", job=job)


def flipped(data, bit):
    return data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]


def test_every_bit_and_every_cut(tiny, sanitized):
    bits = range(0, 8 * len(tiny), 29 if sanitized else 1)
    cuts = range(0, len(tiny), 7 if sanitized else 1)
    contents = [*(flipped(tiny, bit) for bit in bits), *(tiny[:n] for n in cuts), tiny + b"\0"]
    for job in check_each(contents):
        assert job["verdict"] == "fail", job
        assert job["worst"][0]["diagnosis"] == "corrupt"
        assert "damaged.qz" in job["worst"][0]["detail"]


def test_a_wrong_index_with_right_checksums_gets_an_answer(tiny, sanitized):
    index, rng = qz_decoder.index_of(tiny), np.random.default_rng(0)
    changed = [
        index[:at] + rng.bytes(rng.integers(0, 4)) + index[at + 1 :]
        for at in rng.integers(0, len(index), 150 if sanitized else 600)
    ]
    endless = b"\0" + b"\xff" * 7 + b"\x7f\1\0\1"
    jobs = list(check_each(qz_decoder.with_index(tiny, each) for each in [*changed, endless]))
    assert {job["verdict"] or job["error"]["code"] for job in jobs} <= {
        "pass",
        "warn",
        "fail",
        "unsupported",
    }
    assert jobs[-1]["verdict"] == "fail"


def test_a_damaged_chunk_names_its_tensor_and_spares_the_rest(daemon, refused):
    source = save(
        Path("m.safetensors"), {name: gaussian(600, 1000, seed=i) for i, name in enumerate("abc")}
    )
    daemon.run("compress", source, "m.qz")
    data = Path("m.qz").read_bytes()
    Path("m.qz").write_bytes(flipped(data, len(data) * 4))
    for job in (("verify", source, "m.qz"), ("check", "m.qz")):
        rows = daemon.results(*job, status=1)
        assert {name: row["verdict"] for name, row in rows.items()} == {
            "a": "pass",
            "b": "fail",
            "c": "pass",
        }
        assert (rows["b"]["diagnosis"], rows["b"]["cosine"]) == ("corrupt", None)
    words = ["m.qz", '"b"', "chunk 1", "checksum"]
    refused("decompress", "m.qz", "out.safetensors", code="corrupt", words=words)
    refused("verify", "m.qz", source, code="corrupt", words=words)


def test_verify_finds_damage_to_the_stored_header(daemon, refused, tiny):
    Path("m.qz").write_bytes(flipped(tiny, 8 * 60))
    assert "header" in daemon.results("verify", "m.safetensors", "m.qz", status=1)[None]["detail"]
    refused("verify", "m.qz", "m.safetensors", code="corrupt", words=["header"])


def test_a_cut_gives_the_bytes_expected_and_found(refused, tiny):
    Path("m.qz").write_bytes(tiny[:100])
    refused(
        "decompress",
        "m.qz",
        "o",
        code="truncated",
        words=[f"expected {len(tiny)} bytes, found 100"],
    )


@pytest.mark.parametrize("newer", [{"version": 2}, {"features": 4}])
def test_a_newer_file_asks_for_an_upgrade(refused, tiny, newer):
    Path("m.qz").write_bytes(qz_decoder.with_index(tiny, qz_decoder.index_of(tiny), **newer))
    refused("check", "m.qz", code="unsupported", words=["newer quantd"])


def swap_shards(folder):
    first, second = sorted(folder.glob("*.qz"))
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)


@pytest.mark.parametrize(
    ("harm", "code", "name"),
    [
        (
            lambda f: (f / "config.json").write_text('{"model_type": "llamb"}\n'),
            "corrupt",
            "config.json",
        ),
        (lambda f: (f / "config.json").write_text("{}"), "truncated", "config.json"),
        (lambda f: (f / "config.json").unlink(), "missing_file", "config.json"),
        (lambda f: next(f.glob("*2-of-*")).unlink(), "missing_file", "00002-of"),
        (lambda f: (f / "quantd-manifest.json").write_text("{"), "corrupt", "quantd-manifest.json"),
        (swap_shards, None, "00001-of"),
    ],
)
def test_the_manifest_covers_every_file(daemon, sharded, harm, code, name):
    daemon.run("compress", sharded, "packed")
    harm(Path("packed"))
    error = daemon.json("decompress", "packed", "out", status=2)["error"]
    assert name in error["message"] and code in (None, error["code"])
    assert not Path("out").exists()
    for job in (("check", "packed"), ("verify", sharded, "packed")):
        assert any(name in row["detail"] for row in daemon.json(*job, status=1)["worst"])


def test_a_directory_opens_without_its_manifest(daemon, sharded):
    daemon.run("compress", sharded, "packed")
    Path("packed/quantd-manifest.json").unlink()
    daemon.run("decompress", "packed", "out")
    assert models.digests(Path("out")) == models.digests(sharded)


def test_a_manifest_cannot_name_a_file_outside(daemon, refused, sharded, model):
    daemon.run("compress", sharded, "packed")
    path = Path("packed/quantd-manifest.json")
    manifest = json.loads(path.read_text())
    manifest["files"][0]["name"] = f"../{model}"
    path.write_text(json.dumps(manifest))
    refused("decompress", "packed", "out", code="missing_file")
