"""MLX and compressed-tensors weights in numpy, sharing nothing with quantd."""

import json
from pathlib import Path

import numpy as np

from support import models


def unpack(words: np.ndarray, bits: int) -> np.ndarray:
    stream = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=-1, bitorder="little")
    return (stream.reshape(*words.shape[:-1], -1, bits) @ (1 << np.arange(bits))).astype(np.float32)


def pack(codes: np.ndarray, bits: int, dtype: type) -> np.ndarray:
    stream = (codes.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1).reshape(
        *codes.shape[:-1], -1
    )
    stream = np.pad(stream, [(0, 0)] * (codes.ndim - 1) + [(0, -stream.shape[-1] % 32)])
    return np.ascontiguousarray(np.packbits(stream, axis=-1, bitorder="little")).view(dtype)


def spread(per_group: np.ndarray, columns: int) -> np.ndarray:
    return np.repeat(per_group.astype(np.float32), columns // per_group.shape[-1], axis=-1)


def config_of(folder: Path) -> dict:
    return json.loads((folder / "config.json").read_text())


def save(folder: Path, tensors: models.Tensors, **config: object) -> Path:
    models.save(folder / "model.safetensors", tensors, {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def stored(folder: Path) -> models.Tensors:
    return {k: v for file in folder.glob("*.safetensors") for k, v in models.load(file).items()}


def decode(folder: Path) -> models.Tensors:
    """Every weight of an MLX checkpoint, or of a symmetric compressed-tensors one."""
    tensors, settings = stored(folder), config_of(folder).get("quantization")
    for module in [name.removesuffix(".scales") for name in tensors if name.endswith(".scales")]:
        codes = unpack(tensors[f"{module}.weight"], settings.get(module, settings)["bits"])
        scales, biases = (
            spread(tensors.pop(f"{module}.{part}"), codes.shape[-1])
            for part in ("scales", "biases")
        )
        tensors[f"{module}.weight"] = codes * scales + biases
    for name in [name.removesuffix("_packed") for name in tensors if name.endswith("_packed")]:
        words, scales, (_, columns) = (
            tensors.pop(f"{name}_{part}") for part in ("packed", "scale", "shape")
        )
        bits = 32 * words.shape[1] // int(columns)
        tensors[name] = ((unpack(words, bits) - 2 ** (bits - 1)) * spread(scales, columns)).astype(
            scales.dtype
        )
    return tensors
