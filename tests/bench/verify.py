"""verify beside the script that people write instead."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np

from bench.harness import Bench, race, rate, remove, timed
from support import models
from support.daemon import Daemon

CHUNK = 1 << 16  # the fastest power of two for this script: its arrays stay in cache


def tensors_in(path: Path) -> dict[str, np.ndarray]:
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    spans = {name: entry["data_offsets"] for name, entry in header.items()}
    return {name: data[start + a : start + b].view(np.uint16) for name, (a, b) in spans.items()}


def widen(words: np.ndarray) -> np.ndarray:
    wide = words.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def numpy_script(reference: Path, candidate: Path) -> dict[str, tuple[float, float]]:
    """Cosine and MSE of bf16 files, from mapped memory, with BLAS dot products in f32."""
    found, others = {}, tensors_in(candidate)
    for name, words in tensors_in(reference).items():
        aa = ab = bb = dd = 0.0
        for at in range(0, len(words), CHUNK):
            a, b = widen(words[at : at + CHUNK]), widen(others[name][at : at + CHUNK])
            aa, ab, bb = aa + float(a @ a), ab + float(a @ b), bb + float(b @ b)
            a -= b
            dd += float(a @ a)
        found[name] = (ab / math.sqrt(aa * bb) if aa * bb else 0, dd / len(words))
    return found


def with_noise(tensor: np.ndarray) -> np.ndarray:
    values = tensor.astype(np.float32)
    noise = models.gaussian(*tensor.shape, dtype=np.float32, seed=99, scale=0.05 * values.std())
    return (values + noise).astype(tensor.dtype)


def verify(bench: Bench) -> None:
    noisy = bench.folder / "noisy.safetensors"
    with Daemon(bench.folder, threads=1) as daemon:
        for name, path in bench.weights("BF16").items():
            models.save(noisy, {key: with_noise(value) for key, value in models.load(path).items()})
            ours = daemon.results("verify", path, noisy)
            for tensor, (_, mse) in numpy_script(path, noisy).items():
                assert math.isclose(ours[tensor]["mse"], mse, rel_tol=1e-3)
            best = race(
                ours=timed(partial(daemon.run, "verify", path, noisy)),
                theirs=timed(partial(numpy_script, path, noisy)),
            )
            both = 2 * path.stat().st_size
            figures = f"{rate(both, best['ours'])}, numpy {rate(both, best['theirs'])}"
            bench.report(f"verify, {name}", figures, best["theirs"] / best["ours"])
    remove(noisy)
