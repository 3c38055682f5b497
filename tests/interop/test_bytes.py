"""--plain gives the real libraries' bytes, and what they write is read right."""

from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

from support import checkpoints, models, peers


@pytest.fixture(params=models.FLOATS)
def weights(request):
    values = models.gaussian(96, 512, dtype=models.FLOATS[request.param])
    values[0], values[1], values[2], values[3] = 0, 0.5, -np.abs(values[2]), np.abs(values[3]) + 1
    values[4, ::64] = 30
    return values


def written_plain(daemon, weights, codec, bits, group):
    source = checkpoints.save(Path("source"), {"l.weight": weights})
    daemon.run(
        "compress",
        source,
        "out",
        "--codec",
        codec,
        "--bits",
        bits,
        "--group",
        group,
        "--plain",
        "--force",
    )
    return checkpoints.stored(Path("out"))


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_mlx(daemon, weights, bits):
    for group in (32, 64, 128):
        ours, theirs = (
            written_plain(daemon, weights, "mlx", bits, group),
            mx.quantize(peers.to_mlx(weights), group, bits),
        )
        for name, part in zip(("weight", "scales", "biases"), theirs, strict=True):
            assert (
                ours[f"l.{name}"].tobytes()
                == peers.from_mlx(part).astype(ours[f"l.{name}"].dtype).tobytes()
            )
        daemon.run("decompress", "out", "f.safetensors", "--dtype", "f32", "--force")
        np.testing.assert_array_equal(
            models.load(Path("f.safetensors"))["l.weight"],
            peers.mlx_dequantized(theirs, group, bits),
        )


@pytest.mark.parametrize(("bits", "group"), [(4, 32), (4, 128), (8, 64)])
def test_compressed_tensors(daemon, weights, bits, group):
    ours, theirs = (
        written_plain(daemon, weights, "kgroup", bits, group),
        peers.compressed_tensors_parts(weights, group, bits),
    )
    for name in ("weight_scale", "weight_packed", "weight_shape"):
        np.testing.assert_array_equal(ours[f"l.{name}"].view(np.uint8), theirs[name].view(np.uint8))

    parts = peers.compressed_tensors_parts(weights[5:], group, bits, symmetric=False)
    truth = models.save(Path("truth.safetensors"), {"l.weight": parts.pop("decoded")})
    asymmetric = models.save(
        Path("asymmetric.safetensors"), {f"l.{name}": part for name, part in parts.items()}
    )
    assert daemon.results("verify", truth, asymmetric)["l.weight"]["diagnosis"] == "identical"
