"""tq3 and tq4."""

from pathlib import Path

import numpy as np
import pytest

from support import models, oracle, qz_decoder
from support.daemon import ROOT
from support.models import gaussian, save

GOLDEN = ROOT.parent / "shared/golden/turboquant"


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("codec", ["tq3", "tq4"])
def test_the_reference_implementations_bytes(gpu, codec, device):
    if not GOLDEN.exists():
        pytest.skip(f"NO GOLDEN FILES in {GOLDEN}")
    values = np.fromfile(GOLDEN / "input.f32", "<f4").reshape(64, 128)
    source = save(Path("m.safetensors"), {"w": values})
    rows = gpu.results("compress", source, "m.qz", "--codec", codec, "--device", device)
    assert rows["w"]["device"].startswith(device)
    gpu.run("decompress", "m.qz", "out.safetensors")
    assert (GOLDEN / f"{codec}.blocks").read_bytes() in Path("m.qz").read_bytes()
    assert (
        models.load(Path("out.safetensors"))["w"].tobytes()
        == (GOLDEN / f"{codec}.decoded.f32").read_bytes()
    )


@pytest.mark.parametrize(
    ("codec", "bits", "error"), [("tq3", 3.25, 0.0340), ("tq4", 4.25, 0.00933)]
)
def test_any_shape_at_the_published_error(daemon, codec, bits, error):
    shapes = [(1024, 512), (70, 4097), (2, 300_001), (5, 7, 11), (1, 3)]
    tensors = {
        str(shape): gaussian(*shape, dtype=kind)
        for shape, kind in zip(shapes, [*models.FLOATS.values()] * 2, strict=False)
    }
    source = save(
        Path("m.safetensors"),
        tensors
        | {"bias": gaussian(200), "fp8": gaussian(4, 4, dtype=models.NUMPY_TYPES["F8_E5M2"])},
    )
    rows = daemon.results("compress", source, "m.qz", "--codec", codec)
    verified = daemon.results("verify", source, "m.qz")
    daemon.run("decompress", "m.qz", "out.safetensors")
    restored = models.load(Path("out.safetensors"))
    for name, values in tensors.items():
        assert (restored[name].dtype, restored[name].shape) == (values.dtype, values.shape)
        oracle.assert_metrics(rows[name], values, restored[name])
        oracle.assert_metrics(verified[name], values, restored[name])
        if values.size > 100_000:
            assert (rows[name]["bits_per_weight"], rows[name]["relative_mse"]) == (
                pytest.approx(bits, rel=1e-3),
                pytest.approx(error, rel=0.02),
            )
    assert {rows[name]["diagnosis"] for name in ("bias", "fp8")} == {"identical"}


def test_a_recipe_mixes_the_codecs_of_one_file(daemon, model):
    Path("r.yaml").write_text(
        "codec: tq3\nrules:\n- {match: '*embed*', codec: tq4}\n"
        "- {match: '*.q_proj.*', codec: lossless}"
    )
    rows = daemon.results("compress", model, "m.qz", "--recipe", "r.yaml")
    assert sorted(row["codec"] for row in rows.values()) == ["lossless"] * 3 + ["tq3"] * 2 + ["tq4"]


def test_weights_too_small_for_the_format_are_kept(daemon):
    source = save(Path("m.safetensors"), {"w": gaussian(4, 128, scale=1e-30)})
    row = daemon.results("compress", source, "m.qz", "--codec", "tq4")["w"]
    assert (row["verdict"], row["diagnosis"]) == ("warn", "identical")


def test_a_negative_length_is_corrupt_even_with_right_checksums(daemon):
    daemon.run(
        "compress", save(Path("m.safetensors"), {"w": gaussian(1, 128)}), "m.qz", "--codec", "tq3"
    )
    file = Path("m.qz").read_bytes()
    end = qz_decoder.HEADER.unpack_from(file)[3]
    block = bytearray(file[end - 52 : end])
    block[3] |= 0x80
    index = qz_decoder.index_of(file)[:-8] + qz_decoder.xxhash.xxh3_64_intdigest(block).to_bytes(
        8, "little"
    )
    Path("m.qz").write_bytes(qz_decoder.with_index(file[: end - 52] + block + file[end:], index))
    assert "length" in daemon.results("check", "m.qz", status=1)["w"]["detail"]
