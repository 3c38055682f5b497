"""`quantd.load_file` beside ZipNN's loader, the gguf package and a plain read."""

import multiprocessing
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from zipnn import ZipNN
from zipnn import util_safetensors as znn

from bench import loaders
from bench.harness import Bench, race, remove
from support.daemon import Daemon

MIB = 1 << 20
Loader = Callable[[Path], object]


def load(loader: Loader, path: Path) -> dict[str, float]:
    """In a process of its own, as a model is loaded into memory that nothing has touched."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([loaders.__name__])
    with context.Pool(1) as process:
        # A virtual machine gives idle memory back to its host, and getting it again is slow.
        np.ones(1 << 30, np.uint8)
        return process.apply(loaders.measure, (loader, path))


def runner(loader: Loader, path: Path) -> Callable[[], float]:
    return lambda: load(loader, path)["seconds"]


def save_for_zipnn(source: Path, path: Path) -> None:
    packed, described = {}, {}
    for name, tensor in safetensors.torch.load_file(source).items():
        described[name] = znn.build_compressed_tensor_info(tensor)
        coder = ZipNN(input_format="torch", method=znn.COMPRESSION_METHOD)
        packed[name] = torch.frombuffer(
            bytearray(coder.compress(tensor.clone())), dtype=torch.uint8
        )
    metadata = {"format": "pt"}
    znn.set_compressed_tensors_metadata(described, metadata)
    safetensors.torch.save_file(packed, path, metadata)


def loading(bench: Bench) -> None:
    if not bench.real_model:
        return
    plain = bench.weights("BF16")["real"]
    packed, quantized, theirs = (bench.folder / name for name in ("m.qz", "m.gguf", "m.znn"))
    with Daemon(bench.folder) as daemon:
        daemon.run("compress", plain, packed)
        daemon.run("compress", plain, fast := bench.folder / "fast.qz", "--codec", "lossless-fast")
        daemon.run("compress", bench.real_model, quantized, "--codec", "q4_k_m")
    save_for_zipnn(plain, theirs)

    best = race(
        qz=runner(loaders.with_quantd, packed),
        fast=runner(loaders.with_quantd, fast),
        zipnn=runner(loaders.with_zipnn, theirs),
        whole=runner(loaders.read_whole, plain),
        halves=runner(loaders.read_halves, plain),
        gguf=runner(loaders.with_quantd, quantized),
        package=runner(loaders.with_gguf, quantized),
    )

    def figures(ours: str, peer: str, name: str) -> str:
        return f"{best[ours] * 1e3:.0f} ms, {name} {best[peer] * 1e3:.0f} ms"

    for ours, codec in (("qz", "lossless"), ("fast", "lossless-fast")):
        what = f"load_file of a {codec} .qz"
        bench.report(what, figures(ours, "zipnn", "ZipNN"), best["zipnn"] / best[ours])
        for peer, name in (("whole", "one read"), ("halves", "a read on each thread")):
            ratio = best[ours] / best[peer]
            bench.report(f"{what}, time over {name}", figures(ours, peer, "plain"), ratio)
    ratio = best["package"] / best["gguf"]
    bench.report("load_file of q4_k_m", figures("gguf", "package", "gguf"), ratio)
    for path in (packed, quantized):
        beyond = load(loaders.with_quantd, path)["beyond"] / MIB
        bench.report(f"load_file of a {path.suffix}, MiB beyond the tensors", "", beyond)
    for path in (packed, fast, quantized, theirs):
        remove(path)
