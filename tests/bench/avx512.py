"""Each codec with the AVX-512 kernels, beside the same codec with AVX2's."""

from pathlib import Path

import numpy as np

from bench.harness import Bench, codec_time, race, remove
from support import models

COLUMNS = 1536
BLOCKS = "q4_0 q4_1 q5_0 q5_1 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs"
# The codec, the direction, and the bits and group that codec-speed takes.
RACES = [
    ("lossless-fast", "compress", (0, 0)),
    ("lossless-fast", "decompress", (0, 0)),
    ("trellis", "compress", (4, COLUMNS)),
    ("trellis", "decompress", (4, COLUMNS)),
    ("trellis-fast", "decompress", (4, COLUMNS)),
    ("mlx", "compress", (4, 64)),
    ("kgroup", "compress", (4, 32)),
    *((codec, "compress", (0, 0)) for codec in ("fp8", "fp8-block", "nvfp4", *BLOCKS.split())),
]


def avx512(bench: Bench) -> None:
    if "avx512_vbmi2" not in Path("/proc/cpuinfo").read_text().split():
        print("| SKIPPED: this processor has no AVX-512 with VBMI2 | | |")
        return
    name, sample = "Gaussian", models.gaussian(8192, COLUMNS)
    if bench.real_model:
        tensors = models.load(bench.real_model / "model.safetensors").values()
        matrices = [w for w in tensors if w.shape[1:] == (COLUMNS,)]
        name, sample = "real", np.concatenate(matrices)[:8192]
    sample.tofile(bare := bench.folder / "sample.bin")
    for codec, direction, settings in RACES:
        best = race(
            **{
                mode: codec_time(bare, direction, codec, mode, settings)
                for mode in ("tuned", "avx2")
            }
        )
        figures = "{:,.0f} M weights/s, {:,.0f}".format(
            *(sample.size / seconds / 1e6 for seconds in best.values())
        )
        what = f"{codec} {direction}, AVX-512 over AVX2, {name}"
        bench.report(what, figures, best["avx2"] / best["tuned"])
    remove(bare)
