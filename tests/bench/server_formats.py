"""verify of each server format against bf16, beside verify of bf16 against bf16."""

from functools import partial

import numpy as np

from bench.harness import Bench, race, remove, timed
from bench.verify import with_noise
from support import checkpoints, models, schemes
from support.daemon import Daemon

# The shapes of a 7B model's attention and MLP.
SHAPES = [(4096, 4096), (14336, 4096), (4096, 14336)]
GROUPED = {
    "gptq-4": partial(schemes.gptq, group=128),
    "gptq-4-reordered": partial(schemes.gptq, group=128, reordered=True),
    "awq": partial(schemes.awq, group=128),
}
OTHERS = "gptq-2 gptq-3 gptq-8 nf4 fp4-nested bnb-int8 packed-2 packed-3 packed-4 packed-6 nvfp4"
OTHERS += " nvfp4-modelopt mxfp4 mxfp8 mlx-nvfp4 fp8-ue8m0"


def compare(bench: Bench, name: str, plain: tuple, quantized: tuple, weights: int) -> None:
    with Daemon(bench.folder, threads=1) as daemon:
        best = race(
            plain=timed(partial(daemon.run, "verify", *plain)),
            ours=timed(partial(daemon.run, "verify", *quantized, "--strict")),
        )
        figures = f"{weights / best['ours'] / 1e6:,.0f} M weights/s"
        figures += f", bf16 {weights / best['plain'] / 1e6:,.0f}"
        figures += f"; peak memory {daemon.peak_memory() >> 20} MiB"
    bench.report(f"verify, {name}", figures, best["plain"] / best["ours"])


def server_formats(bench: Bench) -> None:
    matrices = {f"l{i}": models.gaussian(*shape, seed=i) for i, shape in enumerate(SHAPES)}
    tensors = {f"{name}.weight": w for name, w in matrices.items()}
    folder = bench.folder / "formats"
    source = models.save(folder / "source.safetensors", tensors)
    noisy = {name: with_noise(w) for name, w in tensors.items()}
    plain = source, models.save(folder / "noisy.safetensors", noisy)
    weights = sum(w.size for w in tensors.values())
    for name, scheme in (
        GROUPED | {name: schemes.SCHEMES[name] for name in OTHERS.split()}
    ).items():
        stored = {module: scheme(w) for module, w in matrices.items()}
        compare(bench, name, plain, (source, schemes.save(folder / "coded", stored)), weights)

    stack = np.concatenate([w.ravel() for w in matrices.values()])[: 8 * 5760 * 2880]
    codes, exponents, _ = schemes.mxfp4(stack := stack.reshape(8, 5760, 2880))
    parts = {"e_blocks": codes.reshape(*exponents.shape, 16), "e_scales": exponents}
    source = models.save(source, {"e": stack.swapaxes(1, 2)})
    models.save(plain[1], {"e": with_noise(stack).swapaxes(1, 2)})
    coded = checkpoints.save(folder / "coded", parts)
    compare(bench, "gpt-oss", plain, (source, coded), stack.size)
    remove(folder)
