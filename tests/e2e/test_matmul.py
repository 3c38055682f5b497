"""verify --matmul, and selftest."""

from pathlib import Path

import numpy as np
import pytest

from support import checkpoints
from support.models import BF16, gaussian


def activations(columns):
    """As docs/database.md gives them."""
    z = np.arange(1, 4 * columns + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return (((z ^ z >> 31) >> 40) * 2.0**-23 - 1).reshape(4, columns)


@pytest.mark.parametrize(
    "options",
    [
        "mlx --bits 2",
        "mlx --bits 3",
        "mlx --bits 5",
        "mlx --bits 8",
        "kgroup",
        "kgroup --bits 8",
        "tq4",
    ],
)
def test_the_error_is_that_of_the_candidates_kernel(daemon, options):
    weights = gaussian(700, 512, dtype=np.float32)
    source = checkpoints.save(Path("source"), {"l.weight": weights, "l.bias": gaussian(700)})
    daemon.run("compress", source, "out", "--codec", *options.split())
    daemon.run("decompress", "out", "floats")
    x = theirs = activations(512)
    if options == "kgroup":
        groups = x.reshape(4, -1, 32)
        step = np.abs(groups).max(-1, keepdims=True) / 127
        theirs = (np.rint(groups / step) * step).reshape(x.shape)
    expected, found = x @ weights.T, theirs @ checkpoints.stored(Path("floats"))["l.weight"].T
    rows = daemon.results("verify", source, "out", "--matmul")
    assert rows["l.weight"]["matmul_relative_error"] == pytest.approx(
        np.linalg.norm(found - expected) / np.linalg.norm(expected), rel=2e-5
    )
    assert rows["l.bias"]["matmul_relative_error"] is None
    assert daemon.results("verify", source, "out")["l.weight"]["matmul_relative_error"] is None


@pytest.mark.heavy
def test_selftest_gives_the_published_answers(daemon):
    cases = {row["case"]: row for row in daemon.json("selftest")}
    assert len(cases) == 22 and {row["verdict"] for row in cases.values()} == {"pass"}
    for name, total, rounded in (
        ("all ones", 7168, 7168),
        ("all 0.01", 0.71820068, 0.71875),
        ("identity", 1, 1),
        ("rising groups", 2044.8137, 2048),
    ):
        found = cases[f"int4 200x2048x7168, {name}"]["found"]
        assert (np.float32(found), float(BF16(found))) == (np.float32(total), rounded)
    ones = cases["int4 200x2048x7168, all ones"]
    assert (ones["activation_scale"], ones["weight_scale"]) == pytest.approx(
        (0.00787401572, 0.00892857183), rel=1e-8
    )
    for bits, scale, first in (
        (4, 0x3CF9, 255.03505),
        (6, 0x3BED, 255.13390),
        (8, 0x3AEA, 255.16119),
    ):
        for shape in ("1x4096", "1x14336", "8x4096"):
            row = cases[f"affine {shape}x4096, {bits} bits"]
            assert (np.float32(row["expected"]), BF16(row["weight_scale"]).view(np.uint16)) == (
                np.float32(first),
                scale,
            )
            assert row["largest_difference"] < 0.005
    assert sum(row["refusal"] is not None for row in cases.values()) == 2
