"""How the daemon holds up: more workers, huge and many tensors, questions while it is busy."""

import statistics
import subprocess
from functools import partial
from pathlib import Path

from bench.harness import Bench, race, rate, remove, timed
from support import models
from support.daemon import Daemon


def huge_tensor(bench: Bench) -> Path:
    path = bench.folder / "huge.safetensors"
    return path if path.exists() else models.save(path, {"huge": models.gaussian(65536, 8192)})


def many_tensors(bench: Bench, count: int) -> Path:
    values = models.gaussian(count, 16, 16)
    names = (
        f"model.layers.{i // 768}.mlp.experts.{i % 768}.down_proj.weight" for i in range(count)
    )
    return models.save(
        bench.folder / f"many-{count}.safetensors", dict(zip(names, values, strict=True))
    )


def round_trip(source: Path) -> dict[str, tuple[Path, Path]]:
    packed, restored = source.with_suffix(".qz"), source.with_suffix(".restored.safetensors")
    return {
        "compress": (source, packed),
        "decompress": (packed, restored),
        "verify": (source, packed),
    }


def runner(daemon: Daemon, kind: str, source: Path):
    first, second = round_trip(source)[kind]
    return timed(partial(daemon.run, kind, first, second), None if kind == "verify" else second)


def tidy(source: Path) -> None:
    for _, output in round_trip(source).values():
        remove(output)


def workers(bench: Bench) -> None:
    source = huge_tensor(bench)
    size = source.stat().st_size
    with Daemon(bench.folder, threads=1) as one, Daemon(bench.folder, threads=2) as two:
        for kind in round_trip(source):
            best = race(one=runner(one, kind, source), two=runner(two, kind, source))
            figures = f"{rate(size, best['two'])}, one worker {rate(size, best['one'])}"
            bench.report(f"two workers, {kind}", figures, best["one"] / best["two"])
    tidy(source)


def memory(bench: Bench) -> None:
    sources = {
        "one 1 GiB tensor": huge_tensor(bench),
        "one 16 GiB tensor of zeros": models.save_sparse(
            bench.folder / "zeros.safetensors", {"zeros": ("F32", [1 << 32])}
        ),
        "100,000 tensors": many_tensors(bench, 100_000),
    }
    for name, source in sources.items():
        kinds = [kind for kind in round_trip(source) if kind != "decompress" or "zeros" not in name]
        with Daemon(bench.folder) as daemon:
            for kind in kinds:
                runner(daemon, kind, source)()
            daemon.run("results", "--json")
            bench.report(
                f"peak RSS in MiB, {name}",
                ", ".join([*kinds, "results"]),
                daemon.peak_memory() / 2**20,
            )
        tidy(source)


def many(bench: Bench) -> None:
    few, lots = many_tensors(bench, 10_000), many_tensors(bench, 100_000)
    with Daemon(bench.folder) as daemon:
        for kind in round_trip(few):
            best = race(few=runner(daemon, kind, few), lots=runner(daemon, kind, lots))
            figures = f"{best['lots']:.2f} s, 10,000 in {best['few']:.3f} s"
            bench.report(f"100,000 tensors, {kind}", figures, best["lots"] / best["few"])
    tidy(few)
    tidy(lots)


def status(bench: Bench) -> None:
    source = models.save_sparse(bench.folder / "endless.safetensors", {"w": ("F32", [1 << 38])})
    with Daemon(bench.folder) as daemon:
        job = daemon.json("check", source, "--detach")["job"]
        ask = timed(partial(subprocess.check_output, daemon.command("status")))
        times = [1000 * ask() for _ in range(300)]
        assert daemon.json("cancel", job)["state"] == "cancelled"
    figures = f"median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms"
    bench.report(
        "qctl status under load, 99th percentile in ms",
        figures,
        statistics.quantiles(times, n=100)[98],
    )
    remove(source)
