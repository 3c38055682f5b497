"""HCT's DCT beside scipy's. quantd's times are whole jobs on one thread, as `qctl` sees them."""

import numpy as np
import scipy.fft

from bench.harness import Bench, race, remove, timed
from support import models
from support.daemon import Daemon

RETENTION = ("--codec", "hct-spectral", "--retention", 0.45)


def milliseconds(best: dict[str, float], *names: str) -> str:
    return ", ".join(f"{name} {1e3 * best[name]:.1f} ms" for name in names)


def hct_speed(bench: Bench) -> None:
    square = models.gaussian(2048, 2048)
    wide = square.astype(np.float32)
    source = models.save(bench.folder / "square.safetensors", {"w": square})
    tall = models.save(bench.folder / "tall.safetensors", {"w": models.gaussian(50257, 768)})
    out, tall_out = bench.folder / "square-hct", bench.folder / "tall-hct"
    remove(tall_out)
    with Daemon(bench.folder, threads=1) as daemon:
        daemon.run("compress", tall, tall_out, *RETENTION)
        best = race(
            encode=timed(lambda: daemon.run("compress", source, out, *RETENTION), out),
            dctn=timed(lambda: scipy.fft.dctn(wide, norm="ortho")),
            decode=timed(lambda: daemon.run("check", out)),
            idctn=timed(lambda: scipy.fft.idctn(wide, norm="ortho")),
            tall=timed(lambda: daemon.run("check", tall_out)),
        )
    for what, ours, theirs in (
        ("whole decode", "decode", "idctn"),
        ("whole encode with its check", "encode", "dctn"),
    ):
        bench.report(
            f"retention 0.45, 2048 x 2048, {what}, time over scipy's {theirs}",
            milliseconds(best, ours, theirs),
            best[ours] / best[theirs],
        )
    bench.report(
        "50,257 x 768, whole decode, time per weight over 2048 x 2048",
        milliseconds(best, "tall", "decode"),
        best["tall"] / (50257 * 768) / (best["decode"] / 2048**2),
    )


def hct_size(bench: Bench) -> None:
    scales = (1e-5, 0.003, 0.02, 0.027, 1, 500)
    tensors = {f"w{i}": models.gaussian(2048, 2048, seed=i, scale=s) for i, s in enumerate(scales)}
    sources = {
        "Gaussian, sigma 1e-5 to 500": models.save(bench.folder / "scales.safetensors", tensors)
    }
    if bench.real_model:
        sources["real"] = bench.real_model
    with Daemon(bench.folder) as daemon:
        for name, source in sources.items():
            options = ("--codec", "hct-spectral", "--target-cosine", 0.993, "--force")
            rows = daemon.results("compress", source, bench.folder / "target-hct", *options)
            coded = [row for row in rows.values() if row["codec"] == "hct-spectral"]
            assert name == "real" or len(coded) == len(scales)
            bits = [row["bits_per_weight"] for row in coded]
            bench.report(
                f"target cosine 0.993, {name}, most bits per weight",
                f"least {min(bits):.2f}, least cosine {min(row['cosine'] for row in coded):.6f}",
                max(bits),
            )


def hct_memory(bench: Bench) -> None:
    for rows, columns in ((8192, 4096), (50257, 768), (64, 524309)):
        source = models.save(
            bench.folder / "one.safetensors", {"w": models.gaussian(rows, columns)}
        )
        remove(bench.folder / "one-hct")
        with Daemon(bench.folder, threads=8) as daemon:
            daemon.run("compress", source, bench.folder / "one-hct", *RETENTION)
            daemon.run("verify", source, bench.folder / "one-hct")
            peak = daemon.peak_memory()
        bench.report(
            f"{rows:,} x {columns:,} on 8 threads, bytes per weight beyond 32 MiB",
            f"peak {peak / 2**20:.0f} MiB",
            (peak - (32 << 20)) / (rows * columns),
        )
