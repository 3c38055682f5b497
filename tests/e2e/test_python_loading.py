"""`quantd.safe_open` and `load_file` into numpy. tests/interop has PyTorch."""

import gc
import importlib
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from support import ggufs, hct, models, schemes
from support.daemon import BUILD, PATIENCE
from support.ggufs import Type
from support.models import gaussian

# A sanitized extension does not load into a plain Python.
pytestmark = pytest.mark.heavy

CHUNK = 1 << 18
WEIGHTS = {"big.weight": gaussian(2048, 1024), "small.weight": gaussian(8, 256, seed=1)}


@pytest.fixture(scope="module")
def quantd():
    return importlib.import_module("quantd")


@pytest.fixture
def weights():
    return models.save(Path("weights.safetensors"), WEIGHTS, {"format": "pt", "note": "naïve"})


@pytest.fixture
def packed(daemon, weights):
    daemon.run("compress", weights, "weights.qz")
    return Path("weights.qz")


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    same = found.tobytes() == expected.tobytes()
    assert same


def assert_all_same(found, expected):
    assert list(found) == sorted(expected)
    for name, values in expected.items():
        assert_same(found[name], values)


def flip_byte(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x10]))


@pytest.mark.parametrize("threads", [1, 5])
def test_every_dtype_plain_and_packed(quantd, daemon, threads):
    rng = np.random.default_rng(0)
    tensors = {
        name: rng.integers(0, 2 if name == "BOOL" else 256, (33, 41 * 8), np.uint8).view(dtype)
        for name, dtype in models.NUMPY_TYPES.items()
    }
    entries = {name: (name, list(values.shape)) for name, values in tensors.items()}
    tensors |= {"big": WEIGHTS["big.weight"], "scalar": gaussian(), "empty": gaussian(0, 4)}
    entries |= {name: ("BF16", list(tensors[name].shape)) for name in ("big", "scalar", "empty")}
    data = b"".join(values.tobytes() for values in tensors.values())
    source = models.save_raw(Path("all.safetensors"), models.header_for(entries)[0], data)
    daemon.run("compress", source, "all.qz")
    for path in (source, "all.qz"):
        loaded = quantd.load_file(path, "np", threads=threads)
        assert_all_same(loaded, tensors)
        assert all(values.flags.writeable for values in loaded.values())


def test_floats_narrower_than_a_byte_come_as_float32(quantd):
    data = np.arange(256, dtype=np.uint8)
    header, _ = models.header_for({"w": ("F4", [512])})
    source = models.save_raw(Path("f4.safetensors"), header, data.tobytes())
    codes = np.stack([data & 15, data >> 4], axis=1).ravel()
    expected = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    assert_same(quantd.safe_open(source, "np").get_slice("w")[3:10], expected[3:10])


@pytest.mark.parametrize("scheme", ["gptq-4-reordered", "awq", "nf4", "nvfp4", "fp8-ue8m0"])
def test_quantized_weights_come_as_floats_or_as_stored(quantd, scheme):
    stored = schemes.SCHEMES[scheme](gaussian(1280, 1024, dtype=np.float32))
    folder = schemes.save(Path("quantized"), {"layer": stored})
    (found,) = quantd.load_file(folder, "np", threads=3).values()
    np.testing.assert_allclose(found.astype(np.float32), stored.values, rtol=2**-8)
    parts = quantd.load_file(folder, "np", as_stored=True)
    assert_all_same(parts, {f"layer.{name}": np.asarray(p) for name, p in stored.parts.items()})


def test_gguf_and_its_keys(quantd, daemon):
    blocks = {
        "a": ggufs.random_blocks(Type.Q4_K, 1200, 512),
        "b": ggufs.random_blocks(Type.Q8_0, 3, 64),
    }
    source = ggufs.save(Path("in.gguf"), blocks, keys={"n": 7, "on": True, "list": [1, 2]})
    daemon.run("compress", source, "in.qz")
    for path in (source, "in.qz"):
        assert_all_same(quantd.load_file(path, "np"), ggufs.load(source))
        keys = quantd.safe_open(path, "np").metadata()
        assert keys == {"general.architecture": "none", "n": "7", "on": "true"}


def test_hct_that_is_decoded_whole(quantd, daemon, weights):
    daemon.run("compress", weights, "out", "--codec", "hct-spectral", "--retention", 0.5)
    expected = hct.decode(Path("out/big_weight.hct"))
    with quantd.safe_open("out", "np") as model:
        np.testing.assert_allclose(model.get_tensor("big.weight"), expected, atol=1e-6)
        part = model.get_slice("big.weight")[5::700, ::-3]
        np.testing.assert_allclose(part, expected[5::700, ::-3], atol=1e-6)


@pytest.mark.parametrize("dtype", ["bf16", "float16", np.float32, np.dtype("float16")])
def test_dtype_casts_floats_alone(quantd, dtype):
    tensors = {"w": gaussian(600, 512, dtype=np.float32), "ids": np.arange(5)}
    source = models.save(Path("in.safetensors"), tensors)
    kind = models.BF16 if dtype == "bf16" else dtype
    assert_all_same(
        quantd.load_file(source, "np", dtype=dtype), tensors | {"w": tensors["w"].astype(kind)}
    )


def test_keys_metadata_and_shapes(quantd, weights, packed):
    for path in (weights, packed):
        with quantd.safe_open(path, framework="np") as model:
            assert model.keys() == list(WEIGHTS)
            assert model.metadata() == {"format": "pt", "note": "naïve"}
            part = model.get_slice("big.weight")
            assert (part.get_shape(), part.get_dtype()) == ([2048, 1024], "BF16")
    bare = models.save(Path("bare.safetensors"), {"w": gaussian(2)})
    assert quantd.safe_open(bare, "np").metadata() is None


def test_a_pipeline_has_its_folders_in_the_names(quantd):
    parts = {"unet/w": gaussian(4), "vae/w": gaussian(4, seed=1)}
    for name, values in parts.items():
        models.save(Path("pipeline", name).with_name("model.safetensors"), {"w": values})
    assert_all_same(quantd.load_file("pipeline", "np"), parts)


def random_index(rng, shape):
    def part(length):
        if rng.random() < 0.25:
            return rng.randrange(-length, length)
        start, stop = (rng.choice([None, rng.randint(-length - 2, length + 2)]) for _ in "ab")
        return slice(start, stop, rng.choice([None, None, 1, 2, -1, -3, length // 2 + 1, 10**18]))

    parts = [part(length) for length in shape]
    kept = rng.randint(0, len(parts))
    parts = parts[:kept] if rng.random() < 0.5 else [..., *parts[kept:]]
    if rng.random() < 0.2:
        parts.insert(rng.randint(0, len(parts)), None)
    return tuple(parts)


def test_slices_are_numpys(quantd, daemon):
    shapes = [(), (3 * CHUNK + 5,), (900, 1000), (3, 600, 500), (2, 2 * CHUNK + 1), (5, 4, 3, 2)]
    tensors = {str(i): gaussian(*shape, seed=i) for i, shape in enumerate(shapes)}
    daemon.run("compress", models.save(Path("in.safetensors"), tensors), "in.qz")
    rng = random.Random(0)
    with quantd.safe_open("in.qz", "np", threads=3) as model:
        for name, values in tensors.items():
            for _ in range(150):
                index = random_index(rng, values.shape)
                assert_same(model.get_slice(name)[index], np.asarray(values[index]))


@pytest.mark.parametrize(
    ("index", "error"),
    [(2048, IndexError), ((0, 0, 0), IndexError), ([1, 2], TypeError), (True, TypeError)],
)
def test_a_bad_index_raises_as_in_numpy(quantd, weights, index, error):
    with pytest.raises(error):
        quantd.safe_open(weights, "np").get_slice("big.weight")[index]


def test_a_slice_reads_only_its_chunks_and_a_damaged_one_raises(quantd, packed):
    """The byte is in the fourth of eight chunks, which has the rows from 768 to 1023."""
    flip_byte(packed, packed.stat().st_size * 7 // 16)
    with quantd.safe_open(packed, "np") as model:
        part = model.get_slice("big.weight")
        for index in (np.s_[:768], np.s_[1024:, 5:9], np.s_[700::400], np.s_[767::-1, ::2]):
            assert_same(part[index], WEIGHTS["big.weight"][index])
        for index in (np.s_[:769], np.s_[1023], np.s_[:, 0]):
            with pytest.raises(quantd.Error, match=r'"big.weight".*weights.qz: chunk 3') as raised:
                part[index]
            assert raised.value.code == "corrupt"
    with pytest.raises(quantd.Error, match="checksum mismatch"):
        quantd.load_file(packed, "np", threads=4)


def test_a_file_that_is_cut_while_it_is_read_raises(quantd, weights, packed):
    for path in (packed, weights):
        with quantd.safe_open(path, "np") as model, ThreadPoolExecutor(1) as pool:
            has_read = threading.Event()

            def read_on(model=model, has_read=has_read):
                while True:
                    assert_all_same(model.get_tensors(), WEIGHTS)
                    has_read.set()

            reading = pool.submit(read_on)
            has_read.wait(PATIENCE)
            os.truncate(path, path.stat().st_size // 2)
            assert reading.exception(PATIENCE).code in ("truncated", "source_changed")


def test_a_plain_file_that_is_written_over_raises_but_one_that_is_replaced_reads_on(
    quantd, weights
):
    other = {name: -values for name, values in WEIGHTS.items()}
    os.utime(weights, (0, 0))
    with quantd.safe_open(weights, "np") as model:
        flip_byte(weights, weights.stat().st_size // 2)
        with pytest.raises(quantd.Error, match="changed after it was opened") as raised:
            model.get_tensor("big.weight")
        assert raised.value.code == "source_changed"
    with quantd.safe_open(models.save(weights, WEIGHTS), "np") as model:
        models.save(Path("new.safetensors"), other).replace(weights)
        assert_all_same(model.get_tensors(), WEIGHTS)


def test_refusals_have_a_code_and_a_remedy(quantd, weights):
    def refusal(action):
        with pytest.raises(quantd.Error) as raised:
            action()
        error = pickle.loads(pickle.dumps(raised.value))
        return f"{error.code}: {error}"

    Path("notes.txt").write_text("hello")
    model = quantd.safe_open(weights, "np")
    assert refusal(lambda: quantd.load_file("absent", "np")).startswith("not_found: ")
    assert refusal(lambda: quantd.load_file("notes.txt", "np")).startswith("not_a_model: ")
    assert 'give "pt" or "np"' in refusal(lambda: quantd.load_file(weights, "jax"))
    assert "numpy has no device" in refusal(lambda: quantd.load_file(weights, "np", "cuda"))
    assert "as int8; give float32" in refusal(lambda: quantd.load_file(weights, "np", dtype="int8"))
    assert "give 1 or more" in refusal(lambda: quantd.load_file(weights, "np", threads=0))
    assert refusal(lambda: model.get_tensor("nope")).startswith("no_match: ")
    model.close()
    assert refusal(lambda: model.get_tensor("big.weight")).startswith("wrong_state: ")


@pytest.fixture
def no_collector():
    """It would close what earlier tests left open, and hide a file that only a cycle holds."""
    gc.disable()
    yield
    gc.enable()


def test_closing_frees_the_descriptors(quantd, packed, no_collector):
    before = os.listdir("/proc/self/fd")
    with quantd.safe_open(packed, "np") as model:
        model.get_tensor("big.weight")
        assert len(os.listdir("/proc/self/fd")) > len(before)
    assert os.listdir("/proc/self/fd") == before


def test_a_failed_load_frees_its_descriptors(quantd, packed, no_collector):
    """It is repeated so that each of the threads gets to meet the damage."""
    flip_byte(packed, packed.stat().st_size * 7 // 16)
    before = os.listdir("/proc/self/fd")
    for _ in range(50):
        with pytest.raises(quantd.Error, match="checksum mismatch"):
            quantd.load_file(packed, "np", threads=4)
        assert os.listdir("/proc/self/fd") == before


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_reads_what_its_parent_was_reading_at_the_fork(quantd):
    """GPTQ's matrices are read through bands, whose locks all readers share."""
    stored = schemes.gptq(gaussian(2048, 1024, dtype=np.float32))
    model = quantd.safe_open(schemes.save(Path("gptq"), {"layer": stored}), "np", threads=3)
    expected = model.get_tensors()
    has_ended = threading.Event()

    def check():
        assert_all_same(model.get_tensors(), expected)

    def read_on():
        while not has_ended.is_set():
            check()

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_on)
        try:
            for _ in range(40):
                child = multiprocessing.get_context("fork").Process(target=exit_after(check))
                child.start()
                child.join(PATIENCE)
                child.kill()
                assert child.exitcode == 0
        finally:
            has_ended.set()
        reading.result()


def exit_after(action):
    def run():
        action()
        os._exit(0)

    return run


def test_the_gil_is_released_while_a_chunk_is_decoded(quantd, packed):
    """With a long switch interval, another thread runs only while this one has let go."""
    part = quantd.safe_open(packed, "np", threads=1).get_slice("big.weight")
    may_run, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: may_run.wait() and has_run.set())
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        may_run.set()
        assert any(part[:].size and has_run.is_set() for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_ctrl_c_stops_a_load():
    """It would take minutes to read the terabyte."""
    source = models.save_sparse(Path("holes.safetensors"), {"w": ("F32", [1 << 19, 1 << 19])})
    script = """
import quantd, signal, sys, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
def tell():
    while threading.active_count() < 3:
        time.sleep(0.001)
    print(flush=True)
threading.Thread(target=tell, daemon=True).start()
quantd.safe_open(sys.argv[1], "np", threads=2).get_slice("w")[:, :: 1 << 17]
"""
    with subprocess.Popen(
        [sys.executable, "-c", script, source],
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        try:
            assert b"KeyboardInterrupt" in child.communicate(timeout=20)[1]
        finally:
            child.kill()
