"""The GGUF codecs beside a native build of ggml, which llama-cpp-python makes."""

import ctypes
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gguf
import llama_cpp as native
import numpy as np
import transformers

from bench.divergence import LANGUAGE_MODELS, Judge
from bench.harness import Bench, codec_time, race, remove, timed
from support import ggufs, llama_cpp, models
from support.daemon import Daemon

# The least speed and the most error, over ggml's.
TARGETS = {"q4_k": (20, 0.98), "q5_k": (15, 1), "q6_k": (8, 1), "q8_0": (6, 1), "q4_0": (None, 0.9)}
FILE_TYPES = {"q4_0": 2, "q4_k_m": 15, "q5_k_m": 17}


QUIET = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(lambda *_: None)


def ggml_encoder(values: np.ndarray, kind: ggufs.Type, out: np.ndarray) -> Callable[[], object]:
    library = ctypes.CDLL(Path(native.__file__).with_name("lib") / "libggml-base.so")
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (values, out))
    return partial(
        library.ggml_quantize_chunk,
        int(kind),
        *pointers,
        *map(ctypes.c_int64, (0, *values.shape)),
        None,
    )


def llama_quantize(source: Path, output: Path, codec: str) -> None:
    """What the program llama-quantize does, on two threads."""
    native.llama_log_set(QUIET, None)
    settings = native.llama_model_quantize_default_params()
    settings.ftype, settings.nthread, settings.pure = FILE_TYPES[codec], 2, not codec.endswith("_m")
    assert native.llama_model_quantize(bytes(source), bytes(output), ctypes.byref(settings)) == 0


def gguf_encoders(bench: Bench) -> None:
    samples = {"Gaussian": models.gaussian(2048, 2048)}
    if bench.real_model:
        tensors = models.load(bench.real_model / "model.safetensors").values()
        samples["real"] = np.concatenate(
            [w for w in tensors if w.ndim == 2 and w.shape[1] == 1536][::6]
        )
    bare, ours = bench.folder / "sample.bin", bench.folder / "ours.gguf"
    with Daemon(bench.folder) as daemon:
        for name, sample in samples.items():
            sample.tofile(bare)
            wide = sample.astype(np.float32)
            source = ggufs.save(bench.folder / "sample.gguf", {"w.weight": wide})
            for codec, (speed, error) in TARGETS.items():
                kind = ggufs.Type[codec.upper()]
                blocks = np.zeros(gguf.quant_shape_to_byte_shape(wide.shape, kind), np.uint8)
                modes = ("tuned", "plain") if codec == "q4_0" else ("tuned",)
                best = race(
                    ggml=timed(ggml_encoder(wide, kind, blocks)),
                    **{mode: codec_time(bare, "compress", codec, mode) for mode in modes},
                )
                for mode in modes:
                    rate, peer = (wide.size / best[who] / 1e6 for who in (mode, "ggml"))
                    rates = f"{rate:,.0f} M weights/s, ggml {peer:,.1f}"
                    what = f"{codec}{' --plain' * (mode == 'plain')} encode, {name}"
                    bench.report(
                        what,
                        rates,
                        best["ggml"] / best[mode],
                        least=1 if mode == "plain" else speed,
                    )
                found = daemon.results("compress", source, ours, "--codec", codec, "--force")[
                    "w.weight"
                ]["relative_mse"]
                theirs = np.sum((gguf.dequantize(blocks, kind) - wide) ** 2, dtype=float) / np.sum(
                    wide**2, dtype=float
                )
                bench.report(
                    f"{codec} error, {name}",
                    f"{found:.3e}, ggml {theirs:.3e}",
                    found / theirs,
                    most=error,
                )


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
        least=8,
    )
    bench.report("peak RSS in MiB", "that, and the real model with its tokenizer", peak, most=128)
    for made in (folder, source, ours, theirs):
        remove(made)


def save_as_gguf(bench: Bench, model: Path) -> tuple[Path, Path]:
    """llama.cpp's converter refuses the masks in the published GPT-2, so it is saved again."""
    saved = bench.folder / "saved"
    for kind in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer):
        kind.from_pretrained(model).save_pretrained(saved)
    return saved, llama_cpp.convert(saved, bench.folder / "f32.gguf", with_tokenizer=True)


def divergences(bench: Bench, daemon: Daemon, name: str, model: Path) -> None:
    saved, source = save_as_gguf(bench, model)
    coded, floats, judge = bench.folder / "coded.gguf", bench.folder / "floats", Judge(model)

    def measure() -> tuple[float, int]:
        daemon.run("decompress", coded, floats, "--dtype", "f32", "--force")
        shutil.copyfile(saved / "config.json", floats / "config.json")
        return judge.divergence(floats), coded.stat().st_size

    for codec in FILE_TYPES:
        daemon.run("compress", source, coded, "--codec", codec, "--force")
        ours = measure()
        llama_quantize(source, coded, codec)
        theirs = measure()
        assert abs(ours[1] - theirs[1]) < 1000
        bench.report(
            f"KL divergence, {name.split('/')[1]}, {codec}",
            f"{ours[0]:.4f} nats, llama.cpp {theirs[0]:.4f}",
            ours[0] / theirs[0],
            most=1,
        )
    for made in (saved, floats, source, coded):
        remove(made)


def gguf_divergence(bench: Bench) -> None:
    with Daemon(bench.folder) as daemon:
        for found in filter(None, (models.fetch_real_model((name,)) for name in LANGUAGE_MODELS)):
            divergences(bench, daemon, *found)
