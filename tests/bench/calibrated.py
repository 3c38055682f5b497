"""Calibrated files beside the peers' own, each in its real runtime, and the README's chart."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
import transformers

from bench import plot
from bench.divergence import PASSAGES, WINDOW, Judge
from bench.gguf_codecs import NATIVE_GGML
from bench.harness import Bench, race, remove, timed
from bench.running import run_tool
from support import calibrations, corpus, ggufs, llama_cpp, models
from support.daemon import ROOT, Daemon

TUNED, GPT2, UNTOUCHED = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
)
CALIBRATION_TOKENS, TOKENS = 16384, 4096
MIXES = ("q3_k_m", "iq4_xs", "q4_k_m")
# llm-compressor and the transformers that loads its formats have an environment of their own.
SERVER_PYTHON = ROOT / ".venv-runtimes/bin/python"
CHART = ROOT / "docs/divergence.svg"


def calibrated_speed(bench: Bench) -> None:
    name, side = "blk.0.attn_q.weight", 4096
    weight, moments = models.gaussian(side, side, dtype=np.float32), calibrations.moments(side)
    source = ggufs.save(bench.folder / "one.gguf", {name: weight}, "llama", {})
    output, calibration = bench.folder / "q4.gguf", bench.folder / "moments.safetensors"
    theirs, _ = NATIVE_GGML.encoder(weight, ggufs.Type.Q4_K, np.diag(moments).astype(np.float32))
    job = ["compress", source, output, "--codec", "q4_k", "--calibration", calibration]
    with Daemon(bench.folder, threads=1) as daemon:
        for block in (2048, 256):
            calibrations.save(calibration, {name: moments}, block)
            best = race(3, ours=timed(lambda: daemon.run(*job), output), ggml=timed(theirs))
            figures = "{:.1f} M weights/s, ggml {:.1f}".format(
                *(weight.size / seconds / 1e6 for seconds in best.values())
            )
            what = f"a whole calibrated Q4_K job, blocks of {block}"
            bench.report(what, figures, best["ggml"] / best["ours"])
    for made in (source, output, calibration):
        remove(made)


class Trial:
    """One model. Each measurement gives a point: bits per weight, and divergence."""

    def __init__(self, bench: Bench, name: str, model: Path, daemons: list[Daemon]) -> None:
        self.bench, self.name, self.model = bench, name.split("/")[1], model
        self.daemon, self.server = daemons
        self.folder = bench.folder / self.name
        self.folder.mkdir()
        self.varied, self.text = self.folder / "varied.txt", self.folder / "bible.txt"
        self.varied.write_text(corpus.varied())
        self.text.write_text("\n\n".join(corpus.verses(each)[:2100] for each in PASSAGES * 2))
        self.floats = self.folder / "f32.gguf"
        self.daemon.run("compress", model, self.floats, "--codec", "f32")
        self.weights = self.daemon.json("check", self.floats, "--dry-run")["elements"]
        self.calibration = cache(self._calibration)

    def _calibration(self, name: str = "c.safetensors", *options: object) -> tuple[Path, float]:
        path, text = self.folder / name, ["--text", self.varied, "--tokens", CALIBRATION_TOKENS]
        return path, timed(
            lambda: self.daemon.run("calibrate", self.model, path, *text, *options)
        )()

    @cached_property
    def calibrated(self) -> list:
        return ["--calibration", self.calibration()[0]]

    @cached_property
    def their_matrix(self) -> Path:
        path, chunks = self.folder / "theirs.imatrix.gguf", CALIBRATION_TOKENS // WINDOW
        options = ["-c", WINDOW, "--chunks", chunks, "--no-ppl", "--no-escape", "-o", path]
        run_tool("imatrix", "-m", self.floats, "-f", self.varied, *options)
        return path

    @cached_property
    def judge(self) -> Judge:
        tokens = transformers.AutoTokenizer.from_pretrained(self.model).encode(
            self.text.read_text()
        )
        return Judge(self.model, list(torch.tensor(tokens[:TOKENS]).view(-1, 1, WINDOW)))

    def in_mlx(self, path: Path) -> float:
        tokens, logits = self.folder / "tokens.npy", self.folder / "logits.npy"
        np.save(tokens, torch.stack(self.judge.texts))
        faster = {"LD_PRELOAD": "libopenblas.so.0", "OPENBLAS_CORETYPE": "Haswell"}
        command = [sys.executable, "-m", "bench.in_mlx", path, tokens, logits]
        subprocess.run(command, env=os.environ | faster, check=True)
        predictions = (each.log_softmax(-1) for each in torch.from_numpy(np.load(logits)))
        logits.unlink()
        return self.judge.divergence_of(predictions)

    def measure(self, path: Path) -> plot.Point:
        """A GGUF's size includes its tokenizer, and a folder's is that of its weights."""
        files = [*path.glob("*.safetensors"), *path.glob("*.qz")] or [path]
        bits = 8 * sum(file.stat().st_size for file in files) / self.weights
        if path.name == "mlx":
            divergence = self.in_mlx(path)
        else:
            daemon = self.server if path.name == "server" else self.daemon
            runtime = "reference" if path.name == "trellis" else "native"
            options = ["--text", self.text, "--tokens", TOKENS, "--runtime", runtime]
            job = daemon.json("evaluate", self.model, path, *options)
            divergence = job["summary"]["evaluation"]["kl_mean"]
        remove(path)
        return bits, divergence

    def make(self, codec: str, *options: object) -> Path:
        name = codec if codec in ("mlx", "trellis") else "ours.gguf"
        path = self.folder / ("server" if codec in ("w4a16", "nvfp4", "fp8") else name)
        remove(path)
        self.daemon.run("compress", self.model, path, "--codec", codec, *options)
        return path

    def ours(self, codec: str, *options: object) -> plot.Point:
        return self.measure(self.make(codec, *options))

    def llama_cpp(self, mix: str) -> plot.Point:
        path = self.folder / "theirs.gguf"
        llama_cpp.run("quantize", "--imatrix", self.their_matrix, self.floats, path, mix, 2)
        return self.measure(path)

    def llm_compressor(self, *options: object) -> tuple[plot.Point, float]:
        path = self.folder / "server"
        command = [SERVER_PYTHON, "-m", "support.llm_compressor", self.model, path, *options]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
        # It saves the tokenizer again, without one of SmolLM2's splitters.
        for file in self.model.glob("tokenizer*"):
            shutil.copyfile(file, path / file.name)
        return self.measure(path), float(done.stdout.split()[-1])

    def report(self, what: str, ours: plot.Point, theirs: plot.Point) -> None:
        figures = "{1:.4f} nats at {0:.2f} bits, {3:.4f} at {2:.2f}".format(*ours, *theirs)
        self.bench.report(f"KL, {self.name}, {what}", figures, ours[1] / theirs[1])


@contextmanager
def trial_of(bench: Bench, name: str) -> Iterator[Trial | None]:
    found = models.fetch_real_model((name,))
    with (
        Daemon(bench.folder, python=sys.executable) as daemon,
        Daemon(bench.folder, python=SERVER_PYTHON) as server,
    ):
        yield (trial := found and Trial(bench, *found, [daemon, server]))
    if trial:
        remove(trial.folder)


def compare_ggufs(trial: Trial, curves: plot.Curves) -> None:
    for mix in MIXES:
        theirs = curves["llama.cpp, with an importance matrix"][mix.upper()] = trial.llama_cpp(mix)
        trial.report(mix, trial.ours(mix, *trial.calibrated), theirs)
        size = round(theirs[0] * trial.weights / 8)
        ours = curves["quantd gguf"][size] = trial.ours("gguf", "--size", size, *trial.calibrated)
        trial.report(f"gguf at the size of {mix}", ours, theirs)


def compare_checkpoints(trial: Trial, curves: plot.Curves) -> None:
    theirs = curves["MLX"]["4-bit"] = trial.ours("mlx", "--plain")
    trial.report("mlx", trial.ours("mlx", *trial.calibrated), theirs)
    ours = curves["quantd mlx"][4.5] = trial.ours("mlx", "--bits", 4.5, *trial.calibrated)
    trial.report("mlx --bits 4.5", ours, theirs)

    text = ["--text", trial.varied, "--tokens", CALIBRATION_TOKENS]
    moments, calibrating = trial.calibration("m.safetensors", "--sensitivity-tokens", 0)
    figures = f"{trial.calibration()[1]:.1f} s, {calibrating:.1f} s"
    what = f"calibrate, {trial.name}, time with sensitivities over without"
    trial.bench.report(what, figures, trial.calibration()[1] / calibrating)
    for codec, options, scheme in (
        ("w4a16", ["--group", 64, "--calibration", moments], ["W4A16", *text]),
        ("nvfp4", [], ["NVFP4A16"]),
        ("fp8", [], ["FP8_DYNAMIC"]),
    ):
        theirs, their_seconds = trial.llm_compressor(*scheme)
        start = time.perf_counter()
        path = trial.make(codec, *options)
        seconds = time.perf_counter() - start + (calibrating if options else 0)
        trial.report(codec, ours := trial.measure(path), theirs)
        figures = f"{seconds:.2f} s, llm-compressor {their_seconds:.2f} s"
        what = f"speed, {trial.name}, {codec}"
        trial.bench.report(what, figures, their_seconds / seconds)
        if options:
            curves["llm-compressor"]["GPTQ"], curves["quantd w4a16"][4] = theirs, ours


def draw_chart(trial: Trial, curves: plot.Curves) -> None:
    curves["llama.cpp, with an importance matrix"]["Q5_K_M"] = trial.llama_cpp("q5_k_m")
    curves["MLX"] |= {f"{n}-bit": trial.ours("mlx", "--plain", "--bits", n) for n in (5, 6)}
    for codec, all_bits in (
        ("gguf", [4.6, 6.7]),
        ("mlx", [3.8, 5.5, 6.5]),
        ("trellis", [3.5, 5.5]),
    ):
        for bits in all_bits:
            curves[f"quantd {codec}"][bits] = trial.ours(codec, "--bits", bits, *trial.calibrated)
    CHART.write_text(plot.divergence_by_size(trial.name, curves))


def calibrated_divergence(bench: Bench) -> None:
    for name in (TUNED, GPT2, UNTOUCHED):
        with trial_of(bench, name) as trial:
            if not trial:
                continue
            curves: plot.Curves = {label: {} for label in plot.COLOURS}
            compare_ggufs(trial, curves)
            if name != GPT2:
                compare_checkpoints(trial, curves)
            if name == TUNED:
                draw_chart(trial, curves)


def calibrated_steps(bench: Bench) -> None:
    """Each row is over the one before it."""
    with trial_of(bench, TUNED) as trial:
        if not trial:
            return
        matrix = ["--imatrix", trial.calibration("i.gguf")[0]]
        narrow = ["--calibration", trial.calibration("n.safetensors", "--block", 256)[0]]
        mix = trial.ours("q4_k_m")
        size = ["--size", round(mix[0] * trial.weights / 8)]
        trial.report("gguf by rule, over q4_k_m", trial.ours("gguf", *size), mix)
        trellis = ["trellis", "--bits", 3.5]
        for before, steps in (
            (
                mix,
                {
                    "q4_k_m with mean squares": ["q4_k_m", *matrix],
                    "with feedback in blocks of 256": ["q4_k_m", *narrow],
                    "with feedback along whole rows": ["q4_k_m", *trial.calibrated],
                    "with types chosen by sensitivity": ["gguf", *size, *trial.calibrated],
                },
            ),
            (trial.ours(*trellis, *matrix), {"trellis by sensitivity": trellis + trial.calibrated}),
        ):
            for what, options in steps.items():
                trial.report(what, after := trial.ours(*options), before)
                before = after
