"""Text that a parser would change without a word is refused."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from support import ggufs, models, pickles

NOT_UTF8 = [b"\xc0\xaf", b"\xe0\x80\xaf", b"\xed\xb3\xa9", b"\xf4\x90\x80\x80"]
NOT_UNICODE = [rb"\udce9", rb"\ud800", rb"\uD83Dx", rb"\ud83d\u0041", rb"\\\ud800", *NOT_UTF8]
ENTRY = b'{"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}'


@pytest.mark.parametrize("text", [*NOT_UNICODE, rb"\u0000"])
@pytest.mark.parametrize("params", [{"destination": "/@.qz"}, {"options": {"only": ["@"]}}])
def test_in_a_request(daemon, model, text, params):
    job = {"kind": "compress", "source": str(model.absolute())} | params
    request = {"jsonrpc": "2.0", "id": 1, "method": "submit", "params": job}
    line = json.dumps(request).replace("/@", f"{os.getcwd()}/@").encode()
    with daemon.connect() as connection:
        connection.socket.sendall(line.replace(b"@", b"caf" + text) + b"\n")
        reply = connection.reply()
    assert reply["id"] == 1 and "UTF-8" in reply["error"]["message"]
    assert os.listdir() == [model.name]


@pytest.mark.parametrize("text", NOT_UNICODE)
def test_in_a_safetensors_name(refused, text):
    source = models.save_raw(Path("w.safetensors"), b'{"w' + text + b'": ' + ENTRY + b"}", b"1")
    refused("compress", source, "w.qz", code="corrupt", words=[source, 'tensor "w', "UTF-8"])


@pytest.mark.parametrize("before_border", range(0, 16, 3))
def test_an_escape_across_two_blocks_of_a_header(daemon, refused, before_border):
    start = b"{".ljust((256 << 10) - before_border - 1) + b'"'
    name = rb"\ud83d\ude00\\ud800\ufffd?"
    source = models.save_raw(Path("w.safetensors"), start + name + b'": ' + ENTRY + b"}", b"1")
    assert list(daemon.results("check", source)) == list(models.load(source))
    models.save_raw(source, start + rb'\ud83d\u0041": ' + ENTRY + b"}", b"1")
    refused("compress", source, "w.qz", code="corrupt", words=["UTF-8"])


@pytest.mark.parametrize("text", NOT_UTF8)
def test_in_a_gguf_name(refused, text):
    marker = "@" * len(text)
    source = ggufs.save(Path("w.gguf"), {f"w{marker}": np.ones((1, 32), np.float32)})
    source.write_bytes(source.read_bytes().replace(b"w" + marker.encode(), b"w" + text))
    refused("decompress", source, "w.safetensors", code="corrupt", words=[source, "UTF-8"])


def test_in_a_pickled_name(daemon, refused):
    tensor = pickles.tensor(np.ones(3, np.float32))
    source = pickles.save(Path("w.pt"), {"caf\udce9": {"w": tensor}})
    refused("decompress", source, "w.safetensors", code="corrupt", words=[source, "UTF-8"])
    pickles.save(source, {"w": tensor, "caf\udce9": "caf\udce9"})
    daemon.run("decompress", source, "w.safetensors")
    assert list(models.load(Path("w.safetensors"))) == ["w"]


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ('rules: [{match: "*\\0x", keep: true}]', "NUL"),
        ('"bits\\x00": 4', "NUL"),
        ("bits: !8 4", "starts with !"),
        ("bits: ! 4", "starts with !"),
        ("group: !*.weight", "starts with !"),
        ("rules: !all []", "starts with !"),
    ],
)
def test_in_yaml(refused, model, line, word):
    Path("r.yaml").write_text(f"codec: mlx\n{line}\n")
    words = ["r.yaml:2", word]
    refused("compress", model, "out", "--recipe", "r.yaml", code="invalid_request", words=words)
