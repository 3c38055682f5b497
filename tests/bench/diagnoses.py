"""Planted faults and healthy conversions of real models, and what looking for faults costs."""

import itertools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import mlx.core as mx
import numpy as np

from bench.harness import Bench, race, remove, timed
from support import checkpoints, models, plant
from support.daemon import Daemon

REAL_MODELS = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilgpt2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-t5/t5-small",
    "facebook/dinov2-small",
    "timm/resnet18.a1_in1k",
    "openai/whisper-tiny",
)
CODECS = [
    *(
        f"--codec {name}"
        for name in ("lossless", "tq3", "tq4", "hct-lossless", "hct-lz4", "hct-int4", "hct-int8")
    ),
    *(f"--codec mlx --bits {bits}" for bits in (2, 3, 4, 8)),
    *(f"--codec kgroup {options}" for options in ("", "--bits 8", "--group 128 --plain")),
    "--codec hct-spectral --retention 0.45",
    "--codec hct-spectral --target-cosine 0.993",
]


def real_models() -> list[Path]:
    found = [models.fetch_real_model((name,)) for name in REAL_MODELS]
    return [folder for _, folder in filter(None, found)]


def planted(bench: Bench) -> None:
    score, folder = plant.Score(), bench.folder / "planted"
    with Daemon(bench.folder) as daemon:
        for seed, (model, form) in enumerate(itertools.product(real_models(), plant.FORMS)):
            score.add_round(daemon, folder, models.load(model / "model.safetensors"), form, seed)
    for kind in ("unflagged", "misnamed", "false_alarms"):
        for found in getattr(score, kind):
            print(f"  {kind}: {found}")
    total = score.planted.total()
    figures = f"{total:,} faults of {len(+score.planted)} kinds"
    bench.report("planted faults flagged, %", figures, 100 - 100 * len(score.unflagged) / total)
    wrong = len(score.unflagged) + len(score.misnamed)
    bench.report("planted faults named rightly, %", f"{wrong} not", 100 - 100 * wrong / total)
    bench.report(
        "alarms on the healthy tensors beside them",
        f"of {score.healthy:,}",
        len(score.false_alarms),
    )


def save_beside_files_of(
    model: Path, folder: Path, tensors: models.Tensors, **added: object
) -> Path:
    """A converter keeps the model's settings and tokenizer."""
    others = shutil.ignore_patterns("*.safetensors")
    shutil.copytree(model, folder, ignore=others, copy_function=shutil.copyfile, dirs_exist_ok=True)
    return checkpoints.save(folder, tensors, **checkpoints.config_of(model), **added)


def by_mlx(model: Path, tensors: models.Tensors, bits: int, folder: Path) -> Path:
    stored = {}
    for name, w in tensors.items():
        if w.ndim != 2 or w.shape[1] % 64 or not name.endswith(".weight"):
            stored[name] = w
            continue
        codes, *grid = mx.quantize(mx.array(w.astype(np.float16)), 64, bits)
        parts = [name.removesuffix("weight") + part for part in ("weight", "scales", "biases")]
        stored |= zip(parts, map(np.array, (codes, *grid)), strict=True)
    return save_beside_files_of(
        model, folder, stored, quantization={"group_size": 64, "bits": bits}
    )


def conversions(daemon: Daemon, model: Path, out: Path) -> Iterator[tuple[str, Path]]:
    tensors = models.load(model / "model.safetensors")
    halved = {
        k: v.astype(np.float16) if v.dtype in models.FLOATS.values() else v
        for k, v in tensors.items()
    }
    yield "f16", save_beside_files_of(model, out, halved)
    for bits in (2, 4, 8):
        yield f"MLX at {bits} bits", by_mlx(model, tensors, bits, out)
    for options in CODECS:
        remove(out)
        daemon.run("compress", model, out, *options.split())
        yield options, out
        if options in ("--codec mlx --bits 4", "--codec mlx --bits 2", "--codec tq4"):
            daemon.run("decompress", out, out.with_name("floats"), "--force")
            yield f"{options}, decompressed", out.with_name("floats")
    remove(out)
    for codec in ("q4_0", "q8_0", "q4_k_m", "q5_k", "q6_k", "f16") * ("SmolLM2" in str(model)):
        daemon.run("compress", model, out, "--codec", codec, "--force")
        yield codec, out
    remove(out)


def healthy(bench: Bench) -> None:
    tensors, jobs, alarms, found = 0, 0, {"warn": 0, "fail": 0}, real_models()
    with Daemon(bench.folder) as daemon, daemon.connect() as connection:

        def run(how: str, **params: object) -> None:
            nonlocal tensors, jobs
            job = connection.call("wait", job=connection.call("submit", **params)["job"])
            tensors, jobs = tensors + job["summary"]["tensors"], jobs + 1
            for fault in job["summary"]["faults"]:
                alarms[fault["verdict"]] += fault["count"]
                print(f"  {model.parts[-3]}, {how}: {json.dumps(fault | {'cause': 0})}")

        for model in found:
            run("check", kind="check", source=model)
            for how, candidate in conversions(daemon, model, bench.folder / "healthy"):
                run(how, kind="verify", source=model, candidate=candidate)
    figures = f"{tensors:,} tensors in {jobs} jobs on {len(found)} models"
    bench.report("failures in healthy conversions", figures, alarms["fail"])
    bench.report(
        "warnings in them, % of tensors",
        f"{alarms['warn']}",
        100 * alarms["warn"] / tensors,
    )


def all_wrong(bench: Bench) -> None:
    reference = bench.weights("BF16").get("real") or bench.weights("BF16")["Gaussian"]
    tensors, chance = models.load(reference), np.random.default_rng(1)
    kinds = (
        "a factor",
        "transposed in place",
        "shuffled rows",
        "zeroed rows",
        "a bad group",
        "random values",
    )
    faults = {"healthy": lambda w, _: w} | {kind: plant.FOR_MATRICES[kind][1] for kind in kinds}
    paths = {}
    for kind, fault in faults.items():
        spoilt = {}
        for name, w in tensors.items():
            values = w.astype(np.float32)
            values = fault(values, chance) if w.ndim == 2 else values + (kind != "healthy")
            spoilt[name] = (
                values * (1 + 0.01 * chance.standard_normal(w.shape, np.float32))
            ).astype(w.dtype)
        paths[kind] = models.save(bench.folder / f"{kind}.safetensors", spoilt)
    with Daemon(bench.folder) as daemon:
        best = race(
            **{
                kind: timed(
                    lambda path=path, kind=kind: daemon.run(
                        "verify", reference, path, status=int(kind != "healthy")
                    )
                )
                for kind, path in paths.items()
            }
        )
    for kind in kinds:
        figures = f"{1e3 * best[kind]:.0f} ms, healthy {1e3 * best['healthy']:.0f} ms"
        bench.report(
            f"every tensor wrong, {kind}: time over a healthy model's",
            figures,
            best[kind] / best["healthy"],
        )
    for path in paths.values():
        remove(path)
