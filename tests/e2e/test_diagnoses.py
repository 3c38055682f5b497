"""What `verify` says is wrong, and what it lets pass."""

from pathlib import Path

import numpy as np
import pytest

from support import checkpoints, models, plant
from support.daemon import Daemon
from support.models import gaussian, save


def lifelike(rows, columns, seed):
    """Heavy tails, and rows and columns of different sizes."""
    chance = np.random.default_rng(seed)
    sizes = np.exp(chance.normal(0, 0.3, (rows, 1)) + chance.normal(0, 0.3, columns))
    return (0.02 * sizes * chance.standard_t(5, (rows, columns))).astype(models.BF16)


def language_model(layers):
    tensors = {}
    for i in range(layers):
        for k, (name, rows) in enumerate(
            {"q_proj": 128, "k_proj": 128, "gate_proj": 384, "up_proj": 384}.items()
        ):
            tensors[f"model.layers.{i}.{name}.weight"] = lifelike(rows, 128, 10 * i + k)
        tensors[f"model.layers.{i}.norm.weight"] = gaussian(128, seed=i) + models.BF16(0.3)
    return tensors


def noisy(values, level, seed=99):
    return (
        values
        + gaussian(*values.shape, dtype=np.float32, seed=seed, scale=level * plant.rms(values))
    ).astype(values.dtype)


@pytest.fixture
def verify(daemon):
    def run(reference, candidate, *options, status=1):
        paths = save(Path("a.safetensors"), reference), save(Path("b.safetensors"), candidate)
        return daemon.results("verify", *paths, *options, status=status)

    return run


@pytest.mark.parametrize("form", plant.ALL_FORMS)
def test_planted_faults_are_named(daemon, form, sanitized):
    score, tensors = plant.Score(), language_model(30)
    for seed in range(1 if sanitized else 4):
        score.add_round(daemon, Path("work"), tensors, form, seed)
    assert (score.unflagged, score.false_alarms, score.misnamed) == ([], [], [])
    assert len(+score.planted) >= (15 if sanitized else 27)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda w: w * 448, "448 times"),
        (lambda w: w + 1, "plus 1,"),
        (lambda w: w.T, "[640,512], but the candidate is F32 [512,640]"),
        (lambda w: w.reshape(512, 640), "only reshaped"),
        (lambda w: np.roll(w, 320, 0), "halves are exchanged"),
        (lambda w: plant.rotary(w, None), "rotary"),
        (lambda w: plant.FOR_MATRICES["nibbles exchanged"][1](w, None), "nibble order"),
        (lambda w: plant.FOR_MATRICES["no zero point"][1](w, None), "zero point"),
        (lambda w: w * np.tile([0.2, 1, 5, 2], 128), "each column"),
        (lambda w: plant.changed(w, slice(600, 604), 0), "rows 600 to 603: zeros"),
        (lambda w: plant.changed(w, slice(7, 9), 2 * w[7:9]), "rows 7 to 8: 2 times"),
        (lambda w: plant.changed(w, (3, slice(64, 96)), 0.5), "row 3, columns 64 to 95"),
        (lambda w: plant.changed(w, (639, 511), 9), "row 639, column 511 is 9, and should be"),
    ],
)
def test_the_detail_says_how_much_and_where(verify, daemon, fault, words):
    w = gaussian(640, 512, dtype=np.float32)
    row = verify({"w": w}, {"w": fault(w).astype(np.float32)})["w"]
    assert words in row["detail"]
    alone = daemon.json("inspect", "a.safetensors", "w", "--against", "b.safetensors")["comparison"]
    assert (alone["diagnosis"], alone["detail"]) == (row["diagnosis"], row["detail"])


@pytest.mark.parametrize(
    "options", ["tq3", "hct-int4", "hct-spectral --retention 0.45", "lossless"]
)
def test_one_dead_expert_in_256(daemon, options):
    name, stack = "mlp.experts.down_proj", gaussian(256, 16, 128)
    dead = save(Path("dead.safetensors"), {name: plant.changed(stack, 201, 0)})
    daemon.run("compress", dead, "coded", "--codec", *options.split())
    row = daemon.results("verify", save(Path("a.safetensors"), {name: stack}), "coded", status=1)[
        name
    ]
    assert (row["diagnosis"], "(expert 201)" in row["detail"]) == ("local_damage", True)


@pytest.mark.parametrize("whole", ["reference", "candidate"])
def test_tensors_that_are_decoded_whole_are_looked_at_too(daemon, whole):
    right = {
        "gate": gaussian(600, 512),
        "up": gaussian(600, 512, seed=1),
        "q": gaussian(600, 512, seed=2),
    }
    wrong = {"gate": right["up"], "up": right["gate"], "q": right["q"][::-1]}
    paths = {
        "reference": save(Path("a.safetensors"), right),
        "candidate": save(Path("b.safetensors"), wrong),
    }
    daemon.run("compress", paths[whole], "hct", "--codec", "hct-spectral", "--retention", 0.6)
    rows = daemon.results("verify", *(paths | {whole: "hct"}).values(), status=1)
    assert [rows[name]["diagnosis"] for name in right] == ["swapped", "swapped", "rows_permuted"]
    assert rows["gate"]["detail"].endswith("the reference's up")


def test_a_gpu_finds_the_same(gpu):
    tensors = language_model(6)
    spoilt = {
        k: plant.bad_group(v, np.random.default_rng(1)) if "up" in k else v
        for k, v in tensors.items()
    }
    gpu.run(
        "compress",
        checkpoints.save(Path("bad"), spoilt),
        "mlx",
        "--codec",
        "mlx",
        "--device",
        "cpu",
    )
    found = [
        gpu.results(
            "verify", save(Path("a.safetensors"), tensors), "mlx", "--device", device, status=1
        )
        for device in ("cpu", "gpu")
    ]
    for rows in found:
        assert {k for k, row in rows.items() if row["diagnosis"] == "local_damage"} == {
            k for k in tensors if "up" in k
        }
    assert found[1]["model.layers.0.up_proj.weight"]["device"] == "gpu0"


def test_noise_is_judged_by_its_codec(daemon):
    source = checkpoints.save(Path("source"), language_model(2))
    daemon.run("compress", source, "two", "--codec", "mlx", "--bits", 2)
    assert daemon.json("verify", source, "two")["verdict"] == "pass"
    daemon.run("decompress", "two", "floats")
    assert daemon.json("verify", source, "floats")["verdict"] == "pass"
    daemon.run("compress", "floats", "eight", "--codec", "mlx", "--bits", 8)
    row = daemon.results("verify", source, "eight")["model.layers.0.q_proj.weight"]
    assert (row["verdict"], row["diagnosis"], "more than 8 bits" in row["detail"]) == (
        "warn",
        "noise",
        True,
    )


def test_plain_floats_are_judged_by_the_other_tensors(verify):
    tensors = {f"w{i}": gaussian(64, 128, seed=i) for i in range(8)}
    alike = {name: noisy(w, 0.1) for name, w in tensors.items()}
    assert {row["verdict"] for row in verify(tensors, alike, status=0).values()} == {"pass"}
    rows = verify(tensors, tensors | {"w3": alike["w3"]}, status=0)
    assert [name for name, row in rows.items() if row["verdict"] == "warn"] == ["w3"]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scale_for_each_row_or_column_is_no_damage(verify, axis):
    w = lifelike(512, 1024, 1).astype(np.float32)
    w[np.arange(0, 512, 50), np.arange(0, 1024, 100)] = 1.5
    scales = np.abs(w).max(axis, keepdims=True) / 127
    assert verify({"w": w}, {"w": np.rint(w / scales) * scales}, status=0)["w"]["verdict"] == "pass"


def test_weights_that_mostly_keep_their_grid_are_no_damage(daemon):
    w = np.tile(np.arange(-8, 8) / 256, (256, 16)).astype(models.BF16)
    source = checkpoints.save(Path("source"), {"l.weight": plant.changed(w, 9, gaussian(256))})
    daemon.run("compress", source, "again", "--codec", "mlx", "--group", 32)
    row = daemon.results("verify", source, "again")["l.weight"]
    assert (row["verdict"], row["worst_row"], row["relative_mse"] < 1e-4) == ("pass", 9, True)


@pytest.fixture
def fresh_daemon():
    """The shared one also reads its database, which other tests have filled."""
    with Daemon() as running:
        yield running


def test_a_healthy_model_is_read_once(fresh_daemon):
    daemon = fresh_daemon
    source = checkpoints.save(Path("source"), language_model(20))
    daemon.run("compress", source, "mlx", "--codec", "mlx")
    daemon.run("decompress", "mlx", "floats")
    for candidate in ("mlx", "floats"):
        counters = Path(f"/proc/{daemon.process.pid}/io")
        before = int(counters.read_text().split()[1])
        with daemon.connect() as connection:
            job = connection.call(
                "submit",
                kind="verify",
                source=source.absolute(),
                candidate=Path(candidate).absolute(),
            )
            size = connection.call("wait", job=job["job"])["summary"]["input_bytes"]
        assert int(counters.read_text().split()[1]) - before < size + 400_000


def test_the_summary_groups_faults(daemon):
    tensors = language_model(32)
    spoilt = {k: plant.rotary(v, None) if "k_proj" in k else v for k, v in tensors.items()}
    for layer in (3, 4):
        spoilt[f"model.layers.{layer}.norm.weight"] = tensors[
            f"model.layers.{layer}.norm.weight"
        ] + models.BF16(1)
    paths = save(Path("a.safetensors"), tensors), save(Path("b.safetensors"), spoilt)
    lines = daemon.run("verify", *paths, status=1).stdout.splitlines()
    assert len(lines) == 7 and "error of the whole model" in lines[6]
    assert lines[2].startswith(
        "  fail  all 32 k_proj: rows_permuted (likely cause: a reordering for rotary"
    )
    assert lines[4].startswith("  fail  2 of 32 norm: offset")


def test_a_stored_job_is_judged_again(verify, daemon):
    tensors = {f"w{i}": gaussian(64, 64, seed=i) for i in range(4)}
    spoilt = tensors | {
        "w1": noisy(tensors["w1"], 0.01),
        "w2": noisy(tensors["w2"], 0.1),
        "more": gaussian(4),
    }
    first = verify(tensors, spoilt, "--min-cosine", 0.999)
    for gates in (["--min-cosine", 0.99999], ["--max-relative-mse", 0.5], ["--strict"]):
        status = int("--max-relative-mse" not in gates)
        fresh = verify(tensors, spoilt, *gates, status=status)
        Path("a.safetensors").unlink()
        again = daemon.json("results", first["w0"]["job_id"], *gates, status=status)
        assert {r["tensor"]: (r["verdict"], r["detail"]) for r in again} == {
            k: (r["verdict"], r["detail"]) for k, r in fresh.items()
        }
    lines = daemon.run(
        "results", first["w0"]["job_id"], "--max-mse", 1e-12, "--worst", 1, status=1
    ).stdout.splitlines()
    assert lines[1].startswith("w2") and "2 failed, 1 warned, 2 passed" in lines[2]
    assert daemon.json("results", "--min-cosine", 2, status=2)["error"]["code"] == "invalid_request"


def test_diff(verify, daemon):
    tensors = {name: gaussian(64, 64, seed=i) for i, name in enumerate("abcde")}
    before = tensors | {
        "a": noisy(tensors["a"], 0.1),
        "b": noisy(tensors["b"], 0.01),
        "x": gaussian(3),
    }
    after = tensors | {
        "a": noisy(tensors["a"], 0.01),
        "b": noisy(tensors["b"], 0.02),
        "c": -tensors["c"],
        "y": gaussian(3),
    }
    jobs = verify(tensors, before, status=0)["a"]["job_id"], verify(tensors, after)["a"]["job_id"]
    assert [(row["tensor"], row["change"]) for row in daemon.json("diff", *jobs)] == list(
        zip(
            "cbaxyde", ["worse", "worse", "better", "removed", "added", "same", "same"], strict=True
        )
    )
    lines = daemon.run("diff", *jobs).stdout.splitlines()
    assert "pass identical -> fail scaled" in lines[1] and "+19." in lines[3]
    assert lines[6].endswith("2 worse, 1 better, 1 removed, 1 added, 2 same")
    assert daemon.json("diff", jobs[0], 10**9, status=2)["error"]["code"] == "no_such_job"
