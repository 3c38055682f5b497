"""What cutting a job into parts costs."""

import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.harness import Bench, race, remove, timed
from support import ggufs, models
from support.daemon import QCTL, Daemon

PARTS = 16
CODECS = {"q4_k": ("--codec", "q4_k"), "trellis": ("--codec", "trellis", "--bits", "4")}


def save_large_llama(folder: Path) -> Path:
    """Two billion weights: one Gaussian run, which each tensor enters at a place of its own."""
    shapes, run = {256: 2048, 128: 1024, 512: 8192, 8: 8}, models.gaussian(1 << 25)
    tensors = {}
    for i, (name, small) in enumerate(ggufs.llama_tensors(32).items()):
        shape = [shapes[size] for size in small.shape]
        tensors[name] = run[1001 * i :][: np.prod(shape)].reshape(shape)
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 32,
        "vocab_size": 8,
    }
    return ggufs.save_llama(folder, tensors, **sizes)


def cpu_seconds(daemon: Daemon) -> float:
    """Of the daemon, and of every program that has ended."""
    ticks = Path(f"/proc/{daemon.process.pid}/stat").read_text().split()[13:15]
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + ended.ru_utime + ended.ru_stime


def time_assembly(bench: Bench, daemon: Daemon, what: str, folder: Path, output: Path) -> None:
    copy = output.with_name("copy")
    best = race(
        ours=timed(lambda: daemon.run("assemble", folder), output),
        theirs=timed(
            lambda: subprocess.run(
                ["sh", "-ec", 'cp -r "$0" "$1"; sync -f "$1"', output, copy], check=True
            ),
            copy,
        ),
    )
    figures = f"{best['ours']:.2f} s, {best['theirs']:.2f} s"
    bench.report(f"assembly over cp and sync, {what}", figures, best["ours"] / best["theirs"])
    remove(copy)


def parts_of(bench: Bench, daemon: Daemon, source: Path, codec: str, place: Path) -> None:
    output, folder = place / "output", place / "parts"
    job = ("compress", source, output, *CODECS[codec], "--device", "cpu")
    single, cut, each = [], [], []
    for _ in range(3):
        remove(folder)
        remove(output)
        start = cpu_seconds(daemon)
        daemon.run(*job)
        single.append(cpu_seconds(daemon) - start)
        expected, start = models.digests(output), cpu_seconds(daemon)
        remove(output)
        commands = (
            [QCTL, *job, "--part", f"{i + 1}/{PARTS}", "--parts", folder] for i in range(PARTS)
        )
        each.append([timed(lambda c=c: subprocess.check_output(c))() for c in commands])
        daemon.run("assemble", folder)
        cut.append(cpu_seconds(daemon) - start)
        assert models.digests(output) == expected
    figures = f"{min(cut):.1f} s, {min(single):.1f} s"
    bench.report(
        f"CPU time of {PARTS} parts and assembly over one run's, {codec}",
        figures,
        min(cut) / min(single),
    )
    best = np.min(each, axis=0)
    figures = f"{best.max():.2f} s, {best.mean():.2f} s"
    bench.report(f"the slowest part over the mean, {codec}", figures, best.max() / best.mean())
    time_assembly(bench, daemon, f"{codec}, on disk", folder, output)
    remove(folder)
    remove(output)


def parts(bench: Bench) -> None:
    """The source is in memory. The parts and the output are on the disk, as syncing counts here."""
    source = save_large_llama(bench.folder / "large")
    with Daemon(bench.folder) as daemon, tempfile.TemporaryDirectory(dir="/var/tmp") as place:
        for codec in CODECS:
            parts_of(bench, daemon, source, codec, Path(place))
    remove(source)


def huge_dry_run(bench: Bench) -> None:
    entries = {
        f"model.layers.{i // 1000}.experts.{i % 1000}.weight": ("BF16", [2560, 2048])
        for i in range(100_000)
    }
    source = models.save_sparse(bench.folder / "huge.safetensors", entries)
    for options in (
        ("--codec", "lossless"),
        CODECS["trellis"],
        ("--codec", "trellis", "--target-cosine", "0.99"),
    ):
        with Daemon(bench.folder) as daemon:
            start = time.perf_counter()
            daemon.run("compress", source, bench.folder / "huge.qz", *options, "--dry-run")
            seconds, peak = time.perf_counter() - start, daemon.peak_memory() / 2**20
        what = f"--dry-run on 1 TB of 100,000 tensors, {' '.join(options[1:])}"
        bench.report(f"{what}, seconds", "", seconds)
        bench.report(f"{what}, peak RSS in MiB", "", peak)
    remove(source)
