"""Reading checkpoints that others quantized, built here with numpy."""

from pathlib import Path

import numpy as np
import pytest

from support import checkpoints, models
from support.checkpoints import pack, spread
from support.models import BF16, gaussian

FP8 = models.NUMPY_TYPES["F8_E4M3"]
N, K = 1100, 320  # more than a chunk, with partial FP8 blocks on both edges
rng = np.random.default_rng


def scales(*shape, dtype=np.float32):
    return rng(1).uniform(0.01, 0.02, shape).astype(dtype)


def fp8(name, scale, expand, **settings):
    codes = gaussian(N, K, dtype=FP8, scale=50)
    tensors = {"l.weight": codes, f"l.{name}": scale, "l.input_scale": scales(1)}
    return (
        tensors,
        {"quantization_config": {"quant_method": "fp8", **settings}},
        codes.astype(np.float32) * expand(scale.astype(np.float32)),
    )


def blocks(tall, wide):
    return lambda scale: np.kron(scale, np.ones((tall, wide), np.float32))[:N, :K]


def packed(bits, group, columns=K, zeros=False, ordered=False):
    groups = -(-columns // group)
    codes, scale = rng(2).integers(0, 1 << bits, (N, columns)), scales(N, groups, dtype=BF16)
    zero = (
        rng(3).integers(0, 1 << bits, (N, groups)) if zeros else np.full((N, groups), 1 << bits - 1)
    )
    order = rng(4).permutation(columns) // group if ordered else np.arange(columns) // group
    tensors = {
        "l.weight_packed": pack(codes, bits, np.int32),
        "l.weight_scale": scale,
        "l.weight_shape": np.array([N, columns]),
    }
    if zeros:
        tensors["l.weight_zero_point"] = pack(zero.T, bits, np.int32).T
    if ordered:
        tensors["l.weight_g_idx"] = order.astype(np.int32)
    weights = {"num_bits": bits, "group_size": group if groups > 1 else None}
    config = {"quantization_config": {"config_groups": {"g": {"weights": weights}}}}
    return (
        tensors,
        config,
        ((codes - zero[:, order]).astype(np.float32) * scale[:, order].astype(np.float32)).astype(
            BF16
        ),
    )


def mlx():
    codes, scale, bias = (
        rng(5).integers(0, 8, (N, K)),
        -scales(N, K // 32, dtype=BF16),
        gaussian(N, K // 32),
    )
    config = {"quantization": {"bits": 6, "group_size": 16, "l": {"bits": 3.0, "group_size": 32}}}
    tensors = {"l.weight": pack(codes, 3, np.uint32), "l.scales": scale, "l.biases": bias}
    return tensors, config, codes.astype(np.float32) * spread(scale, K) + spread(bias, K)


SOURCES = {
    "mlx with its own width": mlx,
    "symmetric": lambda: packed(4, 32),
    "asymmetric": lambda: packed(4, 64, zeros=True),
    "asymmetric 8-bit": lambda: packed(8, 64, zeros=True),
    "by channel": lambda: packed(4, K),
    "ragged": lambda: packed(4, 32, columns=301),
    "activation order": lambda: packed(4, 32, ordered=True),
    "block fp8": lambda: fp8("weight_scale_inv", scales(9, 3), blocks(128, 128)),
    "small blocks": lambda: fp8(
        "weight_scale", scales(18, 10, dtype=BF16), blocks(64, 32), weight_block_size=[64, 32]
    ),
    "row fp8": lambda: fp8("weight_scale", scales(N, 1), lambda s: s),
    "flat row fp8": lambda: fp8("weight_scale", scales(N), lambda s: s[:, None]),
    "tensor fp8": lambda: fp8("scale_weight", scales(), lambda s: s),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_works_in_every_job(daemon, round_trip, kind):
    tensors, config, expected = SOURCES[kind]()
    source = checkpoints.save(
        Path("source"), tensors | {"l.bias": gaussian(N)}, torch_dtype="bfloat16", **config
    )
    truth = models.save(Path("truth.safetensors"), {"l.weight": expected, "l.bias": gaussian(N)})
    round_trip(source)
    for pair in ((truth, source), (source, truth), (truth, "packed.qz")):
        assert daemon.json("verify", *pair)["summary"]["diagnoses"] == {"identical": 2}
    assert (
        daemon.results("verify", truth, source, "--matmul")["l.weight"]["matmul_relative_error"]
        < 0.01
    )
    assert (
        daemon.json("check", source)["summary"]["tensors"]
        == len(daemon.json("inspect", source)["tensors"])
        == 2
    )

    daemon.run("decompress", source, "floats")
    daemon.run("decompress", "packed.qz", "unpacked", "--dtype", "bf16")
    for folder in (Path("floats"), Path("unpacked")):
        assert checkpoints.config_of(folder) == {"torch_dtype": "bfloat16"}
        written = checkpoints.stored(folder)
        assert (len(written), written["l.weight"].tobytes()) == (2, expected.astype(BF16).tobytes())

    for codec in ("mlx", "kgroup", "tq4"):
        daemon.run("compress", source, codec, "--codec", codec)
        daemon.run("decompress", codec, "floats", "--force")
        assert checkpoints.config_of(Path("floats")) == {"torch_dtype": "bfloat16"}
        daemon.run("verify", truth, "floats", "--max-relative-mse", 0.02)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_gpu_reads_each_as_the_cpu_does(gpu, kind):
    tensors, config, expected = SOURCES[kind]()
    source = checkpoints.save(Path("source"), tensors, torch_dtype="bfloat16", **config)
    truth = models.save(Path("truth.safetensors"), {"l.weight": expected})
    row = gpu.same_as_cpu("verify", truth, source, "--matmul")["l.weight"]
    assert (row["device"], row["diagnosis"]) == ("gpu0", "identical")
    gpu.same_as_cpu("compress", source, "out", "--codec", "mlx", "--group", 32)


def test_scales_may_be_in_another_shard(daemon):
    tensors, _, expected = SOURCES["block fp8"]()
    source = models.save_sharded(Path("source"), tensors, shards=3)
    daemon.run("decompress", source, "floats")
    assert checkpoints.stored(Path("floats"))["l.weight"].tolist() == expected.tolist()
    daemon.run("check", "floats")


@pytest.mark.parametrize(
    ("kind", "harm", "word"),
    [
        ("mlx with its own width", lambda t, c: c.clear(), "ambiguous"),
        (
            "mlx with its own width",
            lambda t, c: c["quantization"]["l"].update(bits=4),
            "does not fit",
        ),
        ("mlx with its own width", lambda t, c: t.pop("l.biases"), "no biases"),
        ("mlx with its own width", lambda t, c: t.update({"l.biases": gaussian(N, 5)}), "l.biases"),
        ("symmetric", lambda t, c: t.update({"l.weight_scale": scales(N, 5)}), "does not fit"),
        ("symmetric", lambda t, c: t.update({"l.weight_scale": scales(10, N)}), "does not fit"),
        ("symmetric", lambda t, c: t.pop("l.weight_scale"), "absent"),
        ("symmetric", lambda t, c: t.update({"l.weight_shape": np.array([N, 999])}), "999"),
        (
            "asymmetric",
            lambda t, c: t.update({"l.weight_zero_point": np.zeros((3, 5), np.int32)}),
            "zero_point",
        ),
        ("activation order", lambda t, c: t["l.weight_g_idx"].fill(99), "does not exist"),
        ("block fp8", lambda t, c: t.update({"l.weight_scale_inv": scales(3, 9)}), "does not fit"),
    ],
)
def test_parts_that_do_not_fit_are_never_guessed_at(daemon, refused, round_trip, kind, harm, word):
    tensors, config, expected = SOURCES[kind]()
    harm(tensors, config)
    source, truth = (
        checkpoints.save(Path("source"), tensors, **config),
        models.save(Path("truth.safetensors"), {"l.weight": expected}),
    )
    refused(
        "decompress", source, "out", code="corrupt", words=["model.safetensors", "l.weight", word]
    )
    for job in (("check", source), ("verify", truth, source)):
        row = daemon.results(*job, status=1)["l.weight"]
        assert row["diagnosis"] == "corrupt" and word in row["detail"]
    round_trip(source)


def test_an_unknown_quantization_is_not_quantized_again(refused):
    source = checkpoints.save(
        Path("gptq"), {"l.qweight": np.zeros((8, 64), np.int32), "l.scales": gaussian(2, 64)}
    )
    refused("compress", source, "out", "--codec", "tq4", code="unsupported", words=["GPTQ"])
