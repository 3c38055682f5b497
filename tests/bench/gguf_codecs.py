"""The GGUF codecs beside a native build of ggml, which llama-cpp-python makes."""

import ctypes
import shutil
from pathlib import Path

import gguf
import llama_cpp as native
import numpy as np

from bench.divergence import Judge, windows
from bench.harness import Bench, codec_time, race, remove, timed
from support import ggufs, models
from support.daemon import Daemon
from support.ggml import SEARCHED, Ggml, loss, only_type

LADDER = (
    *("q2_k", "q3_k_s", "q3_k_m", "q3_k_l", "q4_k_s", "q4_k_m", "q5_k_s", "q5_k_m"),
    *("q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl", "iq4_xs", "q6_k", "q8_0"),
)
# Each with the tokens that are taken from each of eight passages.
JUDGED_MODELS = {"HuggingFaceTB/SmolLM2-360M-Instruct": 128, "openai-community/gpt2": 256}

QUIET = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(lambda *_: None)
NATIVE_GGML = Ggml(Path(native.__file__).with_name("lib"))


def llama_quantize(source: Path, output: Path, codec: str, pure: bool = False) -> None:
    """What the program llama-quantize does, on two threads."""
    native.llama_log_set(QUIET, None)
    settings = native.llama_model_quantize_default_params()
    settings.ftype = gguf.LlamaFileType[f"MOSTLY_{codec.upper()}"]
    settings.nthread, settings.pure = 2, pure
    assert native.llama_model_quantize(bytes(source), bytes(output), ctypes.byref(settings)) == 0


def report_speed(
    bench: Bench, name: str, sample: np.ndarray, mode: str, importance: np.ndarray | None
) -> None:
    bare = bench.folder / "sample.bin"
    sample.tofile(bare)
    encode, _ = NATIVE_GGML.encoder(sample.astype(np.float32), ggufs.Type[name.upper()], importance)
    best = race(ggml=timed(encode), ours=codec_time(bare, "compress", name, mode))
    rate, peer = (sample.size / best[who] / 1e6 for who in ("ours", "ggml"))
    how = {"tuned": "", "weighted": ", with importance", "plain": " --plain"}[mode]
    figures = f"{rate:,.0f} M weights/s, ggml {peer:,.1f}"
    bench.report(f"{name} encode{how}", figures, rate / peer)


def report_errors(
    bench: Bench,
    daemon: Daemon,
    name: str,
    samples: dict[str, np.ndarray],
    importance: np.ndarray | None,
) -> None:
    kind, folder = ggufs.Type[name.upper()], bench.folder
    tensors = {f"{sample}.weight": values.astype(np.float32) for sample, values in samples.items()}
    source, options = (
        ggufs.save(folder / "sample.gguf", tensors),
        only_type(folder / "r.yaml", name),
    )
    if importance is not None:
        matrix = ggufs.save_importance(folder / "i.dat", dict.fromkeys(tensors, importance))
        options += ("--imatrix", matrix)
    daemon.run("compress", source, folder / "ours.gguf", *options)
    decoded = ggufs.load(folder / "ours.gguf")
    for sample, (tensor, values) in zip(samples, tensors.items(), strict=True):
        blocks = NATIVE_GGML.encode(values, kind, importance)
        ours = loss(values, decoded[tensor], importance)
        theirs = loss(values, gguf.dequantize(blocks, kind), importance)
        bench.report(
            f"{name} error, {sample}{'' if importance is None else ', with importance'}",
            f"{ours:.3e}, ggml {theirs:.3e}",
            ours / theirs,
        )


def gguf_encoders(bench: Bench) -> None:
    """The importance is log-normal, and the errors with it are weighted by it."""
    samples = {"Gaussian": models.gaussian(1024, 1536)}
    if bench.real_model:
        tensors = models.load(bench.real_model / "model.safetensors").values()
        samples["real"] = np.concatenate(
            [w for w in tensors if w.ndim == 2 and w.shape[1] == 1536][::6]
        )
    importance = np.exp(models.gaussian(1536, dtype=np.float32, scale=1.2, seed=1))
    with Daemon(bench.folder) as daemon:
        for name in (*SEARCHED, "q8_0"):
            report_speed(bench, name, samples["Gaussian"], "tuned", None)
            report_errors(bench, daemon, name, samples, None)
            if name in SEARCHED:
                report_speed(bench, name, samples["Gaussian"], "weighted", importance)
                report_errors(bench, daemon, name, samples, importance)
    report_speed(bench, "q4_0", samples["Gaussian"], "plain", None)


def gguf_job(bench: Bench) -> None:
    """A Llama of 113 million Gaussian weights, whose rows all suit the K types."""
    sizes = {
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 8,
        "vocab_size": 8,
    }
    shapes = {256: 1024, 128: 512, 512: 3584, 8: 8}
    tensors = {
        name: models.gaussian(*map(shapes.get, w.shape), seed=i)
        for i, (name, w) in enumerate(ggufs.llama_tensors(8).items())
    }
    folder, source = (
        ggufs.save_llama(bench.folder / "llama", tensors, **sizes),
        bench.folder / "bf16.gguf",
    )
    ours, theirs = bench.folder / "ours.gguf", bench.folder / "theirs.gguf"
    with Daemon(bench.folder) as daemon:
        daemon.run("compress", folder, source, "--codec", "bf16")
        best = race(
            ours=timed(lambda: daemon.run("compress", source, ours, "--codec", "q4_k_m"), ours),
            theirs=timed(lambda: llama_quantize(source, theirs, "q4_k_m"), theirs),
        )
        if bench.real_model:
            daemon.run("compress", bench.real_model, ours, "--codec", "q4_k_m", "--force")
        peak = daemon.peak_memory() / 2**20
    bench.report(
        "bf16 GGUF to q4_k_m, two threads",
        f"{best['ours']:.2f} s, llama.cpp {best['theirs']:.2f} s",
        best["theirs"] / best["ours"],
    )
    bench.report("peak RSS in MiB", "that, and the real model with its tokenizer", peak)
    for made in (folder, source, ours, theirs):
        remove(made)


def divergences(bench: Bench, daemon: Daemon, name: str, model: Path) -> None:
    source, coded, floats = (bench.folder / file for file in ("f32.gguf", "coded.gguf", "floats"))
    daemon.run("compress", model, source, "--codec", "f32")
    judge = Judge(model, windows(model, JUDGED_MODELS[name], 1))

    def measure() -> tuple[float, int]:
        daemon.run("decompress", coded, floats, "--dtype", "f32", "--force")
        shutil.copyfile(model / "config.json", floats / "config.json")
        return judge.divergence(floats), coded.stat().st_size

    for codec, pure in (*((codec, False) for codec in LADDER), ("q4_0", True)):
        daemon.run("compress", source, coded, "--codec", codec, "--force", *["--mix"] * (not pure))
        ours = measure()
        llama_quantize(source, coded, codec, pure)
        theirs = measure()
        assert abs(ours[1] - theirs[1]) < 1000
        bench.report(
            f"KL divergence, {name.split('/')[1]}, {codec}{', pure' * pure}",
            f"{ours[0]:.4g} nats, llama.cpp {theirs[0]:.4g}",
            ours[0] / theirs[0],
        )
    for made in (floats, source, coded):
        remove(made)


def gguf_divergence(bench: Bench) -> None:
    with Daemon(bench.folder) as daemon:
        for found in filter(None, (models.fetch_real_model((name,)) for name in JUDGED_MODELS)):
            divergences(bench, daemon, *found)
