"""The lossless codec beside ZipNN and zstd."""

import ctypes
import subprocess
from functools import partial
from pathlib import Path

from zipnn import ZipNN

from bench.harness import Bench, codec_time, race, rate, remove, timed
from support import models
from support.daemon import Daemon

ZIPNN_TYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}


def zipnn(dtype: str, threads: int) -> ZipNN:
    return ZipNN(input_format="byte", bytearray_dtype=ZIPNN_TYPES[dtype], threads=threads)


def size(bench: Bench) -> None:
    packed = bench.folder / "size.qz"
    with Daemon(bench.folder) as daemon:
        for dtype in models.FLOATS:
            for name, path in bench.weights(dtype).items():
                whole = path.stat().st_size
                theirs = len(zipnn(dtype, 2).compress(bytearray(path.read_bytes())))
                for codec in ("lossless", "lossless-fast"):
                    daemon.run("compress", path, packed, "--codec", codec, "--force")
                    ours = packed.stat().st_size
                    figures = f"{ours / whole:.3%}, ZipNN {theirs / whole:.3%}"
                    what = f"{codec} size over ZipNN's, {name} {dtype.lower()}"
                    bench.report(what, figures, ours / theirs)
    remove(packed)


def keep_freed_memory(keep: bool) -> None:
    """ZipNN allocates its whole output, so its speed depends on whether the pages are new."""
    trim_threshold, mmap_threshold, mmap_max = -1, -3, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1 if keep else 128 << 10)
    libc.mallopt(mmap_threshold, 128 << 10)
    libc.mallopt(mmap_max, 0 if keep else 65536)
    libc.malloc_trim(0)


def codec_on(bench: Bench, name: str, path: Path) -> None:
    data = path.read_bytes()
    data = data[8 + int.from_bytes(data[:8], "little") :]
    bare = bench.folder / "bare"
    bare.write_bytes(data)
    peer = zipnn("BF16", 1)
    packed = bytes(peer.compress(bytearray(data)))

    def theirs_in() -> float:
        copy = bytearray(data)  # ZipNN reorders its input in place
        return timed(lambda: peer.compress(copy))()

    theirs_out = timed(lambda: peer.decompress(packed))
    runs = (("compress", theirs_in), ("decompress", theirs_out))
    keep_freed_memory(True)
    for direction, theirs in runs:
        modes = {
            mode: codec_time(bare, direction, "lossless-fast", mode) for mode in ("tuned", "avx2")
        }
        best = race(**modes, theirs=theirs)
        for mode, which in zip(modes, ("", " with AVX2 alone"), strict=True):
            figures = f"{rate(len(data), best[mode])}, ZipNN {rate(len(data), best['theirs'])}"
            what = f"lossless-fast{which}, {direction}, {name}, ZipNN in reused memory"
            bench.report(what, figures, best["theirs"] / best[mode])

    for memory in ("reused", "fresh"):
        keep_freed_memory(memory == "reused")
        for direction, theirs in runs:
            best = race(ours=codec_time(bare, direction, "lossless"), theirs=theirs)
            figures = f"{rate(len(data), best['ours'])}, ZipNN {rate(len(data), best['theirs'])}"
            what = f"codec alone, {direction}, {name}, ZipNN in {memory} memory"
            bench.report(what, figures, best["theirs"] / best["ours"])
    remove(bare)


def codec(bench: Bench) -> None:
    for name, path in bench.weights("BF16").items():
        codec_on(bench, name, path)


def through_zipnn(direction: str, source: Path, output: Path) -> None:
    data = bytearray(source.stat().st_size)
    with source.open("rb") as file:
        file.readinto(data)
    output.write_bytes(getattr(zipnn("BF16", 2), direction)(data))


def through_zstd(direction: str, source: Path, output: Path) -> None:
    mode = "-1" if direction == "compress" else "-d"
    subprocess.run(["zstd", "-q", mode, "-T2", source, "-o", output], check=True)


def files_on(bench: Bench, daemon: Daemon, name: str, path: Path) -> None:
    tools = {"quantd": daemon.run, "ZipNN": through_zipnn, "zstd": through_zstd}
    packed = {tool: bench.folder / f"packed-{tool}" for tool in tools}
    restored = dict.fromkeys(tools, bench.folder / "restored.safetensors")
    whole = path.stat().st_size
    for direction, sources, outputs in (
        ("compress", dict.fromkeys(tools, path), packed),
        ("decompress", packed, restored),
    ):
        best = race(
            **{
                tool: timed(partial(run, direction, sources[tool], outputs[tool]), outputs[tool])
                for tool, run in tools.items()
            }
        )
        for peer in ("ZipNN", "zstd"):
            figures = f"{rate(whole, best['quantd'])}, {peer} {rate(whole, best[peer])}"
            bench.report(
                f"file to file, {direction}, {name}",
                figures,
                best[peer] / best["quantd"],
            )
    for output in (*packed.values(), *restored.values()):
        remove(output)


def files(bench: Bench) -> None:
    with Daemon(bench.folder) as daemon:
        for name, path in bench.weights("BF16").items():
            files_on(bench, daemon, name, path)
