"""Timing side by side, and printing the rows of the table."""

import json
import math
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from support import models
from support.daemon import BUILD

ROUNDS = 7


def race(rounds: int = ROUNDS, /, **runners: Callable[[], float]) -> dict[str, float]:
    """Each runner's best time. They take turns, so a slow spell of the machine hits them all."""
    best = dict.fromkeys(runners, math.inf)
    for _ in range(rounds):
        for name, runner in runners.items():
            best[name] = min(best[name], runner())
    return best


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def timed(action: Callable[[], object], output: Path | None = None) -> Callable[[], float]:
    """A runner. Removing the last round's output is not counted."""

    def run() -> float:
        if output:
            remove(output)
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return run


def codec_time(
    bare: Path,
    direction: str,
    codec: str,
    mode: str = "tuned",
    settings: tuple[int, int] = (0, 0),
    base: Path | None = None,
) -> Callable[[], float]:
    """A runner for a codec alone, on a file of bare bf16 values. See codec_speed.c."""
    command = [BUILD / "tests/codec-speed", bare, codec, *map(str, settings), mode]
    command += [base] if base else []
    return lambda: json.loads(subprocess.check_output(command))[direction]


def rate(size: int, seconds: float) -> str:
    return f"{size / seconds / 1e6:,.0f} MB/s"


@dataclass
class Bench:
    folder: Path

    @cached_property
    def real_model(self) -> Path | None:
        found = models.fetch_real_model()
        print(
            f"Real model: {found[0]}" if found else "SKIPPED: no real model; Gaussian weights only"
        )
        return found[1] if found else None

    def weights(self, dtype: str) -> dict[str, Path]:
        """One file of each kind of weights, cast to `dtype`."""
        kind = models.FLOATS[dtype]
        paths = {"real": self.folder / f"real-{dtype}.safetensors"} if self.real_model else {}
        paths["Gaussian"] = self.folder / f"gaussian-{dtype}.safetensors"
        if not paths["Gaussian"].exists():
            layers = {
                f"layer.{i}": models.gaussian(4096, 4096, dtype=kind, seed=i) for i in range(8)
            }
            models.save(paths["Gaussian"], layers)
            if self.real_model:
                tensors = models.load(self.real_model / "model.safetensors")
                models.save(
                    paths["real"],
                    {k: v.astype(np.float32).astype(kind) for k, v in tensors.items()},
                )
        return paths

    def report(self, what: str, figures: str, value: float) -> None:
        print(f"| {what} | {figures} | {value:.5g} |", flush=True)
