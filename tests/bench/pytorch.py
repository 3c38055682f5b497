"""PyTorch files: reading beside torch.load, and `lossless` beside safetensors."""

from pathlib import Path

import safetensors.torch
import torch

from bench import loaders
from bench.harness import Bench, race, rate, remove, timed
from bench.loading import runner
from support.daemon import Daemon


def with_optimizer_state(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Adam's moments after one step, for a quarter of the weights."""
    torch.manual_seed(0)
    trained = [torch.nn.Parameter(weight.float()) for weight in list(weights.values())[1::4]]
    for parameter in trained:
        parameter.grad = torch.randn_like(parameter) * 1e-3
    optimizer = torch.optim.Adam(trained)
    optimizer.step()
    states = optimizer.state_dict()["state"].items()
    return weights | {f"state.{i}.{key}": v for i, state in states for key, v in state.items()}


def report_loading(bench: Bench, what: str, path: Path) -> None:
    best = race(ours=runner(loaders.with_quantd, path), theirs=runner(loaders.with_torch, path))
    size = path.stat().st_size
    figures = f"{rate(size, best['ours'])}, torch.load {rate(size, best['theirs'])}"
    bench.report(f"load_file, {what}", figures, best["theirs"] / best["ours"])


def report_lossless(bench: Bench, daemon: Daemon, what: str, path: Path, twin: Path) -> None:
    ours, theirs = bench.folder / "pickle.qz", bench.folder / "twin.qz"
    best = race(
        ours=timed(lambda: daemon.run("compress", path, ours), ours),
        theirs=timed(lambda: daemon.run("compress", twin, theirs), theirs),
    )
    size, packed = path.stat().st_size, ours.stat().st_size
    ratio = packed / theirs.stat().st_size
    bench.report(f"size over safetensors', {what}", f"{packed / size:.2%}", ratio)
    figures = f"{rate(size, best['ours'])}, safetensors {rate(size, best['theirs'])}"
    bench.report(f"compress, {what}", figures, best["theirs"] / best["ours"])
    remove(ours)
    remove(theirs)


def pytorch(bench: Bench) -> None:
    name, source = next(iter(bench.weights("BF16").items()))
    weights = {key: value.clone() for key, value in safetensors.torch.load_file(source).items()}
    path, twin = bench.folder / "model.pt", bench.folder / "twin.safetensors"
    with Daemon(bench.folder) as daemon:
        for what, tensors, is_zip in (
            (f"{name} zip", weights, True),
            (f"{name} legacy", weights, False),
            (f"{name} with Adam's state", with_optimizer_state(weights), True),
        ):
            torch.save(tensors, path, _use_new_zipfile_serialization=is_zip)
            safetensors.torch.save_file(tensors, twin)
            report_loading(bench, what, path)
            report_lossless(bench, daemon, what, path, twin)
    remove(path)
    remove(twin)
