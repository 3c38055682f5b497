"""MLX, compressed-tensors and transformers, for the benchmarks and the interop tests."""

import os
from pathlib import Path

os.environ["MLX_DISABLE_COMPILE"] = (
    "1"  # compiling calls the system's C++ compiler, and GCC 12 fails
)

import mlx.core as mx
import mlx_lm.utils
import numpy as np
import torch
from compressed_tensors.compressors.quantized_compressors.pack_quantized import pack_to_int32
from compressed_tensors.quantization import QuantizationArgs
from compressed_tensors.quantization.lifecycle.forward import dequantize, quantize
from compressed_tensors.quantization.utils import calculate_qparams

MLX_TYPES = {"bfloat16": mx.bfloat16, "float16": mx.float16, "float32": mx.float32}


def to_mlx(values: np.ndarray) -> mx.array:
    return mx.array(values.astype(np.float32)).astype(MLX_TYPES[values.dtype.name])


def from_mlx(values: mx.array) -> np.ndarray:
    return np.array(values if values.dtype == mx.uint32 else values.astype(mx.float32))


def mlx_dequantized(parts: tuple, group: int, bits: int) -> np.ndarray:
    """In f32: with 16-bit scales MLX would round twice."""
    codes, scales, biases = parts
    return np.array(
        mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), group, bits)
    )


def compressed_tensors_parts(
    values: np.ndarray, group: int, bits: int, symmetric: bool = True
) -> dict[str, np.ndarray]:
    """What the library stores for a weight, and under "decoded" what it reads back."""
    weight = torch.from_numpy(values.astype(np.float32)).to(getattr(torch, values.dtype.name))
    settings = QuantizationArgs(
        num_bits=bits, symmetric=symmetric, strategy="group", group_size=group
    )
    groups = weight.unflatten(1, (-1, group))
    scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), settings)
    codes = quantize(weight, scale, zero, settings, dtype=torch.int8)
    parts = {
        "weight_packed": pack_to_int32(codes, bits).numpy(),
        "weight_scale": scale.float().numpy().astype(values.dtype),
        "weight_shape": np.array(values.shape),
        "decoded": dequantize(codes, scale, zero, settings).float().numpy(),
    }
    return (
        parts
        if symmetric
        else parts | {"weight_zero_point": pack_to_int32(zero, bits, packed_dim=0).numpy()}
    )


def load_mlx_model(folder: Path) -> tuple:
    return mlx_lm.utils.load_model(folder)


def load_mlx_tokenizer(folder: Path) -> object:
    return mlx_lm.utils.load(str(folder))[1]
