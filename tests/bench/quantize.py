"""The lossy codecs and the matmul kernels, beside MLX, compressed-tensors and numpy."""

import subprocess
from functools import partial

import mlx.core as mx
import numpy as np

from bench.harness import Bench, codec_time, race, remove, timed
from support import models, oracle, peers
from support.daemon import BUILD, Daemon


def errors(bench: Bench) -> None:
    weights = models.gaussian(2048, 4096)
    source = models.save(bench.folder / "errors.safetensors", {"layer.weight": weights})
    cases = [("mlx", bits) for bits in (2, 3, 4, 6, 8)]
    with Daemon(bench.folder) as daemon:
        for codec, bits in [*cases, ("kgroup", 4)]:
            options = ("--codec", codec, "--bits", bits, "--force")
            ours = daemon.results("compress", source, bench.folder / "errors", *options)[
                "layer.weight"
            ]["relative_mse"]
            if codec == "mlx":
                decoded = peers.mlx_dequantized(
                    mx.quantize(peers.to_mlx(weights), 64, bits), 64, bits
                )
            else:
                decoded = peers.compressed_tensors_parts(weights, 32, bits)["decoded"]
            theirs = oracle.metrics(weights, decoded)["relative_mse"]
            bench.report(
                f"{codec} error over upstream's, {bits} bits",
                f"{ours:.3e}, upstream {theirs:.3e}",
                ours / theirs,
            )


def millions(count: int, seconds: float) -> str:
    return f"{count / seconds / 1e6:,.0f} M weights/s"


def encoders(bench: Bench) -> None:
    weights, bare = models.gaussian(4096, 4096), bench.folder / "bare"
    weights.tofile(bare)
    mx.eval(on_mlx := peers.to_mlx(weights))
    best = race(
        tuned=codec_time(bare, "compress", "mlx"),
        plain=codec_time(bare, "compress", "mlx", "plain"),
        theirs=timed(lambda: mx.eval(mx.quantize(on_mlx, 64, 4))),
    )
    for mode, name in (("tuned", "search on"), ("plain", "--plain")):
        figures = (
            f"{millions(weights.size, best[mode])}, MLX {millions(weights.size, best['theirs'])}"
        )
        bench.report(f"mlx encode, {name}", figures, best["theirs"] / best[mode])

    weights[:256].tofile(bare)
    for codec in ("tq3", "tq4"):
        for direction in ("compress", "decompress"):
            best = race(
                **{mode: codec_time(bare, direction, codec, mode) for mode in ("tuned", "portable")}
            )
            figures = ", scalar C ".join(millions(1 << 20, seconds) for seconds in best.values())
            bench.report(f"{codec} {direction}", figures, best["portable"] / best["tuned"])
    remove(bare)


def kernel_time(*arguments: object) -> float:
    return float(subprocess.check_output([BUILD / "tests/matmul-speed", *map(str, arguments)]))


def matmul(bench: Bench) -> None:
    def report(what: str, peer: str, best: dict[str, float]) -> None:
        figures = f"{1000 * best['ours']:.2f} ms, {peer} {1000 * best['theirs']:.2f} ms"
        bench.report(what, figures, best["theirs"] / best["ours"])

    mx.eval(
        parts := mx.quantize(peers.to_mlx(models.gaussian(4096, 4096, dtype=np.float32)), 64, 4)
    )
    for m in (1, 8):
        x = peers.to_mlx(models.gaussian(m, 4096, dtype=np.float32))
        theirs = timed(lambda x=x: mx.eval(mx.quantized_matmul(x, *parts, group_size=64, bits=4)))
        report(
            f"affine matmul, {m} x 4096 x 4096",
            "MLX",
            race(ours=partial(kernel_time, "affine", m, 4096, 4096, 64), theirs=theirs),
        )
    a, b = (models.gaussian(rows, 7168, dtype=np.float32) for rows in (200, 2048))
    for group in (32, 128):
        best = race(
            ours=partial(kernel_time, "int4", 200, 2048, 7168, group), theirs=timed(lambda: a @ b.T)
        )
        report(f"K-group matmul, 200 x 2048 x 7168, group {group}", "numpy", best)


def lossy_memory(bench: Bench) -> None:
    output = bench.folder / "lossy"
    huge = models.save(
        bench.folder / "huge-layer.safetensors", {"layer.weight": models.gaussian(32768, 8192)}
    )
    with Daemon(bench.folder) as daemon:
        for codec in ("mlx", "kgroup", "tq3"):
            daemon.run("compress", huge, output, "--codec", codec, "--force")
            daemon.run("verify", huge, output, "--matmul")
        bench.report(
            "peak RSS in MiB, lossy codecs",
            "compress and verify --matmul, one 512 MiB tensor",
            daemon.peak_memory() / 2**20,
        )
    remove(huge)
    remove(output)
