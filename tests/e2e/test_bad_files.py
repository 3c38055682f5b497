"""Damaged safetensors files: refused as a source, and a finding as a candidate."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import models
from support.models import save_raw

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 5\n"


def entry(start, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": shape or [end - start], "data_offsets": [start, end]}


def raw(header, size=8):
    return lambda path: save_raw(path, header, bytes(size))


def content(data):
    return lambda path: path.write_bytes(data)


def torch_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))


def twice(first, second):
    return f'{{"w":{json.dumps(first)},"w":{json.dumps(second)}}}'


DAMAGE = {
    "lfs pointer": (content(LFS), "not_a_model", ["Git LFS", "git lfs pull"]),
    "web page": (content(b"\n<!DOCTYPE html><html>404</html>"), "not_a_model", ["web page"]),
    "json error": (content(b'{"error": "Entry not found"}'), "not_a_model", ["JSON file"]),
    "empty": (content(b""), "not_a_model", ["empty"]),
    "preallocated": (content(bytes(4096)), "not_a_model", ["zeros"]),
    "pickle": (content(pickle.dumps({"w": 1})), "not_a_model", ["pickle"]),
    "torch zip": (torch_zip, "not_a_model", ["pickle"]),
    "three bytes": (content(b"\x10\0\0"), "truncated", ["expected 8 bytes, found 3"]),
    "cut header": (
        content((100).to_bytes(8, "little") + b'{"w":'),
        "truncated",
        ["expected 108 bytes, found 13"],
    ),
    "cut data": (raw({"w": entry(0, 20)}), "truncated", ['"w"', "expected 90 bytes, found 78"]),
    "huge header": (content((100_000_001).to_bytes(8, "little") + b"{}"), "corrupt", ["100 MB"]),
    "absurd header": (content(b"\xff" * 8 + b"{}"), "corrupt", ["100 MB"]),
    "overlap": (raw({"v": entry(0, 6), "w": entry(4, 8)}), "corrupt", ['"v"', '"w"', "overlap"]),
    "offset overflow": (raw({"w": entry(2**64 - 4, 2**64 + 4)}), "corrupt", ['"w"', "overflow"]),
    "negative offset": (raw({"w": entry(-4, 4)}), "corrupt", ['"w"', "negative"]),
    "reversed offsets": (raw({"w": entry(8, 0, [8])}), "corrupt", ['"w"', "offsets"]),
    "shape overflow": (raw({"w": entry(0, 8, [2**61 + 1, 8])}), "corrupt", ['"w"', "overflow"]),
    "wrong size": (raw({"w": entry(0, 8, [3], "F32")}), "corrupt", ['"w"', "12 bytes"]),
    "half a byte": (raw({"w": entry(0, 1, [3], "F4")}, 1), "corrupt", ['"w"', "whole bytes"]),
    "duplicate": (raw(twice(entry(0, 4), entry(4, 8))), "corrupt", ['"w"', "duplicate"]),
    "exact duplicate": (raw(twice(entry(0, 8), entry(0, 8))), "corrupt", ['"w"', "duplicate"]),
    "unknown dtype": (raw({"w": entry(0, 8, dtype="Q9")}), "corrupt", ['"w"', "Q9"]),
    "no offsets": (raw({"w": {"dtype": "U8", "shape": [8]}}), "corrupt", ['"w"', "data_offsets"]),
    "not an object": (raw({"w": [1, 2]}), "corrupt", ['"w"']),
    "a list": (raw("[]"), "corrupt", ["object"]),
    "broken json": (raw('{"w": {"dtype" "U8"}}'), "corrupt", ["JSON"]),
    "deep json": (raw('{"__metadata__":' + "[" * 100_000), "corrupt", ["nested"]),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage(daemon, refused, kind):
    make, code, words = DAMAGE[kind]
    bad, good = (
        Path("bad.safetensors"),
        models.save(Path("good.safetensors"), {"w": np.zeros(20, np.uint8)}),
    )
    make(bad)
    for job in (("compress", bad, "out.qz"), ("decompress", bad, "out"), ("verify", bad, good)):
        refused(*job, code=code, words=[bad, *words])
    assert daemon.json("inspect", bad, status=2)["error"]["code"] == code
    for job in (("check", bad), ("verify", good, bad)):
        details = [
            row["detail"]
            for row in daemon.json(*job, status=1)["worst"]
            if row["diagnosis"] == "corrupt"
        ]
        assert any(all(word in detail for word in [str(bad), *words]) for detail in details), (
            details
        )


def test_a_cut_candidate_is_checked_as_far_as_it_goes(daemon, model):
    Path("cut.safetensors").write_bytes(model.read_bytes()[:-10])
    rows = daemon.results("verify", model, "cut.safetensors", status=1)
    assert sorted(row["diagnosis"] for row in rows.values()) == ["corrupt"] + ["identical"] * 5


def test_what_is_not_there_or_not_supported_is_trouble_even_as_a_candidate(refused, model):
    refused("verify", model, "absent", code="not_found", words=["absent"])
    Path("m.gguf").write_bytes(b"GGUF\7\0\0\0" + bytes(99))
    refused("check", "m.gguf", code="unsupported", words=["GGUF"])
    save_raw(Path("deep.safetensors"), {"w": entry(0, 1, [1] * 33)}, b"x")
    refused("check", "deep.safetensors", code="limit_exceeded", words=["32 dimensions"])


VALUES = np.array([1.5, -2, 3], np.float32)
ENTRY = '{"dtype":"F32","shape":[3],"data_offsets":[0,12]}'
ODD_HEADERS = {
    "unaligned": ('{"w":' + ENTRY + "}", "w"),
    "key order": (
        '{"w":{"data_offsets":[0,12],"more":{"shape":[[1]]},"shape":[3],"dtype":"F32"},'
        '"__metadata__":{"a":"b"}}',
        "w",
    ),
    "escapes": (
        '{"\\u0077\\/\\"\\ud83d\\ude00\\n":' + ENTRY.replace("dtype", "\\u0064type") + "}",
        'w/"😀\n',
    ),
    "nul in a name": ('{"a\\u0000b":' + ENTRY + "}", "a␀b"),
    "no name": ('{"":' + ENTRY + "}", ""),
    "spaces": (' \r\n{ "w" :\t' + ENTRY + " }" + " " * 300_001, "w"),
    "nul padding": ('{"w":' + ENTRY + "}\0\0\0", "w"),
    "byte-order mark": ('\ufeff{"w":' + ENTRY + "}", "w"),
    "null metadata": ('{"__metadata__":null,"w":' + ENTRY + "}", "w"),
    "long metadata": ('{"__metadata__":{"a":"' + "x" * 3_000_000 + '"},"w":' + ENTRY + "}", "w"),
    "length that looks like a pickle": (('{"w":' + ENTRY + "}").ljust(0x0280), "w"),
}


@pytest.mark.parametrize("kind", ODD_HEADERS)
def test_odd_but_readable_headers(daemon, round_trip, kind):
    header, name = ODD_HEADERS[kind]
    source = save_raw(Path("odd.safetensors"), header, VALUES.tobytes())
    round_trip(source)
    daemon.run("decompress", "packed.qz", "half.safetensors", "--dtype", "f16")
    assert models.load(Path("half.safetensors"))[name].tolist() == VALUES.tolist()


def test_bytes_between_and_after_tensors_are_kept_and_reported(daemon, round_trip):
    source = save_raw(Path("gaps.safetensors"), {"b": entry(6, 8), "a": entry(0, 2)}, b"0123456789")
    assert "no tensor" in round_trip(source)["summary"]["notes"][0]
    assert daemon.results("check", source, status=1)[None]["diagnosis"] == "corrupt"


def test_a_file_with_no_tensors(round_trip):
    assert round_trip(save_raw(Path("none.safetensors"), {}))["summary"]["tensors"] == 0
