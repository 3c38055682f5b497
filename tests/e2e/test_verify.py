"""Metrics against numpy in f64, then diagnoses and gates."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from support import models, oracle
from support.models import gaussian, save


@pytest.fixture
def verify(daemon):
    def run(reference, candidate, *options, status=0):
        paths = save(Path("a.safetensors"), reference), save(Path("b.safetensors"), candidate)
        return daemon.results("verify", *paths, *options, status=status)

    return run


def noisy(values, dtype=None, level=0.05, seed=1):
    wide = values.astype(np.float64)
    noise = (
        np.random.default_rng(seed).standard_normal(values.shape)
        * level
        * np.sqrt(np.mean(wide**2))
    )
    return np.asarray(wide + noise).astype(dtype or values.dtype)


def assert_all(rows, reference, candidate):
    assert rows.keys() == reference.keys()
    for name, row in rows.items():
        oracle.assert_metrics(row, reference[name], candidate[name])


def test_every_pair_of_float_types(verify):
    reference, candidate = {}, {}
    for a, b in itertools.product(["BF16", "F16", "F32", "F64", "F8_E4M3"], repeat=2):
        values = reference[a + b] = gaussian(37, 203, dtype=models.NUMPY_TYPES[a], scale=3)
        candidate[a + b] = noisy(values, models.NUMPY_TYPES[b])
    rows = verify(reference, candidate)
    assert_all(rows, reference, candidate)
    assert {(row["verdict"], row["diagnosis"], row["device"]) for row in rows.values()} == {
        ("pass", "noise", "cpu")
    }
    assert (rows["F32BF16"]["source_bytes"], rows["F32BF16"]["bits_per_weight"]) == (
        37 * 203 * 4,
        16,
    )


def test_shapes_that_cross_chunks(verify):
    shapes = [(), (1,), (600_001,), (90_000, 3), (3, 300_001), (700, 777), (4, 5, 6, 7, 8)]
    reference = {str(shape): gaussian(*shape, dtype=np.float32) for shape in shapes}
    candidate = {name: noisy(values) for name, values in reference.items()}
    assert_all(verify(reference, candidate), reference, candidate)


@pytest.mark.parametrize("dtype", [np.float32, models.BF16])
def test_weights_of_any_size(verify, dtype):
    scales = [1e-37, 1e-30, 1e-20, 1e-13, 1e17, 1e30, 1e37]
    reference = {str(scale): gaussian(64, 500, dtype=dtype, scale=scale) for scale in scales}
    candidate = {name: noisy(values) for name, values in reference.items()}
    for name, (common, odd) in {"one tiny row": (1, 1e-30), "one huge row": (1e-30, 1e30)}.items():
        values = gaussian(64, 500, dtype=dtype, scale=common)
        values[9] = gaussian(500, dtype=dtype, scale=odd)
        reference[name] = values
        candidate[name] = np.stack(
            [noisy(row, level=0.2 if i == 9 else 0.01, seed=i) for i, row in enumerate(values)]
        )
    rows = verify(reference, candidate, status=1)
    assert_all(rows, reference, candidate)
    assert {rows[str(scale)]["verdict"] for scale in scales} == {"pass"}


def test_one_changed_value_among_identical_chunks(verify, daemon):
    reference = {"w": gaussian(1280, 1000, dtype=np.float32)}
    candidate = {"w": reference["w"].copy()}
    candidate["w"][777, 5] = np.nextafter(candidate["w"][777, 5], np.float32(1))
    rows = verify(reference, candidate)
    assert_all(rows, reference, candidate)
    assert (rows["w"]["diagnosis"], rows["w"]["worst_row"]) == ("noise", 777)
    [(profile,)] = daemon.sql(
        "SELECT row_profile FROM result WHERE job_id = ?", rows["w"]["job_id"]
    )
    assert np.flatnonzero(np.frombuffer(profile, "<f4")).tolist() == [777 // 20]


def test_every_code_of_the_small_floats(verify):
    small = [name for name in models.NUMPY_TYPES if name.startswith("F8")]
    reference = {
        name: np.arange(256, dtype=np.uint8).view(models.NUMPY_TYPES[name]) for name in small
    }
    rows = verify(
        reference, {name: values.astype(np.float32) for name, values in reference.items()}
    )
    assert {(row["verdict"], row["max_abs_error"]) for row in rows.values()} == {("warn", 0)}


@pytest.mark.parametrize(
    ("dtype", "numpy_name"),
    [("F4", "float4_e2m1fn"), ("F6_E2M3", "float6_e2m3fn"), ("F6_E3M2", "float6_e3m2fn")],
)
def test_every_code_of_the_packed_floats(daemon, dtype, numpy_name):
    codes = np.arange(1 << models.BITS[dtype], dtype=np.uint8)
    bits = np.unpackbits(codes[:, None], axis=1, bitorder="little")[:, : models.BITS[dtype]]
    header, _ = models.header_for({"w": (dtype, [len(codes)])})
    packed = models.save_raw(
        Path("p.safetensors"), header, np.packbits(bits, bitorder="little").tobytes()
    )
    plain = save(Path("f.safetensors"), {"w": codes.view(numpy_name).astype(np.float32)})
    assert daemon.results("verify", plain, packed)["w"]["diagnosis"] == "identical"


def test_what_is_undefined_is_null(verify):
    same = {
        "empty": np.zeros((0, 4), np.float32),
        "zero": np.zeros(8, np.float32),
        "w": gaussian(8),
    }
    rows = verify(same | {"was zero": np.zeros(4)}, same | {"was zero": np.ones(4)}, status=1)
    for name in same:
        assert (rows[name]["cosine"], rows[name]["snr_db"], rows[name]["diagnosis"]) == (
            1,
            None,
            "identical",
        )
    assert (rows["empty"]["mse"], rows["empty"]["bits_per_weight"], rows["zero"]["gain"]) == (
        None,
    ) * 3
    assert (
        rows["was zero"]["cosine"],
        rows["was zero"]["relative_mse"],
        rows["was zero"]["mse"],
    ) == (0, None, 1)


def test_each_diagnosis(verify):
    w = gaussian(40, 50, dtype=np.float32)
    with_nan = w.copy()
    with_nan[3, 4] = np.nan
    big = np.array([2**62, 5])
    cases = {
        "same": (w, w, "pass", "identical"),
        "widened": (
            w.astype(np.float16),
            w.astype(np.float16).astype(np.float32),
            "pass",
            "identical",
        ),
        "rounded": (w, w.astype(models.BF16), "pass", "noise"),
        "coarser": (w, noisy(w, level=0.6), "warn", "noise"),
        "ids": (big, big + [1, 0], "warn", "noise"),
        "absent": (w, None, "fail", "missing"),
        "added": (None, w, "warn", "extra"),
        "reshaped": (w, w.reshape(50, 40), "fail", "shape_mismatch"),
        "new nan": (w, with_nan, "fail", "non_finite"),
        "lost nan": (with_nan, w, "fail", "non_finite"),
        "old nan": (with_nan, with_nan.astype(models.BF16), "warn", "non_finite"),
        "other": (w, gaussian(40, 50, dtype=np.float32, seed=5), "fail", "unrelated"),
        "wiped": (w, np.zeros_like(w), "fail", "zeros"),
        "unscaled": (w, w * 448, "fail", "scaled"),
    }
    reference, candidate = (
        {name: case[side] for name, case in cases.items() if case[side] is not None}
        for side in (0, 1)
    )
    rows = verify(reference, candidate, status=1)
    assert {name: (row["verdict"], row["diagnosis"]) for name, row in rows.items()} == {
        name: case[2:] for name, case in cases.items()
    }
    assert "[40,50]" in rows["reshaped"]["detail"] and "[50,40]" in rows["reshaped"]["detail"]
    assert "448" in rows["unscaled"]["detail"]
    assert rows["ids"]["max_abs_error"] == 1
    for name in ("new nan", "old nan", "other"):
        oracle.assert_metrics(rows[name], reference[name], candidate[name])


@pytest.mark.parametrize("gate", ["min-cosine", "max-mse", "max-relative-mse", "max-abs-error"])
def test_a_gate_fails_just_past_its_limit(verify, gate):
    reference = {"w": gaussian(40, 50), "exact": np.zeros(3)}
    candidate = reference | {"w": noisy(reference["w"])}
    metric = "max_abs_error" if gate == "max-abs-error" else gate[4:].replace("-", "_")
    value = oracle.metrics(reference["w"], candidate["w"])[metric]
    margin = -1e-5 if gate == "min-cosine" else 1e-5
    assert verify(reference, candidate, f"--{gate}", value * (1 + margin))["w"]["verdict"] == "pass"
    rows = verify(reference, candidate, f"--{gate}", value * (1 - margin), status=1)
    assert (rows["w"]["verdict"], rows["w"]["diagnosis"], rows["exact"]["verdict"]) == (
        "fail",
        "noise",
        "pass",
    )
    assert gate in rows["w"]["detail"]


def test_strict_partial_and_only(verify, refused):
    one, two = {"a.w": gaussian(4)}, {"a.w": gaussian(4), "b[0]": gaussian(4)}
    assert verify(one, two)["b[0]"]["verdict"] == "warn"
    assert verify(one, two, "--strict", status=1)["b[0]"]["verdict"] == "fail"
    assert verify(two, one, "--partial")["b[0]"]["verdict"] == "warn"
    assert list(verify(two, one, "--only", "a.*")) == ["a.w"]
    assert list(verify(two, two, "--only", "b[0]")) == ["b[0]"]
    refused(
        "verify",
        "a.safetensors",
        "b.safetensors",
        "--only",
        "a.*",
        "--only",
        "c*",
        code="no_match",
        words=["c*"],
    )


def test_shards_are_paired_by_name_and_pipeline_parts_by_directory(daemon, model):
    resharded = models.save_sharded(Path("three"), models.small_tensors(), shards=3)
    assert daemon.json("verify", model, resharded)["summary"]["diagnoses"] == {"identical": 6}
    for seed, part in enumerate(["encoder", "encoder_2", "vae"]):
        save(Path("a", part, "model.safetensors"), {"w": gaussian(9, seed=seed)})
        if part != "encoder":
            save(Path("b", part, "renamed.safetensors"), {"w": gaussian(9, seed=seed)})
    rows = daemon.json("results", daemon.json("verify", "a", "b", status=1)["job"])
    assert {row["file"].split("/")[0]: row["diagnosis"] for row in rows} == {
        "encoder": "missing",
        "encoder_2": "identical",
        "vae": "identical",
    }
