"""The trellis codec beside Shannon's bound, ggml, MLX's rule and ZipNN."""

import itertools
import math
import shutil
from pathlib import Path

import gguf
import numpy as np
import transformers

from bench.divergence import LANGUAGE_MODELS, Judge
from bench.gguf_codecs import NATIVE_GGML, llama_quantize
from bench.harness import Bench, codec_time, race, remove, timed
from bench.lossless import keep_freed_memory, zipnn
from support import ggufs, llama_cpp, models
from support.daemon import Daemon


def trellis_error(bench: Bench) -> None:
    source, packed = bench.weights("BF16")["Gaussian"], bench.folder / "trellis.qz"
    with Daemon(bench.folder) as daemon:
        for codec, bits in itertools.product(("trellis-fast", "trellis"), (2, 3, 4)):
            options = ("--codec", codec, "--bits", bits, "--force")
            rows = daemon.results("compress", source, packed, *options).values()
            error = float(np.mean([row["relative_mse"] for row in rows]))
            taken = 8 * packed.stat().st_size / sum(row["elements"] for row in rows)
            assert taken <= bits
            figures = f"{taken:.4f} bits, {10 * math.log10(error * 4**bits):.2f} dB above the bound"
            bench.report(f"{codec} relative MSE, Gaussian, {bits} bits", figures, error)
        if bench.real_model:
            remove(packed)
            daemon.run("compress", bench.real_model, packed, *options)
        peak = daemon.peak_memory() / 2**20
    bench.report("peak RSS in MiB", "those, and the real model", peak)
    remove(packed)


def trellis_speed(bench: Bench) -> None:
    bare, peer = bench.folder / "sample.bin", zipnn("BF16", 1)
    samples = {"Gaussian": models.gaussian(4096, 4096)}
    if bench.real_model:
        tensors = models.load(bench.real_model / "model.safetensors").values()
        samples["real"] = np.concatenate([w for w in tensors if w.shape[1:] == (1536,)][::2])
    for name, sample in samples.items():
        sample.tofile(bare)
        encode, _ = NATIVE_GGML.encoder(sample.astype(np.float32), ggufs.Type.Q4_K)
        packed = bytes(peer.compress(bytearray(sample.tobytes())))
        unzip = timed(lambda packed=packed: peer.decompress(packed))
        for codec, direction, theirs, who, memory in (
            ("trellis", "compress", timed(encode), "ggml's Q4_K", False),
            ("trellis", "decompress", unzip, "ZipNN in reused memory", True),
            ("trellis-fast", "decompress", unzip, "ZipNN in reused memory", True),
            ("trellis", "decompress", unzip, "ZipNN in fresh memory", False),
        ):
            keep_freed_memory(memory)
            ours = codec_time(bare, direction, codec, settings=(4, sample.shape[1]))
            best = race(ours=ours, theirs=theirs)
            figures = "{:,.0f} M weights/s, {:,.0f}".format(
                *(sample.size / seconds / 1e6 for seconds in best.values())
            )
            what = f"{codec} {direction} at 4 bits over {who}, {name}"
            bench.report(what, figures, best["theirs"] / best["ours"])
    remove(bare)


def save_as_gguf(bench: Bench, model: Path) -> tuple[Path, Path]:
    """llama.cpp's converter refuses the masks in the published GPT-2, so it is saved again."""
    saved = bench.folder / "saved"
    for kind in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer):
        kind.from_pretrained(model).save_pretrained(saved)
    return saved, llama_cpp.convert(saved, bench.folder / "f32.gguf", with_tokenizer=True)


def compare_on(bench: Bench, daemon: Daemon, name: str, model: Path, with_mlx: bool) -> None:
    """Sizes are of the weights and their tables, and leave out every tokenizer."""
    saved, source = save_as_gguf(bench, model)
    coded, floats, judge = bench.folder / "coded", bench.folder / "floats", Judge(model)
    weights = sum(tensor.n_elements for tensor in gguf.GGUFReader(source).tensors)
    # Both start from these. A published GPT-2 holds masks too.
    origin = model if with_mlx else saved

    def measure(path: Path, size: int) -> tuple[float, float]:
        daemon.run("decompress", path, floats, "--dtype", "f32", "--force")
        shutil.copyfile(saved / "config.json", floats / "config.json")
        remove(path)
        return 8 * size / weights, judge.divergence(floats)

    def ours(*options: object) -> tuple[float, float]:
        daemon.run("compress", origin, coded, *options)
        return measure(coded, sum(file.stat().st_size for file in coded.glob("*.safetensors*")))

    def llama(codec: str) -> tuple[float, float]:
        llama_quantize(source, path := bench.folder / "coded.gguf", codec)
        return measure(path, sum(tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors))

    rivals = {"llama.cpp's Q4_K_M": llama("q4_k_m")}
    if with_mlx:
        rivals["MLX 4-bit"] = ours("--codec", "mlx", "--plain")
    for rival, (bits, theirs) in rivals.items():
        point = ours("--codec", "trellis", "--size", int(bits * weights / 8))
        what = f"trellis KL divergence over that of {rival}, {name}"
        figures = f"{point[1]:.4f} nats at {point[0]:.2f} bits, {theirs:.4f} at {bits:.2f}"
        bench.report(what, figures, point[1] / theirs)
    for made in (saved, source, floats):
        remove(made)


def trellis_divergence(bench: Bench) -> None:
    with Daemon(bench.folder) as daemon:
        for name in LANGUAGE_MODELS:
            if found := models.fetch_real_model((name,)):
                compare_on(bench, daemon, name.split("/")[1], found[1], name == LANGUAGE_MODELS[0])
