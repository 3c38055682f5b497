"""Deltas beside ZipNN's delta mode, plain lossless, and a sign and a scale for each row."""

import shutil
from pathlib import Path

import numpy as np
from zipnn import ZipNN

from bench.divergence import Judge, windows
from bench.harness import Bench, codec_time, race, rate, remove, timed
from bench.lossless import keep_freed_memory
from support import models
from support.daemon import Daemon

SMOL = ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct")
LARGER_SMOL = ("HuggingFaceTB/SmolLM2-360M", "HuggingFaceTB/SmolLM2-360M-Instruct")
BERT = ("google-bert/bert-base-cased", "dslim/bert-base-NER")
DISTILBERT = (
    "distilbert/distilbert-base-uncased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
)


def fetch(pair: tuple[str, str]) -> list[Path]:
    found = [models.fetch_real_model((name,)) for name in pair]
    if not all(found):
        print(f"SKIPPED: {pair[1]} or its base could not be downloaded")
    return [each[1] for each in found if each] if all(found) else []


def as_bf16(model: Path, path: Path) -> models.Tensors:
    tensors = models.load(model / "model.safetensors")
    cast = {k: v.astype(models.BF16) if v.dtype == np.float32 else v for k, v in tensors.items()}
    models.save(path, cast)
    return cast


def race_codecs(bench: Bench, name: str, base: bytes, tune: bytes) -> int:
    """Gives ZipNN's size. It takes two buffers of one length, so these are the namesakes alone."""
    bare, bare_base = bench.folder / "bare", bench.folder / "bare-base"
    bare.write_bytes(tune)
    bare_base.write_bytes(base)
    peer = ZipNN(
        input_format="byte", bytearray_dtype="bfloat16", threads=1, delta_compressed_type="byte"
    )
    packed = bytes(peer.compress(tune, delta_second_data=base))
    assert peer.decompress(packed, delta_second_data=base) == tune
    keep_freed_memory(True)
    for direction, data in (("compress", tune), ("decompress", packed)):
        run = getattr(peer, direction)
        best = race(
            delta=codec_time(bare, direction, "lossless", base=bare_base),
            plain=codec_time(bare, direction, "lossless"),
            ZipNN=timed(lambda run=run, data=data: run(data, delta_second_data=base)),
        )
        for other in ("plain", "ZipNN"):
            figures = f"{rate(len(tune), best['delta'])}, {other} {rate(len(tune), best[other])}"
            what = f"delta codec over {other}, {direction}, {name}"
            bench.report(what, figures, best[other] / best["delta"])
    keep_freed_memory(False)
    remove(bare)
    remove(bare_base)
    return len(packed)


def race_jobs(bench: Bench, daemon: Daemon, name: str, base: Path, tune: Path) -> None:
    delta, plain, back = (bench.folder / name for name in ("delta.qz", "plain.qz", "back"))
    for direction, with_base, without in (
        ("compress", (tune, delta, "--base", base), (tune, plain)),
        ("decompress", (delta, back), (plain, back)),
    ):
        best = race(
            **{
                kind: timed(lambda job=(direction, *job): daemon.run(*job), job[1])
                for kind, job in (("delta", with_base), ("plain", without))
            }
        )
        size = tune.stat().st_size
        figures = f"{rate(size, best['delta'])}, plain {rate(size, best['plain'])}"
        what = f"delta job over plain, one worker, {direction}, {name}"
        bench.report(what, figures, best["plain"] / best["delta"])
    remove(back)


def deltas(bench: Bench) -> None:
    base, tune = bench.folder / "base.safetensors", bench.folder / "tune.safetensors"
    for pair in (SMOL, BERT, DISTILBERT):
        if not (found := fetch(pair)):
            continue
        name = pair[1].split("/")[1]
        theirs, ours = as_bf16(found[0], base), as_bf16(found[1], tune)
        shared = [key for key in ours if key in theirs]
        buffers = [b"".join(side[key].tobytes() for key in shared) for side in (theirs, ours)]
        zipped = race_codecs(bench, name, *buffers) / len(buffers[1])
        with Daemon(bench.folder, threads=1) as daemon:
            race_jobs(bench, daemon, name, base, tune)
        delta, plain = (
            (bench.folder / file).stat().st_size / tune.stat().st_size
            for file in ("delta.qz", "plain.qz")
        )
        figures = f"ZipNN's delta mode {zipped:.2%}, alone {plain:.2%}"
        bench.report(f"a delta's share of its source, {name}", figures, delta)
        with Daemon(bench.folder) as daemon:
            for options in ((), ("--codec", "trellis", "--bits", 1)):
                daemon.run(
                    "compress", tune, bench.folder / "delta.qz", "--base", base, "--force", *options
                )
                daemon.run("verify", tune, bench.folder / "delta.qz")
            bench.report("peak RSS in MiB", f"deltas of {name}", daemon.peak_memory() / 2**20)
    for file in ("base.safetensors", "tune.safetensors", "delta.qz", "plain.qz"):
        remove(bench.folder / file)


def save_signs(base: Path, tune: Path, folder: Path) -> float:
    """BitDelta's form, with no training. Gives its bits per weight, with f16 scales."""
    theirs, ours = (models.load(model / "model.safetensors") for model in (base, tune))
    bits = 0
    for name, values in ours.items():
        bits += values.size + 16 * len(values) if values.ndim == 2 else 16 * values.size
        if values.ndim == 2:
            start = theirs[name].astype(np.float32)
            moved = values.astype(np.float32) - start
            scales = abs(moved).mean(axis=1, keepdims=True)
            ours[name] = start + np.where(moved < 0, -scales, scales)
    models.save(folder / "model.safetensors", ours, {"format": "pt"})
    shutil.copyfile(tune / "config.json", folder / "config.json")
    return bits / sum(values.size for values in ours.values())


def compare_divergence(bench: Bench, daemon: Daemon, name: str, base: Path, tune: Path) -> None:
    judge = Judge(tune, windows(tune, each=1))
    coded, floats = bench.folder / "coded", bench.folder / "floats"

    def trellis(bits: float, *options: object) -> float:
        daemon.run("compress", tune, coded, "--codec", "trellis", "--bits", bits, *options)
        daemon.run("decompress", coded, floats)
        found = judge.divergence(floats)
        remove(coded)
        remove(floats)
        return found

    half, one, two = (trellis(bits, "--base", base) for bits in (0.5, 1, 2))
    alone, sign_bits = trellis(5), save_signs(base, tune, floats)
    signs, untuned = judge.divergence(floats), judge.divergence(base)
    remove(floats)
    for what, ours, rival, theirs in (
        ("0.5 bits", half, "the base's", untuned),
        ("1 bit", one, f"signs' at {sign_bits:.2f} bits", signs),
        ("2 bits", two, "trellis alone's at 5 bits", alone),
    ):
        figures = f"{ours:.4f} nats, {theirs:.4f}"
        bench.report(f"a delta's KL at {what} over {rival}, {name}", figures, ours / theirs)


def delta_divergence(bench: Bench) -> None:
    with Daemon(bench.folder) as daemon:
        for pair in (SMOL, LARGER_SMOL):
            if found := fetch(pair):
                compare_divergence(bench, daemon, pair[1].split("/")[1], *found)
